package tools

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/k3a/html2text"
	"github.com/tidwall/gjson"

	"github.com/stipend-run/stipend/pkg/config"
)

var searchArguments = Arguments(`"query": {"type": "string", "minLength": 1}`, "query")

func webSearch(b *Box, cfg *config.Tools) *Tool {
	s := cfg.Builtin.WebSearch
	return &Tool{Description: "Search the web. Gives titles, addresses and snippets.", Arguments: searchArguments(), Do: func(ctx context.Context, call *Call) Result {
		query, headers := url.Values{"q": {call.text("query")}}, config.Secrets{"Accept": "application/json"}
		path, list, snippet := "/search", "results", "content"
		if s.Engine == "brave" {
			path, list, snippet = "/res/v1/web/search", "web.results", "description"
			query.Set("count", strconv.Itoa(s.MaxResults))
			headers["X-Subscription-Token"] = "${" + s.APIKeyEnv + "}"
		} else if query.Set("format", "json"); s.APIKeyEnv != "" {
			headers["Authorization"] = "Bearer ${" + s.APIKeyEnv + "}"
		}
		x := b.send(ctx, call, http.MethodGet, strings.TrimSuffix(strings.TrimRight(s.URL, "/"), path)+path+"?"+query.Encode(), headers, nil)
		switch {
		case x.status == http.StatusForbidden && s.Engine != "brave":
			return failed("SearXNG answered HTTP 403: add json to search.formats in its settings.yml")
		case x.failure.Err != nil:
			return x.failure
		case !gjson.Valid(x.body):
			return Result{Err: fmt.Errorf("the reply from %s is not JSON", s.Engine)}
		}
		var text strings.Builder
		hits := gjson.Get(x.body, list).Array()
		for _, hit := range hits[:min(len(hits), s.MaxResults)] {
			fmt.Fprintf(&text, "%s\n%s\n%s\n\n", html2text.HTML2Text(hit.Get("title").Str), hit.Get("url").Str, html2text.HTML2Text(hit.Get(snippet).Str))
		}
		return Result{Output: cmp.Or(strings.TrimSpace(text.String()), "No results."), Source: "search: " + call.text("query")}
	}}
}
