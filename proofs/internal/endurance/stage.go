// Package endurance holds the proofs of one process over time and at size. They read its memory from /proc.
package endurance

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"

	"github.com/stipend-run/stipend/internal/testbed"
	"github.com/stipend-run/stipend/proofs/internal/harness"
)

const (
	megabyte = 1e6
	roomy    = "principals: {\"*\": {day: 10000000}}\n"
)

// stage is the built binary on a folder that outlasts it, before a mock provider.
type stage struct {
	*testbed.Process
	report *harness.Report
	mock   *testbed.Mock
	home   string
	http   *http.Client
	// pieces numbers the work, so that no job key is used twice.
	pieces *atomic.Int64
}

// newStage takes budgets.yaml's settings beside caps that nothing reaches.
func newStage(ctx context.Context, r *harness.Report, script testbed.Script, budgets string) (s *stage, err error) {
	s = &stage{report: r, pieces: new(atomic.Int64), mock: testbed.NewMock(script), http: &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 256}}}
	r.Cleanup(s.mock.Close)
	if s.home, err = r.TempDir(); err != nil {
		return nil, err
	}
	if err := s.mock.Config(filepath.Join(s.home, "config"), testbed.Files{"budgets.yaml": roomy + budgets}); err != nil {
		return nil, err
	}
	return s, s.up(ctx)
}

func (s *stage) up(ctx context.Context) (err error) {
	s.Process, err = s.report.Up(ctx, s.home)
	return err
}

// memory is the process's resident megabytes, now and at their highest.
func (s *stage) memory() (now, peak int, err error) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", s.Pid))
	for line := range strings.Lines(string(status)) {
		_, _ = fmt.Sscanf(line, "VmRSS: %d", &now)
		_, _ = fmt.Sscanf(line, "VmHWM: %d", &peak)
	}
	return now * 1024 / megabyte, peak * 1024 / megabyte, err
}

// cpu is the processor time that the process has had, which other programs on the machine do not change.
func (s *stage) cpu() float64 {
	const ticksPerSecond = 100
	var user, system float64
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", s.Pid))
	if fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:])); len(fields) > 12 {
		_, _ = fmt.Sscan(fields[11]+" "+fields[12], &user, &system)
	}
	return (user + system) / ticksPerSecond
}

// chat opens a compatible call. Header is names and values in turn.
func (s *stage) chat(ctx context.Context, stream bool, header ...string) (io.ReadCloser, error) {
	body := fmt.Sprintf(`{"model":%q,"stream":%v,"max_tokens":200,"messages":[{"role":"user","content":"Say a few words on the weather."}]}`, testbed.Cheap, stream)
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, s.URL+"/v1/chat/completions", strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Authorization", "Bearer "+testbed.AdminKey)
	for ; len(header) >= 2; header = header[2:] {
		request.Header.Set(header[0], header[1])
	}
	response, err := s.http.Do(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode != http.StatusOK {
		defer response.Body.Close()
		text, _ := io.ReadAll(response.Body)
		return nil, fmt.Errorf("HTTP %d: %.200s", response.StatusCode, text)
	}
	return response.Body, nil
}

// drain reads a reply to its end.
func drain(body io.ReadCloser, err error) error {
	if err != nil {
		return err
	}
	defer body.Close()
	_, err = io.Copy(io.Discard, body)
	return err
}
