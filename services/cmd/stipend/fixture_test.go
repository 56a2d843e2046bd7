package main

// testdata/format-N is a journal that the binary wrote when N was its format, as a data folder and as
// a backup. It is never written again: each later version must open it whole. `make fixture` makes the next.

import (
	"archive/zip"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"testing"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protopath"
	"google.golang.org/protobuf/reflect/protorange"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/stipend-run/stipend/internal/testbed"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/graph"
	"github.com/stipend-run/stipend/pkg/journal"
)

// contents are what users could see of a fixture when it was made.
type contents struct {
	Events   int                          `json:"events"`
	Accounts map[string]map[string]string `json:"accounts"`
	// Runs are those that had ended, and Live is one that had not.
	Runs     map[string]string `json:"runs"`
	Live     string            `json:"live"`
	Memories []string          `json:"memories"`
	Keys     int               `json:"keys"`
	Reported string            `json:"reported"`
}

func fixtureDir(format int) string { return filepath.Join("testdata", fmt.Sprint("format-", format)) }

// verified reads the balances of a data folder that no server is using.
func (s *shell) verified() (c contents) {
	s.must(json.Unmarshal([]byte(s.do("journal verify --data data --json", 0)), &c))
	return c
}

// look adds what a server shows.
func (s *shell) look(p *testbed.Process, c *contents) {
	c.Runs, c.Memories = map[string]string{}, nil
	listed, err := p.Runs.ListRuns(s.ctx, &pb.ListRunsRequest{PageSize: 1000})
	s.must(err)
	for _, summary := range listed.GetRuns() {
		got, err := p.Runs.GetRun(s.ctx, &pb.GetRunRequest{RunId: summary.GetId()})
		s.must(err)
		events, err := p.Runs.ListEvents(s.ctx, &pb.ListEventsRequest{RunId: summary.GetId()})
		s.must(err)
		if run := got.GetRun(); graph.Terminal(run.GetState()) {
			c.Runs[run.GetId()] = fmt.Sprintf("%v, spent %s, %d events: %s", run.GetState(), run.GetLedger().GetSpent(), len(events.GetEvents()), run.GetAnswer())
		}
	}
	found, err := p.Memory.SearchMemory(s.ctx, &pb.SearchMemoryRequest{Query: "sky", Scope: &pb.MemoryScope{Principal: "acme"}})
	s.must(err)
	for _, hit := range found.GetHits() {
		c.Memories = append(c.Memories, hit.GetRecord().GetText())
	}
	keys, err := p.Keys.ListKeys(s.ctx, &pb.ListKeysRequest{})
	s.must(err)
	report, err := p.Spend.GetSpend(s.ctx, &pb.GetSpendRequest{})
	s.must(err)
	c.Keys, c.Reported = len(keys.GetKeys()), report.GetTotal().GetSpent()
}

func TestEveryFormatOpensWhole(t *testing.T) {
	t.Parallel()
	for format := 1; format <= journal.Format; format++ {
		dir, _ := filepath.Abs(fixtureDir(format))
		for form, open := range map[string]func(*shell){
			"data folder": func(s *shell) {
				archive, err := zip.OpenReader(filepath.Join(dir, "journal.zip"))
				s.must(err)
				defer archive.Close()
				s.must(os.CopyFS(filepath.Join(s.home, "data", "journal"), archive))
			},
			"backup": func(s *shell) {
				s.run([]string{"journal", "restore", filepath.Join(dir, "journal.backup"), "--data", "data"}, 0)
				s.kindsIn(filepath.Join(dir, "journal.backup"))
			},
		} {
			t.Run(fmt.Sprint(format, " as a ", form), func(t *testing.T) {
				s := newShell(t)
				var want contents
				stored, err := os.ReadFile(filepath.Join(dir, "contents.json"))
				s.must(err)
				s.must(json.Unmarshal(stored, &want))
				open(s)
				got, p := s.verified(), s.serve(testbed.Echo, nil)
				got.Live = want.Live
				s.look(p, &got)
				maps.DeleteFunc(got.Runs, func(id, _ string) bool { return want.Runs[id] == "" }) // they have timed out since
				if !reflect.DeepEqual(got, want) {
					t.Errorf("got  %+v\nwant %+v", got, want)
				}
				// It may have timed out by now, which takes a driver just the same.
				ended, err := p.Runs.CancelRun(s.ctx, &pb.CancelRunRequest{RunId: want.Live, Wait: true})
				s.must(err)
				s.must(testbed.Audit(ended.GetRun()))
				s.equal("the live run has ended", graph.Terminal(ended.GetRun().GetState()), true)
				s.do("journal verify", 0)
			})
		}
	}
}

// kindsIn lists the kinds of event in a backup, and fails on a field that this version does not know.
func (s *shell) kindsIn(backup string) map[protoreflect.Name]bool {
	file, err := os.Open(backup)
	s.must(err)
	defer file.Close()
	kinds := map[protoreflect.Name]bool{}
	s.must(journal.ReadBackup(file)(s.ctx, func(record *pb.Record) error {
		commit := new(pb.Commit)
		s.must(proto.Unmarshal(record.GetEntry().GetData(), commit))
		for _, e := range commit.GetEvents() {
			if kind := e.ProtoReflect().WhichOneof(eventKinds); kind != nil {
				kinds[kind.Name()] = true
			}
		}
		return protorange.Range(commit.ProtoReflect(), func(path protopath.Values) error {
			if path.Index(-1).Step.Kind() == protopath.UnknownAccessStep {
				return fmt.Errorf("a field is no longer known: %v", path.Path)
			}
			return nil
		})
	}))
	return kinds
}

var eventKinds = new(pb.Event).ProtoReflect().Descriptor().Oneofs().ByName("kind")
