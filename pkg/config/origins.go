package config

import (
	"net/url"
	"strings"
)

// origins checks web origins, and writes each as a browser sends it.
func (f *file) origins(key string, origins []string) {
	for i, origin := range origins {
		if origin == "*" {
			continue
		}
		u, err := url.Parse(strings.ToLower(strings.TrimSuffix(strings.TrimSpace(origin), "/")))
		if err != nil || u.Host == "" || u.String() != u.Scheme+"://"+u.Host || strings.Contains(u.Host, "*") {
			f.fault(key, "%q is neither * nor an origin like https://app.example.com, with no path", origin)
			continue
		}
		origins[i] = strings.TrimSuffix(u.String(), map[string]string{"http": ":80", "https": ":443"}[u.Scheme])
	}
}
