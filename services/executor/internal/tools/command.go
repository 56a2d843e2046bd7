package tools

import (
	"context"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/stipend-run/stipend/pkg/config"
)

var commandArguments = Arguments(folderProperty+`,
	"command": {"type": "array", "items": {"type": "string"}, "minItems": 1, "description": "The program and its arguments. No shell reads them"}`, "command")

// allows reports whether a command is word for word one of the list's, whose last word may be "*" for any more.
func allows(list, command []string) bool {
	return slices.ContainsFunc(list, func(entry string) bool {
		words := strings.Fields(entry)
		if n := len(words) - 1; n > 0 && words[n] == "*" {
			return slices.Equal(words[:n], command[:min(n, len(command))])
		}
		return slices.Equal(words, command)
	})
}

// runCommand succeeds whenever the program ran to its end: a failing test is what the caller wants to read.
func runCommand(_ *Box, cfg *config.Tools) *Tool {
	settings := cfg.Builtin.RunCommand
	allowed := strings.Join(settings.Allow, "; ")
	description := fmt.Sprintf("Run a command in a folder (%s), and get its exit code and output. Allowed: %s", folderNames(cfg), allowed)
	return &Tool{Description: description, Arguments: commandArguments(), Do: func(ctx context.Context, call *Call) Result {
		var words []string
		for _, word := range call.Arguments["command"].([]any) {
			words = append(words, word.(string))
		}
		if !allows(settings.Allow, words) {
			return failed("%.200q is not allowed; these are: %s", words, allowed)
		}
		_, dir, err := call.folder(cfg)
		if err != nil {
			return failed("%w", err)
		}
		output, command := &ends{limit: maxReplyBytes / 2}, exec.CommandContext(ctx, words[0], words[1:]...)
		command.Dir, command.Stdout, command.Stderr, command.WaitDelay = dir, output, output, time.Second
		killChildrenToo(command)
		if command.Env, err = call.environ(settings.Env); err == nil {
			err = command.Start()
		}
		if err != nil {
			return failed("%w", err)
		}
		_ = command.Wait() // the state says how it ended
		if ctx.Err() != nil {
			return lost(fmt.Errorf("%w; its output so far:\n%s", context.Cause(ctx), output))
		}
		return Result{Output: fmt.Sprintf("exit code %d\n%s", command.ProcessState.ExitCode(), output), Source: strings.Join(words, " ")}
	}}
}

// ends keeps the start and the end of what is written to it, in bounded memory.
type ends struct {
	limit int
	data  []byte
}

func (e *ends) Write(p []byte) (int, error) {
	if e.data = append(e.data, p...); len(e.data) > 2*e.limit {
		e.data = slices.Delete(e.data, e.limit/2, len(e.data)-e.limit/2)
	}
	return len(p), nil
}

func (e *ends) String() string { return string(e.data) }
