package testbed

import (
	"bytes"
	"context"
	"encoding/binary"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"testing/iotest"
)

// Lossy relays to a server. The first request for each path takes effect, and then its connection
// breaks: a stream's after its first message, and any other's before the reply.
func Lossy(server string) *httptest.Server {
	target, _ := url.Parse(server)
	var seen sync.Map
	return httptest.NewServer(&httputil.ReverseProxy{
		Rewrite:       func(r *httputil.ProxyRequest) { r.SetURL(target) },
		FlushInterval: -1,
		ModifyResponse: func(response *http.Response) error {
			if _, again := seen.LoadOrStore(response.Request.URL.Path, true); again {
				return nil
			}
			defer response.Body.Close()
			if !strings.HasPrefix(response.Header.Get("Content-Type"), "application/connect+") {
				panic(http.ErrAbortHandler)
			}
			message := new(bytes.Buffer)
			_, err := io.CopyN(message, response.Body, 5) // a byte of flags, and the length
			if err == nil {
				_, err = io.CopyN(message, response.Body, int64(binary.BigEndian.Uint32(message.Bytes()[1:])))
			}
			response.Body = io.NopCloser(io.MultiReader(message, iotest.ErrReader(context.Canceled)))
			return err
		},
	})
}
