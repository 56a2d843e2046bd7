package journal

import (
	"bytes"
	"compress/gzip"
	"testing"

	"google.golang.org/protobuf/encoding/protodelim"
	"google.golang.org/protobuf/proto"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
)

// FuzzBackup changes what is inside the gzip, whose checksum would turn nearly every input away.
func FuzzBackup(f *testing.F) {
	commit := must(proto.Marshal(&pb.Commit{Format: Format, Events: []*pb.Event{{RunId: "a"}}}))
	var seed bytes.Buffer
	for _, record := range []*pb.Record{
		{Kind: &pb.Record_Head_{Head: &pb.Record_Head{Format: Format, Horizon: &pb.Horizon{Bases: map[string]*pb.Checkpoint{Run.Lane(0): {Object: "base.a"}}}}}},
		{Kind: &pb.Record_Object_{Object: &pb.Record_Object{Name: "base.a", Data: []byte("b")}}},
		{Kind: &pb.Record_Entry_{Entry: &pb.Record_Entry{Sequence: 1, Lane: Run.Lane(0), Data: commit}}},
		{Kind: &pb.Record_End_{End: &pb.Record_End{Records: 3}}},
	} {
		must(protodelim.MarshalTo(&seed, record))
		f.Add(bytes.Clone(seed.Bytes()))
	}
	f.Add(commit)
	f.Fuzz(func(t *testing.T, records []byte) {
		if whole := new(pb.Commit); proto.Unmarshal(records, whole) == nil && envelope(records).GetObject() != whole.GetObject() {
			t.Fatal("the envelope differs from the commit")
		}
		var file, again bytes.Buffer
		zipped := must(gzip.NewWriterLevel(&file, gzip.NoCompression))
		_, _ = must(zipped.Write(records)), zipped.Close()
		found, err := WriteBackup(t.Context(), &again, ReadBackup(&file), lists)
		if err != nil {
			return
		}
		if copied, err := Verify(t.Context(), ReadBackup(&again), lists, nil); err != nil || copied.Events != found.Events {
			t.Fatalf("a backup of a backup does not verify: %v", err)
		}
	})
}
