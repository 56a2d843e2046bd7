package document_test

import (
	"strings"
	"testing"
	"unicode/utf8"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/services/memory/internal/document"
)

func FuzzSplit(f *testing.F) {
	f.Add([]byte("# One\r\n\r\nSome words. Some more.\n\n```go\nx := 1\n```\n\n| a | b |\n|---|---|\n| 1 | 2 |\n\nTwo\n===\n- a\n  - b\n>"), uint8(3))
	f.Add([]byte("<html><h1>One</h1><table><tr><td>a<pre>b\nc</pre></table><p>東京は大きい。\xff"), uint8(1))
	f.Fuzz(func(t *testing.T, data []byte, most uint8) {
		for _, format := range []pb.DocumentFormat{pb.DocumentFormat_DOCUMENT_FORMAT_TEXT, pb.DocumentFormat_DOCUMENT_FORMAT_MARKDOWN, pb.DocumentFormat_DOCUMENT_FORMAT_HTML} {
			chunks, _ := document.Split(t.Context(), data, format, 1+int(most))
			for _, chunk := range chunks {
				if strings.TrimSpace(chunk.GetText()) == "" || !utf8.ValidString(chunk.GetHeading()+chunk.GetText()) {
					t.Fatalf("%v: a chunk is %q under %q", format, chunk.GetText(), chunk.GetHeading())
				}
			}
		}
	})
}
