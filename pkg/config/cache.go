package config

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/stipend-run/stipend/pkg/money"
)

// The modes of the cache. The semantic one includes the exact one.
const (
	CacheOff      = "off"
	CacheExact    = "exact"
	CacheSemantic = "semantic"
)

// Cache is cache.yaml.
type Cache struct {
	Mode             string         `yaml:"mode"`
	Share            string         `yaml:"share"`
	TTL              time.Duration  `yaml:"ttl"`
	MaxMegabytes     int            `yaml:"max_megabytes"`
	MaxTemperature   money.Fraction `yaml:"max_temperature"`
	Embedder         Embedder       `yaml:"embedder,flow"`
	MinCosine        money.Fraction `yaml:"min_cosine"`
	MaxQuestionBytes int            `yaml:"max_question_bytes"`
	Verifier         string         `yaml:"verifier"`
}

// ModeFor checks the mode that a run or a request asks for, and gives the configured one for "".
func (c *Cache) ModeFor(asked string) (string, error) {
	switch mode := strings.ToLower(cmp.Or(asked, c.Mode)); {
	case mode != CacheOff && mode != CacheExact && mode != CacheSemantic:
		return "", fmt.Errorf("the cache's mode is off, exact or semantic, not %.40q", mode)
	case mode == CacheSemantic && c.Embedder.Model == "":
		return "", errors.New("the semantic cache needs embedder.model in cache.yaml")
	default:
		return mode, nil
	}
}

// cache reads cache.yaml. Models are looked up only if prices, providers and tiers are sound.
func (l *loader) cache(sound bool) {
	c, f := &l.Cache, l.file("cache")
	f.overlay(c)
	if mode, err := c.ModeFor(""); err != nil {
		f.fault("mode", "%v", err)
	} else {
		c.Mode = mode
	}
	f.oneOf("share", &c.Share, "principal", "project", "tenant")
	f.between("max_megabytes", c.MaxMegabytes, 1, 1<<20)
	f.embedder(&c.Embedder, sound)
	f.fraction("min_cosine", c.MinCosine)
	f.between("max_question_bytes", c.MaxQuestionBytes, 1, 8000)
	if c.Verifier != "" && sound && l.Ladder.Tiers[c.Verifier] == nil {
		if _, err := l.Model(c.Verifier, ""); err != nil {
			f.fault("verifier", "it is no tier, and %v", err)
		}
	}
}
