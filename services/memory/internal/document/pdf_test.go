// Compiling PDFium takes most of a minute under the race detector.
//go:build !race

package document_test

import (
	"fmt"
	"strings"
	"testing"
)

func TestPDF(t *testing.T) {
	for want, content := range map[string]string{
		"[page 1] Hello, world.\n[page 2] Second page.": pdf("Hello, world.", "Second page."),
		"cannot be read as a PDF":                       "%PDF-1.4\n" + strings.Repeat("[", 100_000),
		"a scan needs OCR":                              pdf(""),
	} {
		if got := split(t, "file", content, 20); !strings.Contains(got, want) {
			t.Errorf("got %.200q, want %q", got, want)
		}
	}
}

// pdf writes a file with a line of text on each page.
func pdf(pages ...string) string {
	objects, kids := []string{"<</Type/Catalog/Pages 2 0 R>>", "", "<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>"}, ""
	for _, text := range pages {
		stream := "BT /F 12 Tf 50 700 Td (" + text + ") Tj ET"
		objects = append(objects, fmt.Sprintf("<</Length %d>>\nstream\n%s\nendstream", len(stream), stream),
			fmt.Sprintf("<</Type/Page/Parent 2 0 R/MediaBox[0 0 612 792]/Resources<</Font<</F 3 0 R>>>>/Contents %d 0 R>>", len(objects)+1))
		kids += fmt.Sprint(len(objects), " 0 R ")
	}
	objects[1] = fmt.Sprintf("<</Type/Pages/Kids[%s]/Count %d>>", kids, len(pages))
	var file, table strings.Builder
	file.WriteString("%PDF-1.4\n")
	for i, object := range objects {
		fmt.Fprintf(&table, "%010d 00000 n \n", file.Len())
		fmt.Fprintf(&file, "%d 0 obj\n%s\nendobj\n", i+1, object)
	}
	return fmt.Sprintf("%sxref\n0 %d\n0000000000 65535 f \n%strailer\n<</Size %[2]d/Root 1 0 R>>\nstartxref\n%[4]d\n%%%%EOF\n", &file, len(objects)+1, &table, file.Len())
}
