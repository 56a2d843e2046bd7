package tools

import (
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stipend-run/stipend/internal/testbed"
	"github.com/stipend-run/stipend/pkg/config"
	"github.com/stipend-run/stipend/pkg/schema"
)

const secret = "tool-secret-value"

// bench is a box under one tools.yaml, in a folder that also has the folders "in" and "out".
type bench struct {
	*testing.T
	dir    string
	box    *Box
	config *config.Tools
}

func newBench(t *testing.T, yaml string) *bench {
	b := &bench{T: t, dir: t.TempDir()}
	b.must(testbed.Files{"a.txt": "inside"}.Write(filepath.Join(b.dir, "in")))
	b.must(testbed.Files{"private.txt": "outside"}.Write(filepath.Join(b.dir, "out")))
	b.must(testbed.Files{"tools.yaml": yaml}.Write(b.dir))
	getenv := func(name string) string {
		return map[string]string{"TOOL_KEY": secret, "OPENAI_API_KEY": "sk-provider", "PATH": os.Getenv("PATH")}[name]
	}
	cfg, err := config.Load(b.dir, getenv)
	b.must(err)
	b.box, b.config = New(getenv, slog.New(slog.DiscardHandler)), &cfg.Tools
	t.Cleanup(b.box.Close)
	return b
}

