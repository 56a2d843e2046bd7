package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"connectrpc.com/connect/v2"
	"github.com/spf13/cobra"

	"github.com/stipend-run/stipend/pkg/client"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/rpc"
	"github.com/stipend-run/stipend/services/cmd/stipend/internal/show"
)

// documentExtensions are the files that are taken from a folder.
var documentExtensions = []string{".txt", ".md", ".markdown", ".mdx", ".rst", ".html", ".htm", ".xhtml", ".pdf"}

func (f *memoryFlags) index() *cobra.Command {
	var uri, format string
	request := &pb.IndexDocumentRequest{Scope: &f.scope}
	cmd := &cobra.Command{
		Use: "index PATH...", Short: "Index files, or the documents in folders; - is standard input", Args: cobra.MinimumNArgs(1),
		Example: "  stipend memory index docs/ handbook.pdf\n  curl -s $URL | stipend memory index - --uri $URL",
		RunE: calling(func(ctx context.Context, c *client.Client, args []string) error {
			paths, err := documentsIn(args)
			request.Format = pb.DocumentFormat(pb.DocumentFormat_value["DOCUMENT_FORMAT_"+strings.ToUpper(format)])
			switch {
			case err != nil:
				return &exitError{exitUsage, err}
			case format != "" && request.GetFormat() == pb.DocumentFormat_DOCUMENT_FORMAT_UNSPECIFIED:
				return usageError("%q is not a format: use text, markdown, html or pdf", format)
			case uri != "" && len(paths) > 1 || uri == "" && slices.Contains(paths, "-"):
				return usageError("--uri names one document, and standard input needs it")
			}
			var unread []error // one bad file does not keep the others out
			for _, path := range paths {
				if err := f.indexFile(ctx, c, request, path, uri); connect.CodeOf(err) == connect.CodeInvalidArgument {
					remote, _ := errors.AsType[*connect.Error](err)
					unread = append(unread, errors.New(remote.Message()))
				} else if err != nil {
					return err
				}
			}
			if unread != nil {
				return &exitError{exitUsage, errors.Join(unread...)}
			}
			return nil
		}),
	}
	cmd.Flags().StringVar(&uri, "uri", "", "the document's identity (default: the file's absolute path)")
	cmd.Flags().StringVar(&format, "format", "", "text, markdown, html or pdf (default: by extension and content)")
	cmd.Flags().StringVar(&request.Author, "author", "", "who wrote it")
	cmd.Flags().StringVar(&request.Budget, "budget", "", "the ceiling for each document's embeddings (default: default_budget)")
	return f.scoped(cmd)
}

func (f *memoryFlags) indexFile(ctx context.Context, c *client.Client, request *pb.IndexDocumentRequest, path, uri string) error {
	data, err := readDocument(path)
	absolute, absErr := filepath.Abs(path)
	if err = cmp.Or(err, absErr); err != nil {
		return rpc.Invalid("%v", err)
	}
	request.Uri, request.Content = cmp.Or(uri, filepath.ToSlash(absolute)), &pb.IndexDocumentRequest_Data{Data: data}
	indexed, err := c.Memory.IndexDocument(ctx, request)
	if err != nil {
		return err
	} else if f.asJSON {
		return errors.Join(show.JSON(os.Stdout, indexed, false), unembedded(indexed.GetEmbedding()))
	}
	line := fmt.Sprintf("%s  %s  version %d, %d chunks", indexed.GetId(), show.Line(request.GetUri()), indexed.GetVersion(), indexed.GetChunks())
	if indexed.GetUnchanged() {
		line += ", unchanged"
	}
	if indexed.GetEmbedding() != nil {
		line += ", cost " + indexed.GetEmbedding().GetCost()
	}
	fmt.Println(line)
	return unembedded(indexed.GetEmbedding())
}

func readDocument(path string) (data []byte, err error) {
	const most = rpc.MaxRequestBytes - 64<<10 // the rest of the request must fit too
	file := os.Stdin
	if path != "-" {
		if file, err = os.Open(path); err != nil {
			return nil, err
		}
		defer file.Close()
	}
	if data, err = io.ReadAll(io.LimitReader(file, most+1)); len(data) > most {
		return nil, fmt.Errorf("%s is larger than %d MiB: split it", path, most>>20)
	}
	return data, err
}

// documentsIn puts each folder's documents in its place, but for hidden ones.
func documentsIn(args []string) (paths []string, err error) {
	for _, arg := range args {
		if info, err := os.Stat(arg); err != nil || !info.IsDir() {
			paths = append(paths, arg)
			continue
		}
		before := len(paths)
		if err := fs.WalkDir(os.DirFS(arg), ".", func(path string, entry fs.DirEntry, err error) error {
			switch {
			case err != nil || path == ".":
			case entry.IsDir() && (entry.Name()[0] == '.' || entry.Name() == "node_modules"):
				return fs.SkipDir
			case entry.Type().IsRegular() && entry.Name()[0] != '.' && slices.Contains(documentExtensions, strings.ToLower(filepath.Ext(path))):
				paths = append(paths, filepath.Join(arg, path))
			}
			return err
		}); err != nil {
			return nil, err
		} else if len(paths) == before {
			return nil, fmt.Errorf("%s has no file that ends in %s: name other files one by one", arg, strings.Join(documentExtensions, ", "))
		}
	}
	return paths, nil
}
