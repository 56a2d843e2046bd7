package main

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	natsserver "github.com/nats-io/nats-server/v2/server"

	"github.com/stipend-run/stipend/internal/testbed"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
)

func TestJournalCommands(t *testing.T) {
	s := newShell(t)
	s.do("journal verify", exitFailed, "there is no journal in")
	p := s.serve(testbed.Echo, nil)
	started, err := p.Runs.StartRun(s.ctx, &pb.StartRunRequest{Principal: "acme", Graph: testbed.Fan("needle", 2, 0), Wait: true})
	s.must(err)
	spent := s.mock.Owed().String()
	s.do("journal verify", 0, "verifies", "acme", spent)
	s.do("journal backup a.backup", 0, spent)
	s.do("journal backup a.backup", exitUsage, "exists already")
	s.do("journal backup b.backup --data data", exitFailed, "leaving --data out")
	s.do("journal rebuild --data data", exitFailed, "another stipend is using")
	created, err := p.Keys.CreateKey(s.ctx, &pb.CreateKeyRequest{Principal: "acme", Rights: []pb.Right{pb.Right_RIGHT_ADMIN}})
	s.must(err)
	s.environ = []string{"STIPEND_KEY=" + created.GetSecret()}
	s.do("journal backup b.backup", exitFailed, "needs the admin key")
	s.environ = nil
	p.Stop()

	backup := s.do("journal backup - --data data", 0, spent)
	s.write(testbed.Files{"piped.backup": backup, "cut.backup": backup[:len(backup)-4], "empty.backup": "", "text.backup": "not a backup at all"})
	s.do("journal verify piped.backup --json", 0, `"spent": "`+spent+`"`)
	for _, name := range []string{"cut", "empty", "text"} {
		s.do("journal verify "+name+".backup", exitFailed, name+".backup: it is not a whole copy")
	}
	s.do("journal restore a.backup --data data", exitUsage, "there is a journal already")
	s.do("journal rebuild --data data", 0, spent)

	// A byte changes on disk.
	block := filepath.Join(s.home, "data/journal/jetstream/$G/streams/JOURNAL/msgs/1.blk")
	stored, err := os.ReadFile(block)
	s.must(err)
	s.must(os.WriteFile(block, bytes.Replace(stored, []byte("re: needle"), []byte("re: noodle"), 1), 0o600))
	s.do("journal verify --data data", exitFailed, "hash chain is broken")
	s.do("journal rebuild --data data", exitFailed, "hash chain is broken")

	s.must(os.RemoveAll(filepath.Join(s.home, "data")))
	s.do("journal restore cut.backup --data data", exitFailed, "not a whole copy")
	if _, err := testbed.Up(s.ctx, binary, s.home, nil); err == nil || !strings.Contains(err.Error(), "has not finished") {
		t.Fatalf("a server on part of a restore: %v", err)
	}
	s.do("journal restore a.backup --data data", 0, spent)
	got, err := s.up().Runs.GetRun(s.ctx, &pb.GetRunRequest{RunId: started.GetRun().GetId()})
	s.must(err)
	s.equal("the restored run", got.GetRun().String(), started.GetRun().String())
}

func TestABackupMovesBetweenAFolderAndACluster(t *testing.T) {
	s := newShell(t)
	p := s.serve(testbed.Echo, nil)
	s.do("run --principal acme hello", 0)
	spent := s.mock.Owed().String()
	s.do("journal backup folder.backup", 0, spent)
	p.Stop()

	broker, err := natsserver.NewServer(&natsserver.Options{Host: "127.0.0.1", Port: -1, NoSigs: true, JetStream: true, SyncAlways: true, StoreDir: t.TempDir()})
	s.must(err)
	broker.Start()
	defer broker.WaitForShutdown()
	defer broker.Shutdown()
	s.equal("NATS is ready", broker.ReadyForConnections(time.Minute), true)
	nats := " --nats " + broker.ClientURL() + " --nats-monitor synced"
	s.do("journal verify"+nats, exitFailed, "there is no journal")
	s.do("journal restore folder.backup"+nats, 0, spent)
	s.do("journal restore folder.backup"+nats, exitUsage, "there is a journal already")
	s.do("journal backup cluster.backup"+nats, 0, spent)
	s.do("journal restore cluster.backup --data again", 0, spent)
}
