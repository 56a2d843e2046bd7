package client

import (
	"context"
	"errors"
	"io"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
)

// Export gives sink each record of a copy of the server's journal, until that fails. It needs the admin key.
func (c *Client) Export(ctx context.Context, sink func(*pb.Record) error) error {
	stream, err := c.Journal.Export(ctx, &pb.ExportRequest{})
	if err != nil {
		return err
	}
	defer stream.Close()
	for {
		response, err := stream.Receive()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		for _, record := range response.GetRecords() {
			if err := sink(record); err != nil {
				return err
			}
		}
	}
}
