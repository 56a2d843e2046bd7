package client

import (
	"context"
	"iter"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// Pages calls a List method for one page after another, until the last or an error. It sets the request's page token as it goes.
//
//	for page, err := range client.Pages(ctx, c.Runs.ListRuns, &pb.ListRunsRequest{}) {
func Pages[Request interface {
	proto.Message
	GetPageToken() string
}, Page interface{ GetNextPageToken() string }](ctx context.Context, list func(context.Context, Request) (Page, error), request Request) iter.Seq2[Page, error] {
	return func(yield func(Page, error) bool) {
		for message := request.ProtoReflect(); ; {
			page, err := list(ctx, request)
			if !yield(page, err) || err != nil || page.GetNextPageToken() == "" {
				return
			}
			message.Set(message.Descriptor().Fields().ByName("page_token"), protoreflect.ValueOfString(page.GetNextPageToken()))
		}
	}
}
