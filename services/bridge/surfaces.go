package bridge

import (
	"context"

	"google.golang.org/protobuf/types/known/structpb"

	"github.com/stipend-run/stipend/pkg/a2ui"
	"github.com/stipend-run/stipend/pkg/auth"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/rpc"
)

type surfaceService struct{}

func (surfaceService) GetCatalog(ctx context.Context, _ *pb.GetCatalogRequest) (*pb.GetCatalogResponse, error) {
	if _, err := auth.Require(ctx, pb.Right_RIGHT_READ); err != nil {
		return nil, err
	}
	catalog, err := structpb.NewStruct(a2ui.Catalog())
	return &pb.GetCatalogResponse{CatalogId: a2ui.CatalogID, Catalog: catalog, Actions: a2ui.Actions, Instructions: a2ui.Instructions()}, err
}

func (surfaceService) ValidateSurface(ctx context.Context, req *pb.ValidateSurfaceRequest) (*pb.ValidateSurfaceResponse, error) {
	if _, err := auth.Require(ctx, pb.Right_RIGHT_READ); err != nil {
		return nil, err
	}
	surface, err := a2ui.Parse(req.GetSurfaceId(), req.GetText(), req.GetActions()...)
	if err != nil {
		return nil, rpc.Invalid("%v", err)
	}
	return &pb.ValidateSurfaceResponse{Surface: surface.Proto()}, nil
}
