package packaging

import (
	"context"
	"net/http/httptest"
	"strconv"
	"strings"

	"github.com/stipend-run/stipend/internal/testbed"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/money"
	"github.com/stipend-run/stipend/proofs/internal/harness"
)

// Libraries installs the wheel and the tarball where nothing else is, and runs their examples and tests.
var Libraries = harness.Proof{
	Name: "libraries", Group: "interop", About: "the wheel, the npm tarball and the Go package, with their examples",
	Install: []harness.Install{afresh(`rm -rf venv node_modules package-lock.json
		make -C "$REPO" dist PLATFORMS= DIST="$PWD/dist"
		python3 -m venv venv
		venv/bin/pip install --quiet dist/*.whl
		echo '{"type": "module"}' >package.json
		npm install --no-audit --no-fund ./dist/*.tgz typescript@5.9.3 @types/node@20
		cp "$REPO"/proto/clients/python/{example.py,tests/*.py} "$REPO"/proto/clients/typescript/{example.ts,test/*.ts} .
		npx tsc --strict --target es2022 --module nodenext example.ts client.test.ts timing.ts
		go build -C "$REPO" -o "$PWD/example" ./docs/examples/go`)},
	Run: libraries,
}

func libraries(ctx context.Context, r *harness.Report) error {
	shipped, _, err := asShipped(ctx, r)
	if err != nil {
		return err
	}
	for _, example := range []string{"./example", "python example.py", "node example.js"} {
		output, err := shell(ctx, r.Installed(), "timeout 120 "+example, clientOf(shipped)...)
		const last = "refused: needed 0.01 with 0.004 left"
		ok := err == nil && strings.Contains(output, " cost 0.") && strings.Contains(output, " of 0.05\n"+last)
		r.Check(example+" runs a prompt, and is refused a third hold", ok, "%s", detail(err, strconv.Quote(output[max(0, len(output)-64):])))
	}
	internal, err := shell(ctx, r.Installed(), `grep -rlE 'ControllerService|PlannerService|LaneService|JudgeService' venv/lib/*/site-packages/stipend/ node_modules/@stipend-run/ || test $? = 1`)
	r.Check("neither package has an internal service", err == nil && internal == "", "%s", detail(err, internal))

	for _, suite := range []struct {
		command   string
		lossyRuns int
	}{{"python test_client.py", 2}, {"node client.test.js", 1}} {
		if err := test(ctx, r, suite.command, suite.lossyRuns); err != nil {
			return err
		}
	}
	return nil
}

// test runs a package's tests on a server of their own. They start some runs through relays that lose replies.
func test(ctx context.Context, r *harness.Report, command string, lossyRuns int) error {
	p, mock, err := r.Mocked(ctx, testbed.Echo, nil)
	if err != nil {
		return err
	}
	first, second, closed := testbed.Lossy(p.URL), testbed.Lossy(p.URL), httptest.NewServer(nil)
	defer first.Close()
	defer second.Close()
	closed.Close()
	_, err = shell(ctx, r.Installed(), "timeout 120 "+command, clientOf(p, "LOSSY_URLS="+first.URL+" "+second.URL, "CLOSED_URL="+closed.URL)...)
	r.Check(command, err == nil, "%s", detail(err, "passed"))

	listed, err := p.Runs.ListRuns(ctx, &pb.ListRunsRequest{Principal: "lossy"})
	var spent money.Amount
	for _, run := range listed.GetRuns() {
		spent += testbed.Used(run)
	}
	r.Check(command+" pays once for a run whose reply is lost", len(listed.GetRuns()) == lossyRuns && spent == mock.Owed(),
		"%d runs, spent %v, billed %v", len(listed.GetRuns()), spent, mock.Owed())
	return err
}
