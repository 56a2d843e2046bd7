// Package document reads text, Markdown, HTML and PDF, and cuts them into chunks.
//
// A chunk never crosses a heading. A table or a piece of code stays whole if it
// fits; if not, it is cut between lines, and each part has its header or fence.
package document

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"path"
	"strings"
	"unicode/utf8"

	"golang.org/x/net/html/charset"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
)

// MaxTextBytes limits a document's text, which is some 5,000 pages.
const MaxTextBytes = 16 << 20

// maxChunks bounds what repeated headings can make of that.
const maxChunks = 50_000

var (
	errTooLong       = fmt.Errorf("it has more than %d MiB of text: split it", MaxTextBytes>>20)
	errTooManyChunks = fmt.Errorf("it has more than %d chunks: split it", maxChunks)
)

// Chunk is one piece of a document.
type Chunk = pb.MemoryContent_Chunk

// FormatOf tells a format by the URI's extension, or else by the content.
func FormatOf(uri string, data []byte) pb.DocumentFormat {
	switch extension, sniffed := strings.ToLower(path.Ext(uri)), http.DetectContentType(bytes.TrimPrefix(data, []byte("\uFEFF"))); {
	case sniffed == "application/pdf":
		return pb.DocumentFormat_DOCUMENT_FORMAT_PDF
	case extension == ".md" || extension == ".markdown" || extension == ".mdx":
		return pb.DocumentFormat_DOCUMENT_FORMAT_MARKDOWN
	case extension == ".html" || extension == ".htm" || extension == ".xhtml" || extension != ".txt" && strings.HasPrefix(sniffed, "text/html"):
		return pb.DocumentFormat_DOCUMENT_FORMAT_HTML
	}
	return pb.DocumentFormat_DOCUMENT_FORMAT_TEXT
}

// Split cuts a document into chunks of about so many words at most. An error says what is wrong with the document.
func Split(ctx context.Context, data []byte, format pb.DocumentFormat, most int) ([]*Chunk, error) {
	sections, err := read(ctx, data, format, most)
	if err != nil {
		return nil, err
	}
	var chunks []*Chunk
	for _, s := range sections {
		for _, text := range pack(s.blocks, most) {
			if strings.TrimSpace(text) != "" { // to Markdown, a form feed is a paragraph
				chunks = append(chunks, &Chunk{Heading: s.heading, Text: text})
			}
		}
	}
	if len(chunks) > maxChunks {
		return nil, errTooManyChunks
	} else if len(chunks) == 0 {
		return nil, errors.New("it has no text; a scan needs OCR first")
	}
	return chunks, nil
}

func read(ctx context.Context, data []byte, format pb.DocumentFormat, most int) ([]section, error) {
	if format == pb.DocumentFormat_DOCUMENT_FORMAT_PDF {
		pages, err := pdfPages(ctx, data)
		sections := make([]section, len(pages))
		for i, page := range pages {
			sections[i] = section{fmt.Sprint("page ", i+1), paragraphs(newlines.Replace(page), most)}
		}
		return sections, err
	}
	text, err := decode(data, format == pb.DocumentFormat_DOCUMENT_FORMAT_HTML)
	switch {
	case err != nil:
		return nil, err
	case format == pb.DocumentFormat_DOCUMENT_FORMAT_TEXT:
		return []section{{blocks: paragraphs(text, most)}}, nil
	case format == pb.DocumentFormat_DOCUMENT_FORMAT_HTML:
		if text, err = fromHTML(ctx, text); err != nil {
			return nil, err
		}
	}
	return markdown(text, most)
}

var newlines = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// decode reads UTF-8, or what a byte order mark or an HTML page declares.
func decode(data []byte, isHTML bool) (string, error) {
	fallback := transform.Transformer(transform.Nop)
	if isHTML && !utf8.Valid(data) {
		declared, _, _ := charset.DetermineEncoding(data, "")
		fallback = declared.NewDecoder()
	}
	data, _, err := transform.Bytes(unicode.BOMOverride(fallback), data)
	switch {
	case err != nil || !utf8.Valid(data) || bytes.IndexByte(data, 0) >= 0:
		return "", errors.New("it is neither a PDF nor UTF-8 text: save it as UTF-8 text, Markdown, HTML or PDF")
	case len(data) > MaxTextBytes:
		return "", errTooLong
	}
	return newlines.Replace(string(data)), nil
}
