package preview_test

import (
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stipend-run/stipend/pkg/preview"
)

func TestPiecesAreWholeCharactersThatAddUp(t *testing.T) {
	for shift := range utf8.UTFMax {
		text := strings.Repeat("a", shift) + strings.Repeat("🪙", 100_000)
		pieces := slices.Collect(preview.Pieces(text))
		if len(pieces) < 2 || strings.Join(pieces, "") != text || slices.ContainsFunc(pieces, func(piece string) bool { return !utf8.ValidString(piece) }) {
			t.Errorf("shift %d: %d pieces do not make the text", shift, len(pieces))
		}
	}
}
