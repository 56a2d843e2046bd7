package tools

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/stipend-run/stipend/pkg/config"
)

var variable = regexp.MustCompile(`\$\{(\w+)\}`)

// inherited are the server's variables that a program gets. No key is among them.
var inherited = []string{"PATH", "HOME", "LANG", "TMPDIR", "TZ", "SYSTEMROOT", "USERPROFILE", "TEMP"}

// secrets reads credentials, and remembers them so that no output repeats one.
type secrets struct {
	getenv func(string) string
	read   []string
}

// expand fills in each ${NAME}.
func (s *secrets) expand(values config.Secrets) (expanded map[string]string, err error) {
	expanded = make(map[string]string, len(values))
	for key, value := range values {
		expanded[key] = variable.ReplaceAllStringFunc(value, func(match string) string {
			name := match[2 : len(match)-1]
			secret := strings.TrimSpace(s.getenv(name))
			if s.read = append(s.read, secret); secret == "" {
				err = fmt.Errorf("%s is not set in the server's environment", name)
			}
			return secret
		})
	}
	return expanded, err
}

// environ is the whole environment of a program.
func (s *secrets) environ(values config.Secrets) ([]string, error) {
	environ := []string{} // nil would inherit everything
	for _, name := range inherited {
		if value := s.getenv(name); value != "" {
			environ = append(environ, name+"="+value)
		}
	}
	expanded, err := s.expand(values)
	for name, value := range expanded {
		environ = append(environ, name+"="+value)
	}
	return environ, err
}

func (s *secrets) hide(text string) string {
	const shortest = 8 // a shorter value is no credential, and would garble the text
	for _, secret := range s.read {
		if len(secret) >= shortest {
			text = strings.ReplaceAll(text, secret, "(hidden)")
		}
	}
	return text
}
