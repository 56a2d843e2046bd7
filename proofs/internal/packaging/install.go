package packaging

import (
	"context"
	"debug/elf"
	"fmt"
	"strings"

	"google.golang.org/protobuf/encoding/protojson"

	"github.com/stipend-run/stipend/internal/testbed"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/proofs/internal/harness"
)

const fromArchive = `rm -rf archive && mkdir archive
	make -C "$REPO" dist PLATFORMS="$(go env GOOS)/$(go env GOARCH)" DIST="$PWD/dist"
	(cd dist && shasum -a 256 --check SHA256SUMS)
	tar -xzf dist/*.tar.gz -C archive --strip-components 1`

// fromGit installs the last commit. Git is told to find the module's URL in this clone, and the
// module cache is a scratch one, filled from the real one, which so never holds an unpublished version.
const fromGit = `rm -rf gobin modules
	clone=$(git -C "$REPO" rev-parse --path-format=absolute --git-common-dir)
	export GIT_CONFIG_COUNT=1 GIT_CONFIG_KEY_0="url.file://$clone.insteadOf" GIT_CONFIG_VALUE_0=https://github.com/stipend-run/stipend
	export GOPROXY="file://$(go env GOMODCACHE)/cache/download,$(go env GOPROXY)" GOPRIVATE=github.com/stipend-run GOSUMDB=off
	GOMODCACHE=$PWD/modules GOBIN=$PWD/gobin go install -modcacherw -trimpath \
		"github.com/stipend-run/stipend/services/cmd/stipend@$(git -C "$REPO" rev-parse HEAD)"
	rm -rf modules`

// Install has the binary, as users get it, run a prompt in an empty folder with an empty home and no server.
var Install = harness.Proof{
	Name: "install", Group: "interop", About: "the binary from the dist archive, and from go install",
	Install: []harness.Install{afresh(fromArchive), afresh(fromGit)},
	Run:     install,
}

func install(ctx context.Context, r *harness.Report) error {
	for _, source := range []string{"archive", "gobin"} {
		home, err := r.TempDir()
		if err != nil {
			return err
		}
		binary := r.Installed(source, "stipend")
		environ := []string{"HOME=" + home, "STIPEND=" + binary, "TASK=" + r.Arguments.Task, "BUDGET=" + r.Arguments.Budget}
		version, err := shell(ctx, home, `"$STIPEND" version`, environ...)
		r.Check(source+": it knows its version", err == nil && !strings.Contains(version, "devel"), "%s", detail(err, strings.TrimSpace(version)))

		output, err := shell(ctx, home, `mkdir elsewhere && cd elsewhere && "$STIPEND" run --json --budget "$BUDGET" "$TASK" 2>/dev/null`, environ...)
		run := new(pb.Run)
		if err == nil {
			err = protojson.Unmarshal([]byte(output), run)
		}
		if err == nil {
			err = testbed.Audit(run)
		}
		ok := err == nil && run.GetState() == pb.RunState_RUN_STATE_COMPLETED && run.GetAnswer() != "" && testbed.Used(run) > 0
		r.Check(source+": it answers under a ceiling", ok, "%s", detail(err, fmt.Sprintf("spent %v of %s", testbed.Used(run), run.GetLedger().GetBudget())))
	}
	file, err := elf.Open(r.Installed("archive", "stipend"))
	if err != nil {
		return err
	}
	defer file.Close()
	linked, err := file.ImportedLibraries()
	r.Check("archive: it is static", len(linked) == 0, "shared libraries: %v", linked)
	return err
}
