package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/stipend-run/stipend/pkg/client"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
)

func consoleCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "console",
		Short: "Print a link that signs a browser in to the console",
		Long:  "Print a link that signs one browser in to the console, with your key. It works once, within 15 minutes.",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			c, _, err := find() // a server that was started on demand would be gone before the link was opened
			if err != nil {
				return err
			}
			link, err := signInLink(cmd.Context(), c)
			if err == nil {
				fmt.Println(link)
			}
			return err
		},
	}
}

func signInLink(ctx context.Context, c *client.Client) (string, error) {
	created, err := c.Console.CreateSignIn(ctx, &pb.CreateSignInRequest{})
	return c.URL + created.GetPath(), err
}
