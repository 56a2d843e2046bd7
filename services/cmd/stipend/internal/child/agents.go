package child

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// agents are the programs that the environment alone does not redirect. Each returns the program's new arguments.
var agents = map[string]func(args, environ []string, scratch string) ([]string, error){"claude": claudeArgs, "codex": codexArgs}

// launchers run a program that one of their arguments names.
var launchers = []string{"npx", "bunx", "pnpx", "node", "env", "timeout", "nice", "nohup"}

// agentName gives the name of a program, a script or an npm package.
func agentName(word string) string {
	name, _, _ := strings.Cut(filepath.Base(word), "@")
	return strings.TrimSuffix(strings.TrimSuffix(name, filepath.Ext(name)), "-code")
}

// redirect adds what an agent needs to its arguments. Any other program's stay as they are.
func redirect(program string, args, environ []string, scratch string) ([]string, error) {
	name, own := agentName(program), 0
	if slices.Contains(launchers, name) {
		// Only the first word that is not an option, a setting or a duration names the program.
		own = 1 + slices.IndexFunc(args, func(arg string) bool {
			return arg != "" && !strings.ContainsAny(arg[:1], "-0123456789") && !strings.Contains(arg, "=")
		})
		if own > 0 {
			name = agentName(args[own-1])
		}
	}
	if agents[name] == nil {
		return args, nil
	}
	changed, err := agents[name](args[own:], environ, scratch)
	return slices.Concat(args[:own], changed), err
}

// claudeBackends send Claude Code to a cloud's own endpoint, whatever its base URL.
var claudeBackends = []string{"CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_VERTEX", "CLAUDE_CODE_USE_FOUNDRY"}

// claudeArgs passes --settings, which alone outranks the env block of the user's settings.json.
// Claude Code takes one such flag, so the user's own goes into it.
func claudeArgs(args, environ []string, scratch string) ([]string, error) {
	settings := map[string]any{}
	if i := slices.IndexFunc(args, func(arg string) bool { return arg == "--settings" || strings.HasPrefix(arg, "--settings=") }); i >= 0 {
		_, given, joined := strings.Cut(args[i], "=")
		if args = slices.Delete(slices.Clone(args), i, i+1); !joined && i < len(args) {
			given = args[i]
			args = slices.Delete(args, i, i+1)
		}
		data, err := []byte(given), error(nil)
		if !strings.HasPrefix(strings.TrimSpace(given), "{") {
			data, err = os.ReadFile(given)
		}
		if err == nil {
			err = json.Unmarshal([]byte(strings.TrimPrefix(string(data), "\uFEFF")), &settings)
		}
		if err != nil || settings == nil {
			return nil, fmt.Errorf("claude's --settings is not a JSON object, or a file with one: %w", err)
		}
	}
	// A bearer token outranks a subscription login, and needs no consent as a new API key does.
	env := map[string]any{"ANTHROPIC_BASE_URL": lookup(environ, "ANTHROPIC_BASE_URL"), "ANTHROPIC_AUTH_TOKEN": lookup(environ, "ANTHROPIC_API_KEY"), "ANTHROPIC_API_KEY": ""}
	for _, name := range claudeBackends {
		env[name] = ""
	}
	if own, ok := settings["env"].(map[string]any); ok {
		maps.Copy(own, env)
		env = own
	}
	settings["env"] = env
	data, err := json.Marshal(settings)
	if err != nil {
		return nil, err
	}
	path := filepath.Join(scratch, "claude-settings.json") // other users can read a command line
	return append([]string{"--settings", path}, args...), os.WriteFile(path, data, 0o600)
}

// codexArgs defines a provider, since Codex ignores OPENAI_BASE_URL.
func codexArgs(args, environ []string, _ string) ([]string, error) {
	var flags []string
	for _, setting := range []string{
		`model_provider="stipend"`, `model_providers.stipend.name="Stipend"`, `model_providers.stipend.env_key="OPENAI_API_KEY"`,
		"model_providers.stipend.base_url=" + strconv.Quote(lookup(environ, "OPENAI_BASE_URL")),
		"model_providers.stipend.stream_max_retries=0", // or it sends a refused request six times
		`web_search="disabled"`, // it sets no limit on searches, so they have no bound
	} {
		flags = append(flags, "-c", setting)
	}
	return append(flags, args...), nil
}
