package config

import (
	"cmp"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/stipend-run/stipend/pkg/policy"
)

// peerTimeout is how long a remote agent gets for a task, unless its entry says.
const peerTimeout = time.Hour

// A2A is a2a.yaml.
type A2A struct {
	Name        string `yaml:"name"`
	Description string `yaml:"description"`
	URL         string `yaml:"url"`
	Push        struct {
		AllowPrivate []string `yaml:"allow_private,flow"`
		Retry        `yaml:",inline"`
	} `yaml:"push"`
}

// Peer is a remote A2A agent, under peers in tools.yaml. Its price is the grant: the most that one task may cost.
type Peer struct {
	Terms       `yaml:",inline"`
	Description string `yaml:"description"`
	// URL is the agent's origin, or its card. Tasks and headers go to that origin alone.
	URL     string  `yaml:"url"`
	Headers Secrets `yaml:"headers,omitempty"`
	// Skill is asked for in each message's metadata.
	Skill string `yaml:"skill,omitempty"`
	// JWKS, if set, has the keys of which one must have signed the card: a URL, or a file, whose content is Keys.
	JWKS string `yaml:"jwks,omitempty"`
	Keys []byte `yaml:"-"`
}

func (l *loader) a2a() {
	a, f := &l.A2A, l.file("a2a")
	f.overlay(a)
	if a.URL = strings.TrimRight(a.URL, "/"); a.URL != "" {
		f.address("url", a.URL)
	}
	if a.Name == "" || a.Description == "" {
		f.fault("name", "a card needs a name and a description")
	}
	f.ranges("push.allow_private", a.Push.AllowPrivate)
}

func (f *file) peer(name string, p *Peer) {
	key := "peers." + name
	if f.address(key+".url", p.URL); p.Description == "" {
		f.fault(key+".description", "say what the agent does: it is all that a model knows of it")
	}
	if p.Price == nil || *p.Price == 0 {
		f.fault(key+".price", "state the most that one task may cost")
	}
	if p.SafeToRepeat != nil && *p.SafeToRepeat {
		f.fault(key+".safe_to_repeat", "an interrupted task is waited for, and never started again")
	}
	if strings.Contains(p.JWKS, "://") {
		f.address(key+".jwks", p.JWKS)
	} else if p.JWKS != "" {
		p.Keys = f.keySet(key+".jwks", p.JWKS)
	}
	p.Kind, p.SafeToRepeat, p.Timeout = cmp.Or(p.Kind, policy.Verify), new(false), cmp.Or(p.Timeout, peerTimeout)
	f.turnOn("peers", name, &p.Terms)
}

// keySet reads a JWKS file, and gives it as plain JSON.
func (f *file) keySet(key, path string) []byte {
	if !filepath.IsAbs(path) {
		path = filepath.Join(f.dir, path)
	}
	var set map[string]any
	data, err := os.ReadFile(path)
	if err == nil {
		set, err = ParseYAML(data)
	}
	if err == nil {
		data, err = json.Marshal(set)
	}
	if keys, _ := set["keys"].([]any); err != nil {
		f.fault(key, "%v", err)
	} else if len(keys) == 0 {
		f.fault(key, `%s is not like {"keys": [...]}: save the agent's JWKS there`, path)
	}
	return data
}
