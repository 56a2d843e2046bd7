package principal

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"unicode"
)

// A level has one placeholder at most, so two different values never give the same name.
var placeholder = regexp.MustCompile(`^([^{}]*)(?:\{([^{}]+)\}([^{}]*))?$`)

// Template makes principals of one tenant and one depth, whatever is filled in.
type Template []level

type level struct{ before, name, after string }

// ParseTemplate reads a principal whose project and user may each hold one {name}.
func ParseTemplate(text string) (Template, error) {
	var t Template
	inside := false
	// A name may be a URL, whose slashes part no levels.
	parts := strings.SplitSeq(strings.Map(func(r rune) rune {
		if inside = r == '{' || inside && r != '}'; r == '/' && !inside {
			return 0
		}
		return r
	}, text), "\x00")
	for part := range parts {
		found := placeholder.FindStringSubmatch(part)
		if found == nil {
			return nil, fmt.Errorf("%.80q: a level holds one {claim} at most", part)
		}
		t = append(t, level{found[1], found[2], found[3]})
	}
	if t[0].name != "" {
		return nil, errors.New("write the tenant out, so that no claim can choose it: give each tenant an entry")
	}
	_, err := t.Fill(func(string) (string, error) { return "x", nil })
	return t, err
}

// Fill makes a principal. Each value is [Escape]d, so it stays within its level.
func (t Template) Fill(valueOf func(name string) (string, error)) (Path, error) {
	parts := make([]string, len(t))
	for i, l := range t {
		if parts[i] = l.before; l.name == "" {
			continue
		}
		value, err := valueOf(l.name)
		if err != nil {
			return "", err
		}
		if parts[i] += Escape(value, "/*") + l.after; parts[i] == Unnamed { // that account is for callers who name none
			parts[i] = "%5F"
		}
	}
	return Parse(strings.Join(parts, "/"))
}

// Escape percent-encodes "%", what cannot be printed, and some more characters.
func Escape(text, more string) string {
	var escaped strings.Builder
	for _, r := range text {
		if r != '%' && unicode.IsGraphic(r) && !strings.ContainsRune(more, r) {
			escaped.WriteRune(r)
			continue
		}
		for _, b := range []byte(string(r)) {
			fmt.Fprintf(&escaped, "%%%02X", b)
		}
	}
	return escaped.String()
}
