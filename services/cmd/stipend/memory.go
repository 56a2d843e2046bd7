package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/stipend-run/stipend/pkg/client"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/services/cmd/stipend/internal/show"
)

// memoryFlags are what the memory commands share.
type memoryFlags struct {
	scope  pb.MemoryScope
	asJSON bool
}

func memoryCommand() *cobra.Command {
	f := new(memoryFlags)
	cmd := group("memory", "Remember, index, search and forget", f.remember(), f.index(), f.search(), f.list(), f.show(), f.forget(), f.embed())
	cmd.PersistentFlags().BoolVar(&f.asJSON, "json", false, "print JSON")
	return cmd
}

func (f *memoryFlags) scoped(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().StringVar(&f.scope.Principal, "principal", "", "tenant, tenant/project or tenant/project/user (default: your key's)")
	cmd.Flags().StringVar(&f.scope.Agent, "agent", "", "narrow the scope to an agent")
	cmd.Flags().StringVar(&f.scope.Run, "run", "", "narrow the scope to a run")
	return cmd
}

// print writes a response as JSON if that was asked for, and else calls plain.
func (f *memoryFlags) print(response proto.Message, plain func()) error {
	if f.asJSON {
		return show.JSON(os.Stdout, response, true)
	}
	plain()
	return nil
}

func memoryKinds(names ...string) (kinds []pb.MemoryKind, err error) {
	for _, name := range names {
		kind := pb.MemoryKind(pb.MemoryKind_value["MEMORY_KIND_"+strings.ToUpper(strings.TrimSpace(name))])
		if kinds = append(kinds, kind); kind == pb.MemoryKind_MEMORY_KIND_UNSPECIFIED {
			return nil, usageError("%q is not a kind: use working, episode, fact, playbook, policy, audit or document", name)
		}
	}
	return kinds, nil
}

// unembedded is an error if a write left texts without vectors.
func unembedded(e *pb.Embedding) error {
	if e.GetMissing() == 0 {
		return nil
	}
	err := &exitError{exitFailed, fmt.Errorf("%d texts are stored without a vector, and are found by their words alone: %s\n"+
		"Try: the same command again, which buys only what is missing", e.GetMissing(), e.GetReason())}
	if e.GetRefused() {
		err.code = exitStopped
	}
	return err
}

func (f *memoryFlags) remember() *cobra.Command {
	var (
		kind       string
		sources    []string
		ttl        time.Duration
		confidence float64
		cmd        *cobra.Command
	)
	request := &pb.RememberRequest{Scope: &f.scope}
	cmd = &cobra.Command{
		Use: "remember TEXT", Short: "Store a record; - reads it from standard input", Args: cobra.ExactArgs(1),
		Example: `  stipend memory remember --source ticket:4711 "Refunds above $500 need a manager."`,
		RunE: calling(func(ctx context.Context, c *client.Client, args []string) error {
			kinds, err := memoryKinds(kind)
			if request.Text = args[0]; err == nil && args[0] == "-" {
				request.Text, err = readText("-")
			}
			if err != nil {
				return err
			}
			request.Kind = kinds[0]
			for _, uri := range sources {
				request.Sources = append(request.Sources, &pb.MemorySource{Uri: uri})
			}
			if ttl > 0 {
				request.ValidUntil = timestamppb.New(time.Now().Add(ttl))
			}
			if cmd.Flags().Changed("confidence") {
				request.Confidence = &confidence
			}
			kept, err := c.Memory.Remember(ctx, request)
			if err != nil {
				return err
			}
			return errors.Join(f.print(kept, func() { fmt.Println(kept.GetRecord().GetId()) }), unembedded(kept.GetEmbedding()))
		}),
	}
	cmd.Flags().StringVar(&kind, "kind", "fact", "working, episode, fact, playbook or policy")
	cmd.Flags().StringArrayVar(&sources, "source", []string{"cli"}, "where it is from, such as a URL; may be repeated")
	cmd.Flags().StringVar(&request.Supersedes, "supersedes", "", "the id of the record that it replaces")
	lengthFlag(cmd.Flags(), &ttl, "ttl", "the `time` for which it is valid, such as 30d (default: for ever)")
	cmd.Flags().Float64Var(&confidence, "confidence", 0, "from 0 to 1")
	return f.scoped(cmd)
}

func (f *memoryFlags) search() *cobra.Command {
	var kinds []string
	request := &pb.SearchMemoryRequest{Scope: &f.scope}
	cmd := &cobra.Command{
		Use: "search QUERY...", Short: "Search what a scope sees", Args: cobra.MinimumNArgs(1),
		RunE: calling(func(ctx context.Context, c *client.Client, args []string) (err error) {
			if request.Kinds, err = memoryKinds(kinds...); err != nil {
				return err
			}
			request.Query = strings.Join(args, " ")
			found, err := c.Memory.SearchMemory(ctx, request)
			if err != nil {
				return err
			} else if found.GetEmbedding().GetMissing() > 0 {
				fmt.Fprintln(os.Stderr, "Searched by words alone:", show.Line(found.GetEmbedding().GetReason()))
			}
			return f.print(found, func() {
				for _, hit := range found.GetHits() {
					show.Record(os.Stdout, hit.GetRecord())
				}
				if len(found.GetHits()) == 0 {
					fmt.Fprintln(os.Stderr, "Nothing was found.")
				}
			})
		}),
	}
	cmd.Flags().StringSliceVar(&kinds, "kind", nil, "only these kinds (default: all but policy and audit)")
	cmd.Flags().Int32Var(&request.Limit, "limit", 5, "the most hits, up to 100")
	return f.scoped(cmd)
}

