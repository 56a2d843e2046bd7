package config

import (
	"fmt"

	"github.com/stipend-run/stipend/pkg/money"
)

// Memory is memory.yaml.
type Memory struct {
	Embedder struct {
		Embedder `yaml:",inline"`
		Batch    int `yaml:"batch"`
	} `yaml:"embedder"`
	MinCosine    money.Fraction `yaml:"min_cosine"`
	ChunkWords   int            `yaml:"chunk_words"`
	MaxMegabytes int            `yaml:"max_megabytes"`
}

// Embedder is an embedding model. Without a model, there is none.
type Embedder struct {
	Model      string `yaml:"model"`
	Dimensions int    `yaml:"dimensions"`
}

// Space names the vectors that can be compared with each other.
func (e Embedder) Space() string { return fmt.Sprintf("%s@%d", e.Model, e.Dimensions) }

// memory reads memory.yaml. Models are looked up only if prices and providers are sound.
func (l *loader) memory(sound bool) {
	m, f := &l.Memory, l.file("memory")
	f.overlay(m)
	f.embedder(&m.Embedder.Embedder, sound)
	f.between("embedder.batch", m.Embedder.Batch, 1, 2048)
	f.fraction("min_cosine", m.MinCosine)
	f.between("chunk_words", m.ChunkWords, 20, 1000)
	f.between("max_megabytes", m.MaxMegabytes, 1, 1<<20)
}

// embedder checks an embedder, and gives its model its full name.
func (f *file) embedder(e *Embedder, sound bool) {
	if f.between("embedder.dimensions", e.Dimensions, 0, 16384); e.Model == "" || !sound {
		return
	}
	switch model, err := f.Model(e.Model, Embeddings); {
	case err != nil:
		f.fault("embedder.model", "%v", err)
	case !model.Provider.Speaks(Embeddings):
		f.fault("embedder.model", "provider %s serves no embeddings", model.Provider.Name)
	default:
		e.Model = model.Name
	}
}
