package document_test

import (
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/stipend-run/stipend/services/memory/internal/document"
	"github.com/stipend-run/stipend/services/memory/internal/words"
)

// split gives the chunks on one line each, or the error.
func split(t *testing.T, uri, content string, most int) string {
	t.Helper()
	chunks, err := document.Split(t.Context(), []byte(content), document.FormatOf(uri, []byte(content)), most)
	if err != nil {
		return err.Error()
	}
	var lines []string
	for _, chunk := range chunks {
		lines = append(lines, "["+chunk.GetHeading()+"] "+strings.ReplaceAll(chunk.GetText(), "\n", "¶"))
	}
	return strings.Join(lines, "\n")
}

func TestSplit(t *testing.T) {
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String("# Café\r\n\r\nOpen.\r\n")
	for name, c := range map[string]struct{ uri, content, want string }{
		"headings": {"a.md", "---\ntitle: T\n---\nIntro.\n# A\n## B\nOne.\n## Bare\n## C\nTwo.\n\nD\n===\nThree.", "[] title: T¶¶Intro.\n[A > B] One.\n[A > Bare] Bare\n[A > C] Two.\n[D] Three."},
		"a fence":  {"a.MD", "# A\n```sh\n# no heading\n\nls\n```\n", "[A] ```sh¶# no heading¶¶ls¶```"},
		"long code": {"a.md", "```go\n" + strings.Repeat("a b c d e f g h\n", 3) + "```",
			"[] ```go¶a b c d e f g h¶a b c d e f g h¶```\n[] ```go¶a b c d e f g h¶```"},
		"a long table": {"a.md", "|k|v|\n|-|-|\n" + strings.Repeat("| a b c | d e |\n", 3), "[] |k|v|¶|-|-|¶| a b c | d e |¶| a b c | d e |\n[] |k|v|¶|-|-|¶| a b c | d e |"},
		"a change of topic": {"a.txt", "Otters swim in rivers daily.\n\nOtters catch fish in rivers.\n\nTaxes are filed in April.\n\nTaxes filed late cost more, so do not wait.",
			"[] Otters swim in rivers daily.¶¶Otters catch fish in rivers.\n[] Taxes are filed in April.¶¶Taxes filed late cost more, so do not wait."},
		"plain text": {"a.txt", "# not a heading\r\n<b>x</b>", "[] # not a heading¶<b>x</b>"},
		"UTF-16":     {"a.md", utf16, "[Café] Open."},
		"HTML": {"page", `<!DOCTYPE html><script>spy()</script><nav>Home</nav><h1>Fees</h1><p>R&amp;D, see <a href="/x">this</a>.</p><table><tr><th>k</th></tr><tr><td>v</td></tr></table>`,
			"[Fees] R&D, see this.¶¶| k |¶|---|¶| v |"},
		"HTML in Latin-1": {"a.html", "<meta charset=latin1><p>caf\xe9</p>", "[] café"},
	} {
		if got := split(t, c.uri, c.content, 20); got != c.want {
			t.Errorf("%s: got\n%s\nwant\n%s", name, got, c.want)
		}
	}
}

func TestBadDocumentsGetTheirCause(t *testing.T) {
	for cause, c := range map[string][2]string{
		"no text":       {"a.md", " \n\n"},
		"UTF-8":         {"a.txt", "caf\xe9"},
		"neither a PDF": {"a.docx", "PK\x03\x04\x00\x00"},
		"16 MiB":        {"a.txt", strings.Repeat("x", document.MaxTextBytes+1)},
		"more than 100": {"a.md", strings.Repeat(">", 100_000)},
		"read as HTML":  {"a.html", strings.Repeat("<div>", 100_000)},
		"2000000 cells": {"a.html", "<table><tr><td colspan=999999999 rowspan=999999999>x"},
		"20 deep":       {"a.html", strings.Repeat("<blockquote>", 30)},
		"50000 chunks":  {"a.md", strings.Repeat("# a\n", 50_001)},
	} {
		if got := split(t, c[0], c[1], 20); !strings.Contains(got, cause) {
			t.Errorf("got %.200q, want an error with %q", got, cause)
		}
	}
}

func TestChunksFitAndLoseNoWord(t *testing.T) {
	numbered := regexp.MustCompile(`w\d+`)
	for seed := range uint64(300) {
		rng, n := rand.New(rand.NewPCG(seed, 0)), 0
		var text strings.Builder
		for range rng.IntN(80) + 1 {
			text.WriteString([]string{"\n", "\n\n", ". ", "\n- ", "\n  - ", "\n> ", "\n```\n", "\n    ", "\n# H\n", "\n|a|\n|-|\n", "\n<div>\n", "\n\n***\n", "\n1. ", "\n[x]: y\n", "\n\t"}[rng.IntN(15)])
			for range rng.IntN(1<<rng.IntN(7)) + 1 {
				n++
				fmt.Fprintf(&text, "w%d ", n)
			}
		}
		var found []string
		for line := range strings.Lines(split(t, "a.md", text.String(), 30)) {
			if _, body, _ := strings.Cut(line, "] "); words.Count(strings.ReplaceAll(body, "¶", "\n")) > 30 {
				t.Fatalf("seed %d: too long: %s", seed, line)
			}
			found = append(found, numbered.FindAllString(line, -1)...)
		}
		if slices.Sort(found); len(slices.Compact(found)) != n {
			t.Fatalf("seed %d: %d of %d words are in a chunk", seed, len(slices.Compact(found)), n)
		}
	}
}
