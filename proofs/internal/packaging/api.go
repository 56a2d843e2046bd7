package packaging

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/stipend-run/stipend/proofs/internal/harness"
)

// API runs the shell blocks of docs/api.md in one shell. Each must print the text block that follows it.
var API = harness.Proof{
	Name: "api", Group: "interop", About: "the curl and grpcurl commands of docs/api.md, as they stand",
	Install: []harness.Install{harness.Conda("grpcurl=1.9.3", "jq")},
	Run:     api,
}

var block = regexp.MustCompile("(?s)```sh\n(.*?)```\n(?:\n```text\n(.*?)```)?")

const separator = "-- next block --"

func api(ctx context.Context, r *harness.Report) error {
	page, err := os.ReadFile(filepath.Join(repository, "docs", "api.md"))
	if err != nil {
		return err
	}
	p, home, err := asShipped(ctx, r)
	if err != nil {
		return err
	}
	blocks, script := block.FindAllStringSubmatch(string(page), -1), "exec 2>stderr; trap 'cat stderr' ERR\n"
	for _, b := range blocks {
		script += b[1] + "echo '" + separator + "'\n"
	}
	// The page's first key is made with no key at hand, as by the user who started the server.
	output, err := shell(ctx, home, script, "HOME="+home, "STIPEND_URL="+p.URL, "PATH="+filepath.Dir(r.Arguments.Binary)+":"+os.Getenv("PATH"))
	if err != nil {
		return err
	}
	printed := strings.Split(output, separator+"\n")
	for i, b := range blocks {
		first, _, _ := strings.Cut(b[1], "\n")
		r.Check(fmt.Sprintf("block %d: %.60s", i+1, first), printed[i] == b[2], "printed %q", printed[i])
	}
	r.Check("the page has curl and grpcurl", strings.Contains(script, "\ncurl ") && strings.Contains(script, "\ngrpcurl "), "%d blocks", len(blocks))
	return nil
}
