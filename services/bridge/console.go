package bridge

import (
	"embed"
	"io/fs"
	"net/http"
	"sync"

	"github.com/stipend-run/stipend/pkg/auth"
)

// built is what `make console` makes of console/src.
//
//go:embed console/dist
var built embed.FS

// policy lets the page load and reach nothing but this server, and turn no string into markup or code.
const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

func mountConsole(mux *http.ServeMux) {
	const dist = "console/dist/"
	files, _ := fs.ReadDir(built, "console/dist") // it is embedded
	for _, file := range files {
		name, route := dist+file.Name(), "GET /console/"+file.Name()
		if file.Name() == "index.html" {
			route = "GET /{$}"
		}
		tag := sync.OnceValue(func() string {
			content, _ := built.ReadFile(name)
			return `"` + auth.Digest(string(content))[:20] + `"`
		})
		mux.HandleFunc(route, func(w http.ResponseWriter, r *http.Request) {
			header := w.Header()
			header.Set("Content-Security-Policy", policy)
			header.Set("X-Content-Type-Options", "nosniff")
			header.Set("Referrer-Policy", "no-referrer")
			header.Set("Cache-Control", "no-cache")
			header.Set("ETag", tag())
			http.ServeFileFS(w, r, built, name)
		})
	}
}
