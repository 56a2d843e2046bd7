package server

import (
	"context"

	"connectrpc.com/connect/v2"
	"google.golang.org/protobuf/proto"

	"github.com/stipend-run/stipend/pkg/auth"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/gen/stipend/v1/stipendv1connect"
	"github.com/stipend-run/stipend/pkg/journal"
)

// exportBytes is how much of the journal makes one message.
const exportBytes = 128 << 10

// journalService serves copies of the journal. It needs no lane, so any process can.
type journalService struct{ journal *journal.Journal }

func (s journalService) Export(ctx context.Context, _ *pb.ExportRequest, stream stipendv1connect.JournalServiceExportServerStream) error {
	if caller, err := auth.Require(ctx, pb.Right_RIGHT_ADMIN); err != nil || caller.Scope != "" {
		return connect.NewError(connect.CodePermissionDenied, "the journal spans every tenant, so it needs the admin key")
	}
	batch, size := new(pb.ExportResponse), 0
	err := s.journal.Export(ctx, func(record *pb.Record) error {
		batch.Records, size = append(batch.Records, record), size+proto.Size(record)
		if size < exportBytes && record.GetEnd() == nil {
			return nil
		}
		full := batch
		batch, size = new(pb.ExportResponse), 0
		return stream.Send(full)
	})
	if err != nil && ctx.Err() == nil { // the admin key may know why
		return connect.NewError(connect.CodeAborted, err.Error())
	}
	return err
}
