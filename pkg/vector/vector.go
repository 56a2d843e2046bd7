// Package vector holds embeddings of length 1, whose dot product is their cosine.
package vector

import (
	"encoding/binary"
	"math"

	"github.com/viterin/vek/vek32"
)

// Vector has length 1, or is all zeros and so near nothing.
type Vector []float32

// Unit scales numbers to a Vector, in place. It reports whether they were finite, and at least one.
func Unit(numbers []float32) (Vector, bool) {
	var squares float64
	for _, x := range numbers {
		squares += float64(x) * float64(x)
	}
	if length := math.Sqrt(squares); length > 0 {
		for i, x := range numbers {
			numbers[i] = float32(float64(x) / length)
		}
	}
	return numbers, len(numbers) > 0 && !math.IsNaN(squares) && !math.IsInf(squares, 0)
}

// Cosine is zero for vectors of different sizes.
func (v Vector) Cosine(other Vector) float32 {
	if len(v) != len(other) || len(v) == 0 {
		return 0
	}
	return vek32.Dot(v, other)
}

// Bytes are little-endian float32.
func (v Vector) Bytes() []byte {
	data := make([]byte, 0, 4*len(v))
	for _, x := range v {
		data = binary.LittleEndian.AppendUint32(data, math.Float32bits(x))
	}
	return data
}

// FromBytes undoes [Vector.Bytes].
func FromBytes(data []byte) Vector {
	v := make(Vector, len(data)/4)
	for i := range v {
		v[i] = math.Float32frombits(binary.LittleEndian.Uint32(data[4*i:]))
	}
	return v
}
