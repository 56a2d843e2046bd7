package main

import (
	"bufio"
	"context"
	"fmt"
	"net/http"
	"os"
	"os/signal"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stipend-run/stipend/internal/testbed"
	"github.com/stipend-run/stipend/pkg/simulator"
)

// agentFlag makes the test binary a program that calls a model so many times, ignores refusals, and exits with a code.
const agentFlag = "--as-agent"

func agent(args []string) int {
	if args[0] == "wait" {
		stopped, _ := signal.NotifyContext(context.Background(), syscall.SIGTERM)
		fmt.Println("waiting")
		<-stopped.Done()
		return 42
	}
	calls, _ := strconv.Atoi(args[0])
	for range calls {
		request, _ := http.NewRequestWithContext(context.Background(), http.MethodPost, os.Getenv("OPENAI_BASE_URL")+"/chat/completions",
			strings.NewReader(`{"model": "flat", "max_tokens": 1000, "messages": []}`))
		request.Header.Set("Authorization", "Bearer "+os.Getenv("OPENAI_API_KEY"))
		if response, err := http.DefaultClient.Do(request); err == nil {
			fmt.Print(response.StatusCode, " ")
			_ = response.Body.Close()
		}
	}
	code, _ := strconv.Atoi(args[1])
	return code
}

func execShell(t *testing.T) (s *shell, agent string) {
	s = newShell(t)
	s.serve(func(r *simulator.Request) simulator.Reply { return simulator.Reply{Output: r.Cap} }, nil)
	return s, " -- " + binary + " " + agentFlag + " "
}

func TestExecExitsAsTheLedgerAndTheProgramSay(t *testing.T) {
	s, agent := execShell(t)
	s.do("exec --budget 0.25"+agent+"2 0", 0, "200 200 ", "spent 0.2 of 0.25")
	s.do("exec --budget 0.25"+agent+"1 7", 7, "spent 0.1")
	s.equal("standard output", s.do("exec --budget 0.25"+agent+"4 0", 3, "exhausted"), "200 200 402 402 ")
	s.do("exec"+agent+"0 0", 0, "no call arrived")
	s.do("exec -- no-such-program", 2, "no-such-program")
	s.run([]string{"exec", "sh", "-c", "kill -9 $$"}, 137)

	s.environ = []string{"STIPEND_KEY=" + strings.TrimSpace(s.do("keys create --principal ci --rights run", 0))}
	s.do("exec --budget 0.35 --job-key 4f2a"+agent+"2 0", 0, "spent 0.2 of 0.35")
	s.do("exec --budget 9 --job-key 4f2a"+agent+"2 0", 3, "200 402 ", "0.15 USD of it is left")
	s.do("exec --job-key 4f2a"+agent+"0 0", 0)
	s.equal("the provider's bill", s.mock.Owed().String(), "0.8")
}

func TestExecLeavesTheProgramOnlyARunKey(t *testing.T) {
	s, _ := execShell(t)
	s.environ = []string{
		"OPENAI_API_KEY=sk-real-openai-secret", "GROQ_API_KEY=real", "ANTHROPIC_AUTH_TOKEN=real", "OTHER_KEY=stp_real", "CURL_FLAGS=-u :sk-real-openai-secret", "KEPT=yes",
	}
	environ := s.do("exec env", 0, "KEPT=yes", "OPENAI_API_KEY=stp_run_", "ANTHROPIC_API_KEY=stp_run_", "/v1\n", "ANTHROPIC_BASE_URL=http://127.0.0.1:")
	for _, secret := range []string{"real", testbed.AdminKey, testbed.ProviderKey} {
		s.equal(secret+" is in "+environ, strings.Contains(environ, secret), false)
	}
}

func TestExecRedirectsAgentsThatAScriptStarts(t *testing.T) {
	s, _ := execShell(t)
	for name, script := range map[string]string{"claude": `cat "$2"; shift 2; echo "[$*]"`, "codex": `echo "$*"`} {
		s.must(os.WriteFile(filepath.Join(s.home, name), []byte("#!/bin/sh\n"+script), 0o700))
	}
	s.environ = []string{"PATH=" + s.home + ":" + os.Getenv("PATH")}
	s.run([]string{"exec", "claude", "-p", "--settings", `{"model": "m", "env": {"ANTHROPIC_BASE_URL": "elsewhere", "A": "b"}}`, "hi"}, 0,
		`"A":"b"`, `"ANTHROPIC_AUTH_TOKEN":"stp_run_`, `"ANTHROPIC_BASE_URL":"http://127.0.0.1:`, `"model":"m"`, "[-p hi]")
	s.run([]string{"exec", "sh", "-c", "codex exec hi && exit 5"}, 5, `-c model_provider="stipend"`, `base_url="http://127.0.0.1:`, "exec hi")
}

func TestExecPassesSignalsOn(t *testing.T) {
	s, agent := execShell(t)
	command := s.command(strings.Fields("exec" + agent + "wait")...)
	stdout, err := command.StdoutPipe()
	s.must(err)
	s.must(command.Start())
	_, err = bufio.NewReader(stdout).ReadString('\n')
	s.must(err)
	s.must(command.Process.Signal(syscall.SIGTERM))
	_ = command.Wait()
	s.equal("exit code", command.ProcessState.ExitCode(), 42)
}
