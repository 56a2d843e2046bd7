package config

import (
	"cmp"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/stipend-run/stipend/pkg/money"
	"github.com/stipend-run/stipend/pkg/policy"
	"github.com/stipend-run/stipend/pkg/principal"
)

// The built-in tools.
const (
	FetchURL       = "fetch_url"
	WebSearch      = "web_search"
	ReadFile       = "read_file"
	ListFiles      = "list_files"
	CreateReminder = "create_reminder"
	WriteFile      = "write_file"
	RunCommand     = "run_command"
	Recall         = "recall"
	Remember       = "remember"
	Index          = "index"
)

// MCPSeparator stands between a server's name and that of one of its tools.
const MCPSeparator = "__"

// toolName is what every provider takes as a function's name, with room for a prefix.
var toolName = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9_-]{0,47}$`)

// Tools is tools.yaml.
type Tools struct {
	MaxOutputBytes int   `yaml:"max_output_bytes"`
	Defaults       Terms `yaml:"defaults,flow"`
	// Folders are absolute once they are loaded.
	Folders   map[string]string     `yaml:"folders"`
	Builtin   Builtin               `yaml:"builtin"`
	HTTP      map[string]*HTTPTool  `yaml:"http,omitempty"`
	MCP       map[string]*MCPServer `yaml:"mcp,omitempty"`
	Resources map[string]*Resource  `yaml:"resources,omitempty"`
	Peers     map[string]*Peer      `yaml:"peers,omitempty"`
	// On has the terms of every tool and MCP server that can be used, by name.
	On map[string]Terms `yaml:"-"`
}

// Terms are what a tool declares. Those in [Tools.On] are filled in from the defaults.
type Terms struct {
	Enabled *bool  `yaml:"enabled,omitempty"`
	Kind    string `yaml:"kind,omitempty"`
	// Price is held for each call, and charged unless the tool reports a cost.
	Price         *money.Amount `yaml:"price,omitempty"`
	Timeout       time.Duration `yaml:"timeout,omitempty"`
	SafeToRepeat  *bool         `yaml:"safe_to_repeat,omitempty"`
	NeedsApproval *bool         `yaml:"needs_approval,omitempty"`
	// Principals, if any, are the only ones whose runs may use the tool.
	Principals []string `yaml:"principals,omitempty,flow"`
}

// Over fills in what the terms leave out from others.
func (t Terms) Over(base Terms) Terms {
	if len(t.Principals) == 0 {
		t.Principals = base.Principals
	}
	t.Enabled, t.Kind, t.Price, t.Timeout = cmp.Or(t.Enabled, base.Enabled), cmp.Or(t.Kind, base.Kind), cmp.Or(t.Price, base.Price), cmp.Or(t.Timeout, base.Timeout)
	t.SafeToRepeat, t.NeedsApproval = cmp.Or(t.SafeToRepeat, base.SafeToRepeat), cmp.Or(t.NeedsApproval, base.NeedsApproval)
	return t
}

// Approved reports whether each call needs a person's approval.
func (t Terms) Approved() bool { return *cmp.Or(t.NeedsApproval, new(t.Kind == policy.Mutate)) }

// Admits reports whether the tool is on, for a principal's runs.
func (t Terms) Admits(payer principal.Path) bool {
	return t.on() && (len(t.Principals) == 0 || slices.ContainsFunc(t.Principals, func(p string) bool { return principal.Path(p).Covers(payer) }))
}

func (t Terms) on() bool { return t.Enabled == nil || *t.Enabled }

// Builtin has the settings of the built-in tools.
type Builtin struct {
	FetchURL struct {
		Terms `yaml:",inline"`
		// AllowPrivate are ranges, addresses, and addresses with a port, that may be fetched though they are not public.
		AllowPrivate []string `yaml:"allow_private,omitempty,flow"`
	} `yaml:"fetch_url"`
	WebSearch      Search `yaml:"web_search"`
	ReadFile       Terms  `yaml:"read_file"`
	ListFiles      Terms  `yaml:"list_files"`
	CreateReminder struct {
		Terms `yaml:",inline"`
		// Dir, if set, gets each reminder as a file, in a folder for its tenant.
		Dir string `yaml:"dir,omitempty"`
	} `yaml:"create_reminder"`
	WriteFile  Terms `yaml:"write_file"`
	RunCommand struct {
		Terms `yaml:",inline"`
		// Allow lists whole commands. A last word of "*" stands for any further arguments.
		Allow []string `yaml:"allow,omitempty"`
		Env   Secrets  `yaml:"env,omitempty"`
	} `yaml:"run_command"`
	Recall   Terms `yaml:"recall"`
	Remember Terms `yaml:"remember"`
	Index    Terms `yaml:"index"`
}

// Search is the web_search tool.
type Search struct {
	Terms      `yaml:",inline"`
	Engine     string `yaml:"engine,omitempty"`
	URL        string `yaml:"url,omitempty"`
	APIKeyEnv  string `yaml:"api_key_env,omitempty"`
	MaxResults int    `yaml:"max_results"`
}

// MCPServer is a command to start, or the URL of a streamable HTTP server.
type MCPServer struct {
	Terms   `yaml:",inline"`
	Command []string `yaml:"command,omitempty,flow"`
	Env     Secrets  `yaml:"env,omitempty"`
	URL     string   `yaml:"url,omitempty"`
	Headers Secrets  `yaml:"headers,omitempty"`
	// TrustHints takes the server's word that a tool only reads, or is safe to repeat.
	TrustHints bool `yaml:"trust_hints,omitempty"`
	// Tools override the server's terms, by the server's own names.
	Tools map[string]Terms `yaml:"tools,omitempty"`
	// Dir is where the command runs: the configuration folder.
	Dir string `yaml:"-"`
}

// Check says why a name is not that of a tool that a principal may use, or of an MCP server or one of its tools.
func (t *Tools) Check(name string, payer principal.Path) error {
	server, _, _ := strings.Cut(name, MCPSeparator)
	if terms, on := t.On[server]; on && (server == name || t.MCP[server] != nil) && (payer == "" || terms.Admits(payer)) {
		return nil
	}
	return unknown("a tool that is on in tools.yaml", name, t.For(payer))
}

// For lists the tools and MCP servers that a principal may use, or for "" all of them.
func (t *Tools) For(payer principal.Path) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(t.On)), func(name string) bool { return payer != "" && !t.On[name].Admits(payer) })
}

func (l *loader) tools() {
	t, f := &l.Tools, l.file("tools")
	f.overlay(t)
	t.On = map[string]Terms{}
	f.between("max_output_bytes", t.MaxOutputBytes, 256, 4<<20)
	f.terms("defaults", &t.Defaults)
	for name, path := range t.Folders {
		t.Folders[name] = f.folder("folders."+name, path)
	}
	f.builtin(&t.Builtin)
	for _, name := range slices.Sorted(maps.Keys(t.HTTP)) {
		f.httpTool(name, t.HTTP[name])
	}
	for _, name := range slices.Sorted(maps.Keys(t.Resources)) {
		f.resource(name, t.Resources[name])
	}
	for _, name := range slices.Sorted(maps.Keys(t.MCP)) {
		f.mcpServer(name, t.MCP[name])
	}
	for _, name := range slices.Sorted(maps.Keys(t.Peers)) {
		f.peer(name, t.Peers[name])
	}
}

func (f *file) builtin(b *Builtin) {
	search, folders := &b.WebSearch, len(f.Tools.Folders) > 0
	for name, terms := range map[string]*Terms{
		FetchURL: &b.FetchURL.Terms, WebSearch: &search.Terms, ReadFile: &b.ReadFile, ListFiles: &b.ListFiles,
		CreateReminder: &b.CreateReminder.Terms, WriteFile: &b.WriteFile, RunCommand: &b.RunCommand.Terms,
	} {
		missing := ""
		if name == WebSearch && search.Engine == "" && search.URL+search.APIKeyEnv == "" {
			missing = "an engine"
		} else if name != WebSearch && name != FetchURL && name != CreateReminder && !folders {
			missing = "an entry under folders"
		} else if name == RunCommand && len(b.RunCommand.Allow) == 0 {
			missing = "the commands that it may run, under allow"
		}
		if missing == "" {
			f.turnOn("builtin", name, terms)
		} else if terms.Enabled != nil && *terms.Enabled {
			f.fault("builtin."+name, "it needs %s", missing)
		}
	}
	f.turnOn("builtin", Recall, &b.Recall)
	f.turnOn("builtin", Remember, &b.Remember)
	f.turnOn("builtin", Index, &b.Index)
	f.ranges("builtin.fetch_url.allow_private", b.FetchURL.AllowPrivate)
	if dir := b.CreateReminder.Dir; dir != "" {
		b.CreateReminder.Dir = f.folder("builtin.create_reminder.dir", dir)
	}
	if _, on := f.Tools.On[WebSearch]; !on {
		return
	}
	f.oneOf("builtin.web_search.engine", &search.Engine, "searxng", "brave")
	f.between("builtin.web_search.max_results", search.MaxResults, 1, 20)
	if search.Engine == "brave" {
		search.URL, search.APIKeyEnv = cmp.Or(search.URL, "https://api.search.brave.com"), cmp.Or(search.APIKeyEnv, "BRAVE_API_KEY")
		if search.Price == nil {
			f.fault("builtin.web_search.price", "state what your plan charges for one search, or 0")
		}
	}
	f.address("builtin.web_search.url", search.URL)
}

func (f *file) ranges(key string, entries []string) {
	for _, entry := range entries {
		if _, _, ok := ParseRange(entry); !ok {
			f.fault(key, "%.60q is not like 10.0.0.0/8, 10.0.0.7 or 10.0.0.7:8080", entry)
		}
	}
}

// ParseRange reads a range of addresses, or one address with or without a port. The port is zero for any.
func ParseRange(text string) (_ netip.Prefix, port uint16, ok bool) {
	if address, err := netip.ParseAddr(text); err == nil {
		return netip.PrefixFrom(address, address.BitLen()), 0, true
	} else if one, err := netip.ParseAddrPort(text); err == nil {
		return netip.PrefixFrom(one.Addr(), one.Addr().BitLen()), one.Port(), true
	}
	prefix, err := netip.ParsePrefix(text)
	return prefix, 0, err == nil
}

func (f *file) mcpServer(name string, s *MCPServer) {
	key := "mcp." + name
	if s.Dir = f.dir; (len(s.Command) == 0) == (s.URL == "") {
		f.fault(key, "give a command or a url, and not both")
	} else if s.URL != "" {
		f.address(key+".url", s.URL)
	} else if len(s.Command) == 1 && strings.Contains(s.Command[0], " ") && !filepath.IsAbs(s.Command[0]) {
		f.fault(key+".command", "no shell reads it: write a list, like [npx, -y, some-server]")
	}
	for tool, terms := range s.Tools {
		f.terms(key+".tools."+tool, &terms)
		s.Tools[tool] = terms
	}
	f.turnOn("mcp", name, &s.Terms)
}

// turnOn checks a tool's name and terms, and lists it unless it is disabled.
func (f *file) turnOn(section, name string, terms *Terms) {
	key := section + "." + name
	f.terms(key, terms)
	if _, twice := f.Tools.On[name]; twice {
		f.fault(key, "another tool has this name")
	} else if f.checkName(key, name); terms.Over(f.Tools.Defaults).on() {
		f.Tools.On[name] = terms.Over(f.Tools.Defaults)
	}
}

func (f *file) checkName(key, name string) {
	if !toolName.MatchString(name) || strings.Contains(name+"_", MCPSeparator) {
		f.fault(key, `a name is a letter and up to 47 letters, digits, "-" and single "_" between them`)
	}
}

func (f *file) terms(key string, t *Terms) {
	if t.Kind != "" {
		f.oneOf(key+".kind", &t.Kind, policy.Explore, policy.Mutate, policy.Verify)
	}
	for i, text := range t.Principals {
		path, err := principal.Parse(text)
		if t.Principals[i] = string(path); err != nil {
			f.fault(key+".principals", "%v", err)
		}
	}
}

// folder makes a path absolute, from the configuration folder.
func (f *file) folder(key, path string) string {
	if path == "" {
		f.fault(key, "give the folder's path")
	} else if !filepath.IsAbs(path) {
		path, _ = filepath.Abs(filepath.Join(f.dir, path))
	}
	if info, err := os.Stat(path); err != nil || !info.IsDir() {
		f.fault(key, "%s is not a folder", path)
	}
	return path
}
