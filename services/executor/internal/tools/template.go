package tools

import (
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/stipend-run/stipend/pkg/config"
	"github.com/stipend-run/stipend/pkg/schema"
)

// Fill replaces each {{name}} in the strings of a JSON value. A string that is one placeholder and nothing else
// takes the value with its type, and a key whose value is thus absent is left out. What is put in is not read again.
func Fill(template any, lookup func(name string) any) any {
	switch value := template.(type) {
	case string:
		if whole := config.Placeholder.FindStringSubmatch(value); whole != nil && whole[0] == value {
			return lookup(whole[1])
		}
		return fillText(value, func(name string) string { return plain(lookup(name)) })
	case []any:
		filled := make([]any, len(value))
		for i, item := range value {
			filled[i] = Fill(item, lookup)
		}
		return filled
	case map[string]any:
		filled := make(map[string]any, len(value))
		for key, item := range value {
			if inner := Fill(item, lookup); inner != nil || item == nil {
				filled[key] = inner
			}
		}
		return filled
	}
	return template
}

func fillText(text string, lookup func(name string) string) string {
	return config.Placeholder.ReplaceAllStringFunc(text, func(match string) string { return lookup(config.Placeholder.FindStringSubmatch(match)[1]) })
}

// plain is a value as text: a string as it is, nothing for none, and JSON for the rest.
func plain(value any) string {
	if text, ok := value.(string); ok || value == nil {
		return text
	}
	text, _ := schema.Encode(value) // it came from JSON
	return text
}

// fillURL escapes each value for its place, so that none can reach another path or add a parameter.
func fillURL(template string, lookup func(name string) any) (address string, err error) {
	path, query, hasQuery := strings.Cut(template, "?")
	address = fillText(path, func(name string) string {
		text := plain(lookup(name))
		if text == "" || slices.ContainsFunc(strings.Split(text, "/"), func(part string) bool { return part == "." || part == ".." }) {
			err = fmt.Errorf("%s is %.60q, which cannot be part of a URL's path", name, text)
		}
		return url.PathEscape(text)
	})
	if hasQuery {
		address += "?" + fillText(query, func(name string) string { return url.QueryEscape(plain(lookup(name))) })
	}
	return address, err
}
