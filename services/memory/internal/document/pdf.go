package document

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"time"

	"github.com/klippa-app/go-pdfium"
	"github.com/klippa-app/go-pdfium/requests"
	"github.com/klippa-app/go-pdfium/webassembly"
	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/api"
	"github.com/tetratelabs/wazero/experimental"
)

const (
	maxPDFTime = 2 * time.Minute
	// maxPDFMemory is 1 GiB, in WebAssembly's pages.
	maxPDFMemory = 1 << 14
)

// compiled keeps PDFium's machine code from one document to the next.
var compiled = sync.OnceValue(wazero.NewCompilationCache)

// readers bounds the memory of the PDFs that are read at once.
var readers = make(chan struct{}, 2)

// pdfPages gives each page's text. PDFium runs as WebAssembly with no files, bounded memory and
// a deadline, so that a broken or hostile PDF cannot stop the process.
func pdfPages(ctx context.Context, data []byte) ([]string, error) {
	select {
	case readers <- struct{}{}:
		defer func() { <-readers }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	pool, err := webassembly.Init(webassembly.Config{
		Context: ctx, MaxTotal: 1, FSConfig: wazero.NewFSConfig(), Stdout: io.Discard, Stderr: io.Discard,
		RuntimeConfig: wazero.NewRuntimeConfig().WithCoreFeatures(api.CoreFeaturesV2 | experimental.CoreFeaturesExceptionHandling).
			WithCompilationCache(compiled()).WithMemoryLimitPages(maxPDFMemory).WithCloseOnContextDone(true),
	})
	if err != nil {
		return nil, err
	}
	defer pool.Close()
	// Only now, since compiling PDFium is no fault of the document's.
	defer time.AfterFunc(maxPDFTime, func() { cancel(fmt.Errorf("it takes more than %v to read: split it", maxPDFTime)) }).Stop()
	pages, err := readPages(ctx, pool, data)
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	} else if err != nil && !errors.Is(err, errTooLong) {
		return nil, fmt.Errorf("it cannot be read as a PDF: %w", err)
	}
	return pages, err
}

// hyphens are PDFium's marks for a hyphen that only ends a line.
var hyphens = strings.NewReplacer("\x02", "", "\uFFFE", "", "\x00", "")

func readPages(ctx context.Context, pool pdfium.Pool, data []byte) (pages []string, err error) {
	reader, err := pool.GetInstanceWithContext(ctx)
	if err != nil {
		return nil, err
	}
	opened, err := reader.OpenDocument(&requests.OpenDocument{File: &data})
	if err != nil {
		return nil, err
	}
	counted, err := reader.FPDF_GetPageCount(&requests.FPDF_GetPageCount{Document: opened.Document})
	if err != nil {
		return nil, err
	}
	size := 0
	for i := range counted.PageCount {
		page, err := reader.GetPageText(&requests.GetPageText{Page: requests.Page{ByIndex: &requests.PageByIndex{Document: opened.Document, Index: i}}})
		if err != nil {
			return nil, fmt.Errorf("page %d: %w", i+1, err)
		}
		if size += len(page.Text); size > MaxTextBytes {
			return nil, errTooLong
		}
		pages = append(pages, strings.ToValidUTF8(hyphens.Replace(page.Text), ""))
	}
	return pages, nil
}
