package main

// These tests run the program itself, as users do. The test binary stands in for it.

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stipend-run/stipend/internal/testbed"
)

// binary is a copy of the test binary that runs main.
var binary string

func TestMain(m *testing.M) {
	if self, _ := os.Executable(); filepath.Base(self) == "stipend" {
		if len(os.Args) > 1 && os.Args[1] == agentFlag {
			os.Exit(agent(os.Args[2:]))
		}
		main()
	}
	dir, err := os.MkdirTemp("", "stipend-test-")
	program, readErr := os.ReadFile(os.Args[0])
	binary = filepath.Join(dir, "stipend")
	if err = cmp.Or(err, readErr, os.WriteFile(binary, program, 0o700)); err != nil {
		panic(err)
	}
	defer os.RemoveAll(dir)
	m.Run()
}

// shell is a user's home folder and environment.
type shell struct {
	*testing.T
	ctx     context.Context //nolint:containedctx // a test's deadline
	home    string
	environ []string
	mock    *testbed.Mock
}

func newShell(t *testing.T) *shell {
	t.Parallel()
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	t.Cleanup(cancel)
	return &shell{T: t, ctx: ctx, home: t.TempDir()}
}

// serve starts a server before a mock provider.
func (s *shell) serve(script testbed.Script, replaced testbed.Files) *testbed.Process {
	s.Helper()
	s.mock = testbed.NewMock(script)
	s.Cleanup(s.mock.Close)
	s.must(s.mock.Config(filepath.Join(s.home, "config"), replaced))
	return s.up()
}

func (s *shell) up() *testbed.Process {
	s.Helper()
	p, err := testbed.Up(s.ctx, binary, s.home, nil)
	s.must(err)
	s.Cleanup(p.Kill)
	return p
}

func (s *shell) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s *shell) command(args ...string) *exec.Cmd {
	command := exec.CommandContext(s.ctx, binary, args...)
	command.Dir, command.Env = s.home, testbed.Environ(s.home, s.environ...)
	return command
}

// run runs a command, checks its exit code and that its output has some parts, and returns its standard output.
func (s *shell) run(args []string, code int, parts ...string) string {
	s.Helper()
	var stdout, stderr bytes.Buffer
	command := s.command(args...)
	command.Stdout, command.Stderr = &stdout, &stderr
	if err := command.Run(); !errors.As(err, new(*exec.ExitError)) {
		s.must(err)
	}
	output := stdout.String() + stderr.String()
	for _, part := range append(parts, "") {
		if got := command.ProcessState.ExitCode(); got != code || !strings.Contains(output, part) {
			s.Fatalf("stipend %s: exit code %d, want %d and %q in:\n%s", strings.Join(args, " "), got, code, part, output)
		}
	}
	return stdout.String()
}

// do is run, for a command line without quotes.
func (s *shell) do(line string, code int, parts ...string) string {
	s.Helper()
	return s.run(strings.Fields(line), code, parts...)
}

func (s *shell) write(files testbed.Files) { s.must(files.Write(s.home)) }

func (s *shell) equal(what string, got, want any) {
	s.Helper()
	if got != want {
		s.Errorf("%s: got %v, want %v", what, got, want)
	}
}
