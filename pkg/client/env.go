package client

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"os"
	"strings"

	"connectrpc.com/connect/v2/connecthttp"
)

// DefaultURL is where `stipend up` listens unless told otherwise.
const DefaultURL = "http://127.0.0.1:8113"

// FromEnv is [New] with STIPEND_URL, or else [DefaultURL], and STIPEND_KEY.
func FromEnv(options ...connecthttp.Option) (*Client, error) {
	address, key := cmp.Or(strings.TrimSpace(os.Getenv("STIPEND_URL")), DefaultURL), strings.TrimSpace(os.Getenv("STIPEND_KEY"))
	if parsed, err := url.Parse(address); err != nil || parsed.Host == "" || (parsed.Scheme != "http" && parsed.Scheme != "https") {
		return nil, fmt.Errorf("STIPEND_URL is not a URL like %s", DefaultURL)
	}
	if key == "" {
		return nil, errors.New("there is no key: set STIPEND_KEY to one from `stipend keys create`")
	}
	return New(address, key, options...), nil
}