func (b *bench) must(err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

func (b *bench) call(name, arguments string) Result {
	b.Helper()
	found, err := b.box.Find(b.Context(), b.config, "acme", name)
	if err != nil {
		return Result{Err: err}
	}
	value, err := schema.Decode(arguments)
	b.must(err)
	b.must(found[0].Arguments.Check(value))
	call := b.box.NewCall()
	call.Arguments, call.Key, call.Tenant, call.Started, call.MaxOutput, call.Life = value.(map[string]any), "key-1", "acme", time.Now(), b.config.MaxOutputBytes, b.Context()
	return found[0].Run(b.Context(), call)
}

// expect makes a call, whose output or "error: " and its error must have some parts.
func (b *bench) expect(name, arguments string, parts ...string) Result {
	b.Helper()
	result := b.call(name, arguments)
	got := result.Output
	if result.Err != nil {
		if got = "error: " + result.Err.Error(); !strings.HasPrefix(parts[0], "error") {
			b.Errorf("%s %s: %s", name, arguments, got)
		}
	}
	for _, part := range parts {
		if !strings.Contains(got, part) {
			b.Errorf("%s %s: %q is not in %.600q", name, arguments, part, got)
		}
	}
	return result
}

func TestFileToolsStayInTheirFolder(t *testing.T) {
	b := newBench(t, "folders: {in: in}\nbuiltin: {write_file: {enabled: true}}")
	out := filepath.Join(b.dir, "out")
	b.must(os.Symlink(out, filepath.Join(b.dir, "in", "absolute")))
	b.must(os.Symlink("../out/private.txt", filepath.Join(b.dir, "in", "relative")))
	b.must(os.Symlink("../out/new.txt", filepath.Join(b.dir, "in", "dangling")))
	b.must(os.Symlink("a.txt", filepath.Join(b.dir, "in", "within")))
	for _, path := range []string{"../out/private.txt", "x/../a.txt", filepath.Join(out, "private.txt"), "absolute/private.txt", "relative", "dangling", "absolute/sub/new.txt"} {
		b.expect("read_file", `{"path": "`+path+`"}`, "error")
		b.expect("write_file", `{"path": "`+path+`", "content": "changed"}`, "error")
	}
	b.expect("list_files", `{"path": "absolute"}`, "error", "escapes")
	b.expect("read_file", `{"folder": "out", "path": "private.txt"}`, "error: folder must be one of: in")
	if listed := b.expect("list_files", `{"recursive": true}`, "a.txt\t6"); strings.Contains(listed.Output, "private") {
		t.Errorf("the listing followed a link: %s", listed.Output)
	}
	kept, _ := os.ReadFile(filepath.Join(out, "private.txt"))
	if entries, _ := os.ReadDir(out); len(entries) != 1 || string(kept) != "outside" {
		t.Errorf("the other folder has %d entries, and %q", len(entries), kept)
	}
	b.expect("read_file", `{"path": "./within"}`, "inside")
}

func TestReadingAndWriting(t *testing.T) {
	b := newBench(t, "max_output_bytes: 260\nfolders: {in: in}\nbuiltin: {write_file: {enabled: true}}")
	b.must(testbed.Files{"utf16": "\xff\xfeh\x00\xe9\x00", "bom": "\uFEFFhé", "binary": "a\x00b", "latin": "h\xe9", "long": "x" + strings.Repeat("é", 150) + "end"}.Write(filepath.Join(b.dir, "in")))
	for _, name := range []string{"utf16", "bom"} {
		if got := b.call("read_file", `{"path": "`+name+`"}`).Output; got != "hé" {
			t.Errorf("%s reads as %q", name, got)
		}
	}
	b.expect("read_file", `{"path": "binary"}`, "error: binary: it is not text")
	b.expect("read_file", `{"path": "latin"}`, "not UTF-8", "h?")
	b.expect("read_file", `{"path": "."}`, "error", "not a regular file")
	b.expect("read_file", `{"path": "long"}`, "é\n[205 more bytes: go on with offset 99]")
	b.expect("read_file", `{"path": "long", "offset": 299}`, "éend")
	b.expect("write_file", `{"path": "new/deep.txt", "content": "a b b"}`, "Wrote")
	b.expect("write_file", `{"path": "new/deep.txt", "content": "c", "replace": "b"}`, "error", "2 times")
	b.expect("write_file", `{"path": "new/deep.txt", "content": "c", "replace": "a"}`, "Wrote")
	b.expect("read_file", `{"path": "new/deep.txt"}`, "c b b")
}

func TestOnlyAllowedCommandsRun(t *testing.T) {
	b := newBench(t, `folders: {in: in}
builtin: {run_command: {enabled: true, allow: [cat a.txt, "echo said *", env, "false"], env: {TOKEN: "${TOOL_KEY}"}}}`)
	b.expect("run_command", `{"command": ["cat", "a.txt"]}`, "exit code 0\ninside")
	b.expect("run_command", `{"command": ["false"]}`, "exit code 1")
	b.expect("run_command", `{"command": ["echo", "said", "$TOKEN;", "a b"]}`, "said $TOKEN; a b")
	for _, command := range []string{`["cat", "a.txt", "a.txt"]`, `["cat a.txt"]`, `["echo"]`, `["./cat", "a.txt"]`} {
		b.expect("run_command", `{"command": `+command+`}`, "error", "not allowed")
	}
	if environ := b.expect("run_command", `{"command": ["env"]}`, "TOKEN=(hidden)"); strings.Contains(environ.Output, "OPENAI") {
		t.Errorf("a command got a provider's key: %s", environ.Output)
	}
	b = newBench(t, "folders: {in: in}\nbuiltin: {run_command: {enabled: true, timeout: 20ms, allow: [sleep 600]}}")
	if !b.expect("run_command", `{"command": ["sleep", "600"]}`, "error", "timeout of 20ms").Lost {
		t.Error("a command that timed out may have had an effect")
	}
}

func TestAReminderIsACalendarFile(t *testing.T) {
	b := newBench(t, "builtin: {create_reminder: {dir: out}}")
	result := b.expect("create_reminder", `{"title": "Call; Ana\r\nEND:VEVENT", "when": "2030-05-17", "days_before": [14], "yearly": true}`,
		"UID:key-1@stipend\r\n", "DTSTART;VALUE=DATE:20300517\r\n", `SUMMARY:Call\; Ana\nEND:VEVENT`+"\r\n", "TRIGGER:-P14D", "RRULE:FREQ=YEARLY")
	if file, _ := os.ReadFile(filepath.Join(b.dir, "out", "acme", "key-1.ics")); string(file) != result.Output {
		t.Errorf("the file has %q", file)
	}
	b.expect("create_reminder", `{"title": "x", "when": "2030-05-17T09:00:00+02:00"}`, "DTSTART:20300517T070000Z")
	b.expect("create_reminder", `{"title": "x", "when": "tomorrow"}`, "error", "write it like")
}
