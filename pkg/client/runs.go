package client

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"iter"

	"google.golang.org/protobuf/proto"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/graph"
)

// Run starts a run, and returns it once it has ended or waits for a person. With a [*BudgetError] or
// a [*RunError] it returns the run too. If the context ends first, the run goes on, under its ceiling.
//
// A request without a job key gets a random one, so a retry never starts a second run.
func (c *Client) Run(ctx context.Context, request *pb.StartRunRequest) (*pb.Run, error) {
	run, err := c.start(ctx, request, true)
	return run, cmp.Or(err, outcome(run))
}

// Start is [Client.Run], but returns as soon as the run is durable.
func (c *Client) Start(ctx context.Context, request *pb.StartRunRequest) (*pb.Run, error) {
	return c.start(ctx, request, false)
}

func (c *Client) start(ctx context.Context, request *pb.StartRunRequest, wait bool) (*pb.Run, error) {
	if request.GetDryRun() {
		return nil, errors.New("a dry run makes a quote and no run: call Runs.StartRun for it")
	}
	own := &pb.StartRunRequest{JobKey: rand.Text()}
	proto.Merge(own, request)
	own.Wait = wait
	response, err := retry(ctx, c, lasting, c.Runs.StartRun, own)
	return response.GetRun(), err
}

// Wait is [Client.Run] for a run that has been started.
func (c *Client) Wait(ctx context.Context, runID string) (*pb.Run, error) {
	response, err := retry(ctx, c, lasting, c.Runs.GetRun, &pb.GetRunRequest{RunId: runID, Wait: true})
	return response.GetRun(), cmp.Or(err, outcome(response.GetRun()))
}

// Events yields a run's events from its first until it ends, each once, however often the connection breaks. An error is the last item.
func (c *Client) Events(ctx context.Context, runID string) iter.Seq2[*pb.Event, error] {
	return func(yield func(*pb.Event, error) bool) {
		yielded := 0
		watch := func(ctx context.Context, request *pb.WatchRunRequest) (struct{}, error) {
			stream, err := c.Runs.WatchRun(ctx, request)
			if err != nil {
				return struct{}{}, err
			}
			defer stream.Close()
			for received, ended := 0, false; ; {
				response, err := stream.Receive()
				switch {
				case ended:
					return struct{}{}, nil
				case errors.Is(err, io.EOF):
					return struct{}{}, io.ErrUnexpectedEOF
				case err != nil:
					return struct{}{}, err
				}
				ended = graph.Terminal(response.GetRun().GetState())
				for _, event := range response.GetEvents() {
					if received++; received > yielded {
						if yielded++; !yield(event, nil) {
							return struct{}{}, nil
						}
					}
				}
			}
		}
		if _, err := retry(ctx, c, lasting, watch, &pb.WatchRunRequest{RunId: runID}); err != nil {
			yield(nil, err)
		}
	}
}
