package tools

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"net/url"
	"strings"

	"codeberg.org/readeck/go-readability/v2"
	"github.com/k3a/html2text"
	"golang.org/x/net/html"
	"golang.org/x/net/html/charset"

	"github.com/stipend-run/stipend/pkg/config"
	"github.com/stipend-run/stipend/pkg/guard"
)

var fetchArguments = Arguments(`"url": {"type": "string", "description": "An http or https address"},`+offsetProperty, "url")

func fetchURL(_ *Box, cfg *config.Tools) *Tool {
	client := &http.Client{Transport: guard.Transport(cfg.Builtin.FetchURL.AllowPrivate)}
	return &Tool{Description: "Fetch a web page as readable text.", Arguments: fetchArguments(), Do: func(ctx context.Context, call *Call) Result {
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, strings.TrimSpace(call.text("url")), nil)
		if err != nil || request.URL.Scheme != "http" && request.URL.Scheme != "https" {
			return failed("%.200q is not an http or https address", call.text("url"))
		}
		request.Header.Set("User-Agent", "stipend")
		response, err := client.Do(request)
		if errors.Is(err, guard.ErrPrivate) {
			return failed("%s, or where it redirects to, is refused: %w; builtin.fetch_url.allow_private in tools.yaml can admit one", request.URL.Host, guard.ErrPrivate)
		} else if err != nil {
			return failed("%w", cause(ctx, err))
		}
		defer response.Body.Close()
		if response.StatusCode >= http.StatusMultipleChoices {
			return failed("the server answered HTTP %d", response.StatusCode)
		}
		text, err := readable(response)
		if err != nil {
			return failed("%w", cause(ctx, err))
		}
		return Result{Output: call.page(text), Source: response.Request.URL.Redacted()}
	}}
}

// readable reads a reply as text, and of a page only what a reader wants.
func readable(response *http.Response) (string, error) {
	data, err := io.ReadAll(io.LimitReader(response.Body, maxReplyBytes))
	if err != nil || len(data) == 0 {
		return "", err
	}
	contentType := response.Header.Get("Content-Type")
	if contentType == "" {
		contentType = http.DetectContentType(data)
	}
	kind, _, _ := mime.ParseMediaType(contentType)
	if !strings.HasPrefix(kind, "text/") && !strings.HasSuffix(kind, "json") && !strings.HasSuffix(kind, "xml") && !strings.HasSuffix(kind, "yaml") {
		return "", fmt.Errorf("it is %.60s, not text", contentType)
	}
	if encoding, _, certain := charset.DetermineEncoding(data, contentType); certain || !bytes.Equal(bytes.ToValidUTF8(data, nil), data) {
		if data, err = encoding.NewDecoder().Bytes(data); err != nil {
			return "", err
		}
	}
	text := strings.TrimPrefix(string(data), "\uFEFF")
	if !strings.Contains(kind, "html") {
		return text, nil
	}
	return article(text, response.Request.URL), nil
}

// article is a page's main text with its links, or all of its text if no part stands out.
func article(page string, address *url.URL) string {
	const largest = 2 << 20 // scoring a page takes far longer than stripping it
	var title string
	if document, err := html.Parse(strings.NewReader(page)); err == nil && len(page) <= largest && readability.CheckDocument(document) {
		var main strings.Builder
		if found, err := readability.FromDocument(document, address); err == nil && found.RenderHTML(&main) == nil {
			title, page = found.Title(), main.String()
		}
	}
	return strings.TrimSpace(title + "\n\n" + html2text.HTML2TextWithOptions(page, html2text.WithUnixLineBreaks(), html2text.WithLinksInnerText(), html2text.WithListSupport()))
}