func (f *memoryFlags) list() *cobra.Command {
	var kinds []string
	request := &pb.ListMemoryRequest{Scope: &f.scope}
	cmd := &cobra.Command{
		Use: "list", Short: "List the records that a scope sees, newest first", Args: cobra.NoArgs,
		RunE: calling(func(ctx context.Context, c *client.Client, _ []string) (err error) {
			if request.Kinds, err = memoryKinds(kinds...); err != nil {
				return err
			}
			listed, err := c.Memory.ListMemory(ctx, request)
			if err != nil {
				return err
			}
			return f.print(listed, func() {
				if show.Records(os.Stdout, listed.GetRecords()); listed.GetNextPageToken() != "" {
					fmt.Fprintln(os.Stderr, "There are more: add --page", listed.GetNextPageToken())
				}
			})
		}),
	}
	cmd.Flags().StringSliceVar(&kinds, "kind", nil, "only these kinds (default: all but policy and audit)")
	cmd.Flags().BoolVar(&request.Below, "below", false, "list what is in the scope and in narrower ones")
	cmd.Flags().BoolVar(&request.History, "history", false, "list superseded, expired and scheduled records too")
	cmd.Flags().Int32Var(&request.PageSize, "limit", 50, "the most records, up to 1000")
	cmd.Flags().StringVar(&request.PageToken, "page", "", "go on from an earlier listing")
	return f.scoped(cmd)
}

func (f *memoryFlags) show() *cobra.Command {
	return &cobra.Command{
		Use: "show ID", Short: "Show a record, a chunk or a document, with its history", Args: cobra.ExactArgs(1),
		RunE: calling(func(ctx context.Context, c *client.Client, args []string) error {
			got, err := c.Memory.GetMemory(ctx, &pb.GetMemoryRequest{Id: args[0]})
			if err != nil {
				return err
			}
			return f.print(got, func() {
				for _, record := range got.GetRecords() {
					show.Record(os.Stdout, record)
				}
				show.Records(os.Stdout, got.GetHistory())
			})
		}),
	}
}

func (f *memoryFlags) forget() *cobra.Command {
	var uri string
	var everything bool
	cmd := &cobra.Command{
		Use: "forget (ID | --uri URI | --everything --principal P)", Short: "Erase a record, a document or a scope, with every version", Args: cobra.MaximumNArgs(1),
		RunE: calling(func(ctx context.Context, c *client.Client, args []string) error {
			request := &pb.ForgetRequest{Scope: &f.scope, Target: &pb.ForgetRequest_Id{Id: strings.Join(args, "")}}
			switch {
			case (len(args) > 0) == (uri != "" || everything):
				return usageError("give one of an id, --uri and --everything")
			case everything:
				request.Target = &pb.ForgetRequest_Everything{Everything: true}
			case uri != "":
				request.Target = &pb.ForgetRequest_Uri{Uri: uri}
			}
			done, err := c.Memory.Forget(ctx, request)
			if err != nil {
				return err
			} else if done.GetForgotten() == 0 && !f.asJSON {
				return errors.New("nothing matched, so nothing was erased\nTry: `stipend memory list --below`")
			}
			return f.print(done, func() { fmt.Println("Versions erased:", done.GetForgotten()) })
		}),
	}
	cmd.Flags().StringVar(&uri, "uri", "", "a document of the scope")
	cmd.Flags().BoolVar(&everything, "everything", false, "all that is in the scope and in narrower ones")
	cmd.MarkFlagsMutuallyExclusive("uri", "everything")
	return f.scoped(cmd)
}

func (f *memoryFlags) embed() *cobra.Command {
	request := new(pb.EmbedMemoryRequest)
	cmd := &cobra.Command{
		Use: "embed", Short: "Buy the vectors that records lack, as after a change of embedder", Args: cobra.NoArgs,
		RunE: calling(func(ctx context.Context, c *client.Client, _ []string) error {
			done, err := c.Memory.EmbedMemory(ctx, request)
			if err != nil {
				return err
			}
			return errors.Join(f.print(done, func() { fmt.Printf("Embedded %d texts for %s.\n", done.GetEmbedded(), done.GetEmbedding().GetCost()) }), unembedded(done.GetEmbedding()))
		}),
	}
	cmd.Flags().StringVar(&request.Principal, "principal", "", "the records at or below this principal, which pays (default: your key's)")
	cmd.Flags().StringVar(&request.Budget, "budget", "", "the ceiling (default: default_budget)")
	return cmd
}
