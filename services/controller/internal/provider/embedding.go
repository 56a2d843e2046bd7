package provider

import (
	"fmt"

	"github.com/tidwall/gjson"

	"github.com/stipend-run/stipend/pkg/config"
	"github.com/stipend-run/stipend/pkg/vector"
)

// Embedding composes a request for the vectors of texts. Dimensions may be zero.
func Embedding(texts []string, dimensions int64) (*Request, error) {
	inputs := make([]string, len(texts))
	for i, text := range texts {
		inputs[i] = quote(text)
	}
	body := object{{"input", list(inputs)}}
	if dimensions > 0 {
		body.set("dimensions", itoa(dimensions))
	}
	return Parse(config.Embeddings, body.String())
}

// Vectors reads the reply to an [Embedding] of so many texts.
func (x *Exchange) Vectors(texts int) ([]vector.Vector, error) {
	items := gjson.GetBytes(x.Body, "data").Array()
	if len(items) != texts {
		return nil, fmt.Errorf("the provider sent %d vectors for %d texts", len(items), texts)
	}
	vectors, size := make([]vector.Vector, texts), 0
	for i, item := range items {
		if index := item.Get("index"); index.Exists() {
			i = int(index.Int())
		}
		v, ok := vector.Unit(numbers(item.Get("embedding"), size))
		if !ok || i < 0 || i >= texts || vectors[i] != nil || size != 0 && len(v) != size {
			return nil, fmt.Errorf("the provider's vector %d is empty, misplaced, of another size or not finite", i)
		}
		vectors[i], size = v, len(v)
	}
	return vectors, nil
}

// numbers reads a list of numbers, and gives nil for anything else.
func numbers(embedding gjson.Result, likely int) []float32 {
	values := make([]float32, 0, likely)
	embedding.ForEach(func(_, value gjson.Result) bool {
		if values = append(values, float32(value.Num)); value.Type != gjson.Number {
			values = nil
		}
		return values != nil
	})
	return values
}
