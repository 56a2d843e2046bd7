package harness

import (
	"context"
	"path/filepath"

	"github.com/stipend-run/stipend/internal/testbed"
)

// Mocked starts the binary before a mock provider, with the testbed's configuration but for some files. Both last until the proof is over.
func (r *Report) Mocked(ctx context.Context, script testbed.Script, replaced testbed.Files, environ ...string) (*testbed.Process, *testbed.Mock, error) {
	home, err := r.TempDir()
	if err != nil {
		return nil, nil, err
	}
	mock := testbed.NewMock(script)
	r.Cleanup(mock.Close)
	if err := mock.Config(filepath.Join(home, "config"), replaced); err != nil {
		return nil, nil, err
	}
	process, err := r.Up(ctx, home, environ...)
	return process, mock, err
}

// Up starts the binary on home/config and home/data, until the proof is over.
func (r *Report) Up(ctx context.Context, home string, environ ...string) (*testbed.Process, error) {
	process, err := testbed.Up(ctx, r.Arguments.Binary, home, environ)
	if err == nil {
		r.Cleanup(func() { process.Stop() })
	}
	return process, err
}
