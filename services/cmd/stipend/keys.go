package main

import (
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/stipend-run/stipend/pkg/auth"
	"github.com/stipend-run/stipend/pkg/client"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/services/cmd/stipend/internal/show"
)

func keysCommand() *cobra.Command {
	var asJSON bool
	cmd := group("keys", "Create, list and revoke keys", createKeyCommand(&asJSON), &cobra.Command{
		Use: "list [PRINCIPAL]", Short: "List the keys at or below a principal", Args: cobra.MaximumNArgs(1),
		RunE: calling(func(ctx context.Context, c *client.Client, args []string) error {
			listed, err := c.Keys.ListKeys(ctx, &pb.ListKeysRequest{Principal: strings.Join(args, "")})
			if err != nil {
				return err
			}
			return printKeys(listed, asJSON)
		}),
	}, &cobra.Command{
		Use: "revoke ID", Short: "Revoke a key at once", Args: cobra.ExactArgs(1),
		RunE: calling(func(ctx context.Context, c *client.Client, args []string) error {
			revoked, err := c.Keys.RevokeKey(ctx, &pb.RevokeKeyRequest{KeyId: args[0]})
			if err != nil {
				return err
			}
			return printKeys(&pb.ListKeysResponse{Keys: []*pb.Key{revoked.GetKey()}}, asJSON)
		}),
	})
	cmd.PersistentFlags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func createKeyCommand(asJSON *bool) *cobra.Command {
	var rights []string
	var ttl time.Duration
	request := new(pb.CreateKeyRequest)
	cmd := &cobra.Command{
		Use: "create", Short: "Create a key, and print its secret this once", Args: cobra.NoArgs,
		Example: "  export STIPEND_KEY=$(stipend keys create --principal acme/research --ttl 30d)",
		RunE: calling(func(ctx context.Context, c *client.Client, _ []string) error {
			for _, name := range rights {
				right := pb.Right(pb.Right_value["RIGHT_"+strings.ToUpper(strings.TrimSpace(name))])
				if right == pb.Right_RIGHT_UNSPECIFIED {
					return usageError("%q is not a right: use run, read, approve or admin", name)
				}
				request.Rights = append(request.Rights, right)
			}
			if ttl != 0 {
				request.Ttl = durationpb.New(ttl)
			}
			created, err := c.Keys.CreateKey(ctx, request)
			if err != nil {
				return err
			} else if *asJSON {
				return show.JSON(os.Stdout, created, true)
			}
			fmt.Fprintf(os.Stderr, "Created %s for %s. Its secret is not shown again:\n", created.GetKey().GetId(), created.GetKey().GetPrincipal())
			fmt.Println(created.GetSecret())
			return nil
		}),
	}
	cmd.Flags().StringVar(&request.Principal, "principal", "", "tenant, tenant/project or tenant/project/user (default: your key's)")
	cmd.Flags().StringSliceVar(&rights, "rights", []string{"run", "read"}, "run, read, approve, admin")
	cmd.Flags().StringVar(&request.Name, "name", "", "what the key is for")
	lengthFlag(cmd.Flags(), &ttl, "ttl", "the `time` for which it lasts, such as 30d (default: for ever)")
	return cmd
}

func printKeys(listed *pb.ListKeysResponse, asJSON bool) error {
	if asJSON {
		return show.JSON(os.Stdout, listed, true)
	}
	rows := [][]string{{"ID", "PRINCIPAL", "RIGHTS", "NAME", "CREATED", "EXPIRES", "REVOKED"}}
	for _, key := range listed.GetKeys() {
		var rights []string
		for _, right := range key.GetRights() {
			rights = append(rights, auth.RightName(right))
		}
		rows = append(rows, []string{
			key.GetId(), key.GetPrincipal(), strings.Join(rights, ","), key.GetName(), show.Time(key.GetCreated()), show.Time(key.GetExpires()), show.Time(key.GetRevoked()),
		})
	}
	show.Table(os.Stdout, rows)
	return nil
}
