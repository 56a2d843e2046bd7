package executor

import (
	"context"

	"connectrpc.com/connect/v2"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
)

var errPending = connect.NewError(connect.CodeUnimplemented, "this method is not implemented yet")

func (runService) ResolveApproval(context.Context, *pb.ResolveApprovalRequest) (*pb.ResolveApprovalResponse, error) {
	return nil, errPending
}

func (runService) TopUpRun(context.Context, *pb.TopUpRunRequest) (*pb.TopUpRunResponse, error) {
	return nil, errPending
}

func (runService) ForkRun(context.Context, *pb.ForkRunRequest) (*pb.ForkRunResponse, error) {
	return nil, errPending
}

func (runService) SendAction(context.Context, *pb.SendActionRequest) (*pb.SendActionResponse, error) {
	return nil, errPending
}
