package controller

import (
	"context"

	"connectrpc.com/connect/v2"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
)

var errPending = connect.NewError(connect.CodeUnimplemented, "this method is not implemented yet")

func (internalService) Bound(context.Context, *pb.BoundRequest) (*pb.BoundResponse, error) {
	return nil, errPending
}

func (internalService) HoldTool(context.Context, *pb.HoldToolRequest) (*pb.HoldToolResponse, error) {
	return nil, errPending
}

func (internalService) SettleTool(context.Context, *pb.SettleToolRequest) (*pb.SettleToolResponse, error) {
	return nil, errPending
}

func (internalService) RaiseCeiling(context.Context, *pb.RaiseCeilingRequest) (*pb.RaiseCeilingResponse, error) {
	return nil, errPending
}
