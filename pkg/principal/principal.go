// Package principal names who pays: a path of tenant, project and user.
package principal

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"
)

const (
	// Levels is the depth of a full path.
	Levels = 3
	// Unnamed stands for a level that was left out.
	Unnamed = "_"
	// Wildcard matches any name at its level of a pattern.
	Wildcard = "*"

	maxPartBytes = 256
)

var tenantName = regexp.MustCompile(`^[a-z0-9_-]+$`)

// Path is a checked principal of one to three levels. The empty path is above every tenant.
type Path string

// Parse checks a principal and lower-cases its tenant.
func Parse(text string) (Path, error) { return parse(text, false) }

// ParsePattern is [Parse], with "*" allowed for a whole level.
func ParsePattern(text string) (Path, error) { return parse(text, true) }

func parse(text string, wildcards bool) (Path, error) {
	parts := strings.Split(text, "/")
	if len(parts) > Levels {
		return "", fmt.Errorf("principal %.80q has more levels than tenant/project/user", text)
	}
	parts[0] = strings.ToLower(parts[0])
	for i, part := range parts {
		if wildcards && part == Wildcard {
			continue
		}
		if err := checkPart(part, i == 0); err != nil {
			return "", fmt.Errorf("principal %.80q: %w", text, err)
		}
	}
	return Path(strings.Join(parts, "/")), nil
}

func checkPart(part string, tenant bool) error {
	switch {
	case part == "":
		return errors.New("a level is empty; write tenant, tenant/project or tenant/project/user")
	case len(part) > maxPartBytes:
		return fmt.Errorf("a level is longer than %d bytes", maxPartBytes)
	case tenant && !tenantName.MatchString(part):
		return errors.New(`a tenant has only letters, digits, "_" and "-"`)
	case !utf8.ValidString(part) || strings.ContainsFunc(part, func(r rune) bool { return r == '*' || !unicode.IsGraphic(r) }):
		return errors.New(`a project or user is printable text without "*"`)
	}
	return nil
}

// Tenant returns the first level.
func (p Path) Tenant() string {
	tenant, _, _ := strings.Cut(string(p), "/")
	return tenant
}

// Depth counts the levels.
func (p Path) Depth() int {
	if p == "" {
		return 0
	}
	return strings.Count(string(p), "/") + 1
}

// Full names the levels that p leaves out.
func (p Path) Full() Path {
	return p + Path(strings.Repeat("/"+Unnamed, Levels-p.Depth()))
}

// Accounts lists the accounts that a full path charges, from the tenant down.
func (p Path) Accounts() [Levels]Path {
	return [Levels]Path{Path(p.Tenant()), p[:strings.LastIndexByte(string(p), '/')], p}
}

// Covers reports whether other is p or below it.
func (p Path) Covers(other Path) bool {
	rest, ok := strings.CutPrefix(string(other), string(p))
	return ok && (p == "" || rest == "" || rest[0] == '/')
}

// Matches reports whether the pattern p names exactly the account.
func (p Path) Matches(account Path) bool {
	want, wantRest, wantMore := strings.Cut(string(p), "/")
	got, gotRest, gotMore := strings.Cut(string(account), "/")
	if wantMore != gotMore || want != Wildcard && want != got {
		return false
	}
	return !wantMore || Path(wantRest).Matches(Path(gotRest))
}

// Specificity orders patterns that match one account: the higher wins.
// More named levels win, and among equals, those nearer the tenant.
func (p Path) Specificity() int {
	score := 0
	for i, part := range strings.Split(string(p), "/") {
		if part != Wildcard {
			score += 1<<Levels + 1<<(Levels-1-i)
		}
	}
	return score
}
