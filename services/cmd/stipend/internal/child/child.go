// Package child runs another program so that its model calls come to Stipend.
//
// It guides a cooperative program. Only network isolation stops a hostile one
// from using credentials of its own.
package child

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/term"

	"github.com/stipend-run/stipend/pkg/auth"
)

// foreignKeys let common clients reach a provider directly. The server names those of its own providers.
var foreignKeys = []string{
	"STIPEND_KEY", "STIPEND_ADMIN_KEY", "STIPEND_METRICS_KEY", "STIPEND_NATS",
	"ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_FOUNDRY_API_KEY", "CLAUDE_CODE_OAUTH_TOKEN", "CODEX_API_KEY", "OPENAI_ADMIN_KEY",
	"AZURE_OPENAI_API_KEY", "AZURE_OPENAI_AD_TOKEN", "AZURE_API_KEY", "AWS_BEARER_TOKEN_BEDROCK", "GOOGLE_API_KEY", "GOOGLE_GENERATIVE_AI_API_KEY",
	"AI_GATEWAY_API_KEY", "CEREBRAS_API_KEY", "COHERE_API_KEY", "CO_API_KEY", "FIREWORKS_API_KEY", "MISTRAL_API_KEY", "MOONSHOT_API_KEY",
	"PERPLEXITY_API_KEY", "TOGETHER_API_KEY", "XAI_API_KEY",
}

// minSecret is the length below which a key's value is a placeholder, which other variables may hold by chance.
const minSecret = 12

// Environ returns an environment whose only key is a run key, for the server at a URL.
func Environ(parent, keyEnvs []string, url, runKey string) []string {
	own := []string{
		"OPENAI_API_KEY=" + runKey, "OPENAI_BASE_URL=" + url + "/v1", "OPENAI_API_BASE=" + url + "/v1",
		"ANTHROPIC_API_KEY=" + runKey, "ANTHROPIC_BASE_URL=" + url,
	}
	dropped := slices.Concat(foreignKeys, claudeBackends, keyEnvs, []string{"OPENAI_API_KEY", "ANTHROPIC_API_KEY"})
	var secrets []string
	for _, entry := range parent {
		if name, value, _ := strings.Cut(entry, "="); slices.Contains(dropped, name) && len(value) >= minSecret {
			secrets = append(secrets, value)
		}
	}
	kept := slices.DeleteFunc(slices.Clone(parent), func(entry string) bool {
		name, value, _ := strings.Cut(entry, "=")
		copied := slices.ContainsFunc(secrets, func(secret string) bool { return strings.Contains(value, secret) })
		return copied || slices.Contains(dropped, name) || strings.HasPrefix(value, auth.SecretPrefix)
	})
	return append(kept, own...) // of two entries with one name, os/exec keeps the last
}

// Run runs a program on this process's terminal and streams, passes signals on, and returns its exit code as a shell would.
func Run(ctx context.Context, program string, args, environ []string) (int, error) {
	scratch, err := os.MkdirTemp("", "stipend-exec-")
	if err != nil {
		return 0, err
	}
	defer os.RemoveAll(scratch)
	if args, err = redirect(program, args, environ, scratch); err != nil {
		return 0, err
	}
	if environ, err = shim(environ, scratch); err != nil {
		return 0, err
	}

	command := exec.CommandContext(ctx, program, args...)
	command.Env, command.Stdin, command.Stdout, command.Stderr = environ, os.Stdin, os.Stdout, os.Stderr
	signals := make(chan os.Signal, 8)
	signal.Notify(signals, passedOn...)
	defer signal.Stop(signals)
	if err := command.Start(); err != nil {
		return 0, err
	}
	ended := make(chan error, 1)
	go func() { ended <- command.Wait() }()
	for {
		select {
		case s := <-signals:
			// A terminal has sent these to the program too, and agents take a second Ctrl-C to mean "quit".
			if s != os.Interrupt && s != syscall.SIGQUIT || !term.IsTerminal(int(os.Stdin.Fd())) {
				_ = command.Process.Signal(s)
			}
		case err := <-ended:
			if !errors.As(err, new(*exec.ExitError)) {
				return 0, err
			}
			if status, ok := command.ProcessState.Sys().(syscall.WaitStatus); ok && status.Signaled() {
				return 128 + int(status.Signal()), nil
			}
			return command.ProcessState.ExitCode(), nil
		}
	}
}

// lookup returns a variable's last value.
func lookup(environ []string, name string) string {
	for _, entry := range slices.Backward(environ) {
		if value, ok := strings.CutPrefix(entry, name+"="); ok {
			return value
		}
	}
	return ""
}
