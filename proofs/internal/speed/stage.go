package speed

import (
	"context"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/stipend-run/stipend/internal/testbed"
	"github.com/stipend-run/stipend/pkg/client"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/proofs/internal/harness"
)

// stage is the built binary, with its default settings but for room to spend, before an instant provider.
type stage struct {
	*client.Client
	// processes are the URLs of all that write to the journal.
	processes []string
	provider  *testbed.Instant
	// key is an ordinary one, not the admin key.
	key string
}

// newProvider returns a stage without its server, and a folder with a configuration for one.
func newProvider(r *harness.Report) (*stage, string, error) {
	s := &stage{provider: testbed.NewInstant()}
	r.Cleanup(s.provider.Close)
	home, err := r.TempDir()
	if err == nil {
		err = s.provider.Configure(filepath.Join(home, "config"))
	}
	return s, home, err
}

func newStage(ctx context.Context, r *harness.Report) (*stage, error) {
	return stageOf(ctx, r, r.Arguments.Binary)
}

func stageOf(ctx context.Context, r *harness.Report, binary string) (*stage, error) {
	s, home, err := newProvider(r)
	if err != nil {
		return nil, err
	}
	return s, s.up(ctx, r, binary, home)
}

// up starts the stage's server on the configuration in a folder.
func (s *stage) up(ctx context.Context, r *harness.Report, binary, home string) error {
	process, err := testbed.Up(ctx, binary, home, nil)
	if err != nil {
		return err
	}
	r.Cleanup(func() { process.Stop() })
	s.Client, s.processes = process.Client, []string{process.URL}
	return s.createKey(ctx)
}

func (s *stage) createKey(ctx context.Context) error {
	created, err := s.Keys.CreateKey(ctx, &pb.CreateKeyRequest{Principal: "bench/project/user"})
	s.key = created.GetSecret()
	return err
}

// caughtUp returns once the projections have.
func (s *stage) caughtUp(ctx context.Context) error {
	if _, err := s.Runs.ListRuns(ctx, &pb.ListRunsRequest{PageSize: 1}); err != nil {
		return err
	}
	_, err := s.Spend.ListCharges(ctx, &pb.ListChargesRequest{PageSize: 1})
	return err
}

// commits counts the journal's commits so far. Each is one fsync.
func (s *stage) commits(ctx context.Context) (total float64, _ error) {
	for _, url := range s.processes {
		text, err := harness.Get(ctx, url+"/metrics", testbed.AdminKey)
		if err != nil {
			return 0, err
		}
		for line := range strings.Lines(text) {
			if strings.HasPrefix(line, "stipend_journal_commit_duration_seconds_count") {
				count, _ := strconv.ParseFloat(strings.TrimSpace(line[strings.LastIndexByte(line, ' '):]), 64)
				total += count
			}
		}
	}
	return total, nil
}
