package spend

import (
	"bytes"
	"testing"
)

// FuzzUnpack checks that a damaged store gives an error, or entries that pack again.
func FuzzUnpack(f *testing.F) {
	f.Add((&entry{series: 1, position: positionOf(9, 2), offset: 7, run: []byte("r0-a"), figures: figures{1, 500}}).appendTo(nil))
	f.Add(bytes.Repeat([]byte{0xff}, 40))
	repack := func(packed []byte) (out []byte, err error) {
		err = unpack(packed, func(e *entry) bool {
			out = e.appendTo(out)
			return true
		})
		return out, err
	}
	f.Fuzz(func(t *testing.T, packed []byte) {
		once, _ := repack(packed)
		if twice, err := repack(once); err != nil || !bytes.Equal(once, twice) {
			t.Fatalf("%x became %x (%v)", once, twice, err)
		}
	})
}
