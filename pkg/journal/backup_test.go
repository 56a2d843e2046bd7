package journal

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"

	"google.golang.org/protobuf/proto"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
)

func lists(string) Machine { return new(list) }

// another is a second journal for a test that has called newJournal.
func another(t *testing.T) *Journal {
	log := slog.New(slog.DiscardHandler)
	embedded := must(Embed(t.TempDir(), log))
	t.Cleanup(embedded.Close)
	return must(Open(t.Context(), embedded.Conn, log))
}

func recordsOf(t *testing.T, j *Journal) (records []*pb.Record) {
	must(Verify(t.Context(), j.Export, lists, func(r *pb.Record) error {
		records = append(records, r)
		return nil
	}))
	return records
}

func replayed(records []*pb.Record) Source {
	return func(_ context.Context, sink Sink) error {
		for _, record := range records {
			if err := sink(proto.CloneOf(record)); err != nil {
				return err
			}
		}
		return nil
	}
}

func TestABackupUnderLoadHasAllThatWasAcknowledged(t *testing.T) {
	j := newJournal(t)
	lane, _ := own(t, j)
	want := []string{strings.Repeat("x", 2<<20)}
	for i := range 300 {
		want = append(want, fmt.Sprint(i))
	}
	var writing sync.WaitGroup
	halfway := make(chan struct{})
	writing.Go(func() {
		for i, item := range want {
			if _ = add(t.Context(), lane, item); i == 20 {
				close(halfway)
			}
		}
	})
	<-halfway
	var file bytes.Buffer
	found := must(WriteBackup(t.Context(), &file, j.Export, lists))
	writing.Wait()

	target := another(t)
	must(target.Restore(t.Context(), ReadBackup(&file), lists))
	_, machine := own(t, target)
	if wantItems(t, machine, want[:found.Events]...); found.Events <= 20 {
		t.Errorf("the backup has %d events", found.Events)
	}
	if _, err := target.Restore(t.Context(), j.Export, lists); !errors.Is(err, ErrNotEmpty) {
		t.Errorf("a second restore gave %v", err)
	}
}

func TestVerifyFindsDamage(t *testing.T) {
	j := newJournal(t)
	lane, _ := own(t, j)
	for _, item := range []string{"item one", strings.Repeat("x", 1<<20), "item three", "item four"} {
		_ = add(t.Context(), lane, item)
	}
	lane.Close(t.Context())
	// Head, checkpoint, marker, claim, one, object, its commit, three, four, end.
	whole := recordsOf(t, j)
	without := func(i int) []*pb.Record {
		records := slices.Delete(slices.Clone(whole), i, i+1)
		if i < len(records) {
			records[len(records)-1] = &pb.Record{Kind: &pb.Record_End_{End: &pb.Record_End{Records: uint64(len(records) - 1)}}}
		}
		return records
	}
	changed := func(i int, change func(*pb.Record)) []*pb.Record {
		records := slices.Clone(whole)
		records[i] = proto.CloneOf(records[i])
		change(records[i])
		return records
	}
	reword := func(r *pb.Record) {
		r.GetEntry().Data = bytes.Replace(r.GetEntry().GetData(), []byte("item"), []byte("ITEM"), 1)
	}
	for want, records := range map[string][]*pb.Record{
		"between commits 4 and 6":             without(7),
		"between commits 3 and 4":             changed(4, reword),
		"commit 6 is not the one":             changed(8, reword),
		"ends before its checkpoint":          without(8),
		"is missing":                          without(5),
		"has been altered":                    changed(5, func(r *pb.Record) { r.GetObject().Data[100]++ }),
		"stops after commit 6":                without(9),
		"has 8 of 9 records":                  slices.Delete(slices.Clone(whole), 1, 2),
		"upgrade":                             changed(0, func(r *pb.Record) { r.GetHead().Format++ }),
		"not a lane's name":                   changed(2, func(r *pb.Record) { r.GetEntry().Lane = "$JS.API.STREAM.DELETE.JOURNAL" }),
		`an object named "erasable.a\r\nPUB"`: changed(1, func(r *pb.Record) { r.GetObject().Name = "erasable.a\r\nPUB" }),
	} {
		if _, err := Verify(t.Context(), replayed(records), lists, nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestPartOfARestoreIsNeverServed(t *testing.T) {
	j := newJournal(t)
	lane, _ := own(t, j)
	_, _ = add(t.Context(), lane, "one"), add(t.Context(), lane, "two")
	whole, target := recordsOf(t, j), another(t)
	if _, err := target.Restore(t.Context(), replayed(whole[:len(whole)-2]), lists); !errors.Is(err, ErrIncomplete) {
		t.Fatalf("got %v", err)
	}
	if _, err := target.Own(t.Context(), Control, new(list)); err == nil || !strings.Contains(err.Error(), "has not finished") {
		t.Fatalf("got %v", err)
	}
	must(target.Restore(t.Context(), replayed(whole), lists))
	_, machine := own(t, target)
	wantItems(t, machine, "one", "two")
}
