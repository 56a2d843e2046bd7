package tools

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
)

func serve(t *testing.T, handler http.HandlerFunc) *httptest.Server {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server
}

func TestFetchRefusesPrivateAddresses(t *testing.T) {
	var connections atomic.Int32
	private := httptest.NewUnstartedServer(http.NotFoundHandler())
	private.Config.ConnState = func(net.Conn, http.ConnState) { connections.Add(1) }
	private.Start()
	t.Cleanup(private.Close)
	allowed := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if to := r.FormValue("to"); to != "" {
			http.Redirect(w, r, to, http.StatusFound)
		}
		fmt.Fprint(w, "hello")
	})
	newBench(t, "").expect("fetch_url", `{"url": "`+private.URL+`"}`, "error", "not a public address")

	b := newBench(t, "builtin: {fetch_url: {allow_private: '"+allowed.Listener.Addr().String()+"'}}")
	for _, address := range []string{
		private.URL, strings.Replace(private.URL, "127.0.0.1", "localhost", 1), strings.Replace(private.URL, "127.0.0.1", "[::ffff:127.0.0.1]", 1), allowed.URL + "?to=" + private.URL,
	} {
		b.expect("fetch_url", `{"url": "`+address+`"}`, "error", "not a public address")
	}
	b.expect("fetch_url", `{"url": "file://`+b.dir+`/out/private.txt"}`, "error", "not an http")
	if source := b.expect("fetch_url", `{"url": "`+allowed.URL+`?to=/moved"}`, "hello").Source; source != allowed.URL+"/moved" || connections.Load() != 0 {
		t.Errorf("the source is %s, and the private server saw %d connections", source, connections.Load())
	}
}

func TestFetchGivesReadableText(t *testing.T) {
	pages := map[string][2]string{
		"/article": {"text/html", `<title>Tides</title><script>track()</script><nav><a href="/a">Menu</a></nav><article>` +
			strings.Repeat("<p>The moon pulls on the sea, and so the water rises and falls twice a day, on nearly every shore, as sailors have known for a very long time, though not why.</p>", 30) +
			`<p>See <a href="/more">more</a>, and read on, since there is much to say.</p></article>`},
		"/latin": {"text/html", "<meta charset=iso-8859-1><style>p{}</style><p>caf\xe9 &amp; bar"},
		"/late":  {"text/plain", strings.Repeat(" ", 2000) + "café"},
		"/json":  {"application/ld+json", `{"a": "<b>"}`},
		"/image": {"image/png", "\x89PNG"},
	}
	site := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if w.Header().Set("Content-Type", pages[r.URL.Path][0]); pages[r.URL.Path][1] == "" {
			w.WriteHeader(http.StatusNotFound)
		}
		_, _ = io.WriteString(w, pages[r.URL.Path][1])
	})
	b := newBench(t, "builtin: {fetch_url: {allow_private: ['"+site.Listener.Addr().String()+"']}}")
	for path, parts := range map[string][]string{
		"/article": {"Tides\n", "The moon pulls", site.URL + "/more"}, "/latin": {"café & bar"}, "/late": {"café"}, "/json": {`{"a": "<b>"}`},
		"/image": {"error: it is image/png, not text"}, "/none": {"error", "404"},
	} {
		if text := b.expect("fetch_url", `{"url": "`+site.URL+path+`"}`, parts...).Output; strings.Contains(text, "track") || strings.Contains(text, "Menu") || strings.Contains(text, "p{}") {
			t.Errorf("%s has clutter: %s", path, text)
		}
	}
}

func TestSearchEngines(t *testing.T) {
	engine := serve(t, func(w http.ResponseWriter, r *http.Request) {
		hit := fmt.Sprintf(`{"title": %q, "url": "https://example.org/", "content": "plain", "description": "<strong>bold</strong>"}`, r.FormValue("q"))
		switch {
		case r.URL.Path == "/search" && r.FormValue("format") == "json":
			fmt.Fprintf(w, `{"results": [%s, %s]}`, hit, hit)
		case r.URL.Path == "/res/v1/web/search" && r.Header.Get("X-Subscription-Token") == secret:
			fmt.Fprintf(w, `{"web": {"results": [%s]}}`, hit)
		default:
			w.WriteHeader(http.StatusUnauthorized)
		}
	})
	search := func(settings string, parts ...string) Result {
		return newBench(t, "builtin: {web_search: {url: '"+engine.URL+"/', "+settings+"}}").expect("web_search", `{"query": "a&q=b"}`, parts...)
	}
	if got := search("engine: SearXNG, max_results: 1", "plain").Output; got != "a&q=b\nhttps://example.org/\nplain" {
		t.Errorf("SearXNG gave %q", got)
	}
	search("engine: brave, price: 0.005, api_key_env: TOOL_KEY", "https://example.org/\nbold")
	if search("engine: brave, price: 0.005", "error: BRAVE_API_KEY is not set").Bill != Free {
		t.Error("a search that was not sent is free")
	}
}

func TestHTTPTools(t *testing.T) {
	var requests atomic.Int32
	api := serve(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		switch requests.Add(1); r.URL.Path {
		case "/busy":
			w.WriteHeader(http.StatusTooManyRequests)
		case "/moved":
			http.Redirect(w, r, "/elsewhere", http.StatusTemporaryRedirect)
		case "/cut":
			panic(http.ErrAbortHandler)
		}
		fmt.Fprintf(w, `{"echo": %q, "cents": 2.5}`, fmt.Sprint(r.Method, " ", r.RequestURI, " ", r.Header.Get("Authorization"), " ", r.Header.Get("Idempotency-Key"), " ", string(body)))
	})
	b := newBench(t, strings.ReplaceAll(`http:
  get: &get {description: x, method: get, url: "URL/{{id}}?v=1", output: echo, headers: {Authorization: "Bearer ${TOOL_KEY}"}, schema: {properties: {id: {type: string}, n: {}}}}
  shaped: {<<: *get, method: put, body: {count: "{{n}}", text: "id {{id}}", fixed: 1}, price: 1, cost: {paths: cents, unit: 0.01}}`, "URL", api.URL))
	b.expect("get", `{"id": "a/b?c", "n": "&v=2", "v": "3"}`, "GET /a%2Fb%3Fc?v=1&n=%26v%3D2 Bearer (hidden) key-1")
	b.expect("get", `{"id": ".."}`, "error", "cannot be part of")
	b.expect("shaped", `{"id": "x"}`, `{"fixed":1,"text":"id x"}`)
	if result := b.expect("shaped", `{"id": "\"{{n}}", "n": 7}`, `{"count":7,"fixed":1,"text":"id \"{{n}}"}`); result.Bill != Reported || result.Cost.String() != "0.025" {
		t.Errorf("the cost is %v", result.Cost)
	}
	for id, want := range map[string]Bill{"busy": Free, "moved": Free, "cut": Unknown} {
		before := requests.Load()
		if result := b.expect("get", `{"id": "`+id+`"}`, "error"); result.Bill != want || result.Lost != (want == Unknown) || requests.Load() != before+1 {
			t.Errorf("%s: %+v after %d requests", id, result, requests.Load()-before)
		}
	}
}
