package journal

import (
	"bufio"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"google.golang.org/protobuf/encoding/protodelim"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
)

// maxRecordBytes is above the state of any lane that fits a process.
const maxRecordBytes = 1 << 30

// WriteBackup writes a copy of the journal as a backup file, and verifies it on the way. After an error, the file is no backup.
func WriteBackup(ctx context.Context, w io.Writer, source Source, machines Machines) (*Findings, error) {
	buffered := bufio.NewWriterSize(w, 1<<20)
	zipped, err := gzip.NewWriterLevel(buffered, gzip.BestSpeed)
	if err != nil {
		return nil, err
	}
	var records uint64
	found, err := Verify(ctx, source, machines, func(record *pb.Record) error {
		if isCheckpoint(record) { // a restore makes its own
			return nil
		}
		if end := record.GetEnd(); end != nil {
			end.Records = records
		}
		records++
		_, err := protodelim.MarshalTo(zipped, record)
		return err
	})
	if err != nil {
		return nil, err
	}
	return found, errors.Join(zipped.Close(), buffered.Flush())
}

func isCheckpoint(record *pb.Record) bool {
	return strings.HasPrefix(record.GetObject().GetName(), checkpointPrefix)
}

// ReadBackup is a [Source] of a backup file. It reads to the end, where the file's checksum is.
func ReadBackup(r io.Reader) Source {
	return func(ctx context.Context, sink Sink) error {
		zipped, err := gzip.NewReader(bufio.NewReaderSize(r, 1<<20))
		if err != nil {
			return fmt.Errorf("%w: `stipend journal backup` writes gzip (%w)", ErrIncomplete, err)
		}
		for records := bufio.NewReaderSize(zipped, 1<<16); ctx.Err() == nil; {
			record := new(pb.Record)
			if err := (protodelim.UnmarshalOptions{MaxSize: maxRecordBytes}).UnmarshalFrom(records, record); errors.Is(err, io.EOF) {
				return nil
			} else if err != nil {
				return fmt.Errorf("%w: %w", ErrIncomplete, err)
			}
			if err := sink(record); err != nil {
				return err
			}
		}
		return ctx.Err()
	}
}
