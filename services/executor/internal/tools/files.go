package tools

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/stipend-run/stipend/pkg/config"
)

const (
	maxFileBytes = 16 << 20
	maxEntries   = 1000

	folderProperty = `"folder": {"type": "string", "description": "Needed if there are several"}`
	pathProperty   = folderProperty + `, "path": {"type": "string", "description": "Relative to the folder"}`
	offsetProperty = `"offset": {"type": "integer", "minimum": 0, "description": "The byte to go on from"}`
)

var (
	readArguments  = Arguments(pathProperty+", "+offsetProperty, "path")
	listArguments  = Arguments(pathProperty + `, "recursive": {"type": "boolean"}`)
	writeArguments = Arguments(pathProperty+`, "content": {"type": "string"},
		"replace": {"type": "string", "minLength": 1, "description": "Text that occurs once. With it, content takes only its place"}`, "path", "content")
)

func folderNames(cfg *config.Tools) string {
	return strings.Join(slices.Sorted(maps.Keys(cfg.Folders)), ", ")
}

// folder returns the configured folder that a call names, or the only one.
func (c *Call) folder(cfg *config.Tools) (name, dir string, err error) {
	if name = c.text("folder"); name == "" && len(cfg.Folders) == 1 {
		name = folderNames(cfg)
	}
	if dir = cfg.Folders[name]; dir == "" {
		return "", "", fmt.Errorf("folder must be one of: %s", folderNames(cfg))
	}
	return name, dir, nil
}

// fileTool does its work through an [os.Root], which no path or symbolic link leads out of.
func fileTool(cfg *config.Tools, tool *Tool, work func(context.Context, *Call, *os.Root, string) (string, error)) *Tool {
	tool.Description += " Folders: " + folderNames(cfg) + "."
	tool.Do = func(ctx context.Context, call *Call) Result {
		name, dir, err := call.folder(cfg)
		if err != nil {
			return failed("%w", err)
		}
		given := filepath.ToSlash(cmp.Or(call.text("path"), "."))
		if slices.Contains(strings.Split(given, "/"), "..") || !filepath.IsLocal(given) {
			return failed(`%.200q is refused: a path is relative to the folder, and has no ".."`, given)
		}
		root, err := os.OpenRoot(dir)
		if err != nil {
			return failed("folder %s cannot be opened: %w", name, errors.Unwrap(err))
		}
		defer root.Close()
		output, err := work(ctx, call, root, path.Clean(given))
		if inner, ok := errors.AsType[*fs.PathError](err); ok {
			err = inner.Err // the rest names the server's own path
		}
		if err != nil {
			return failed("%.200s: %w", given, err)
		}
		return Result{Output: output, Source: path.Join(name, given)}
	}
	return tool
}

// load reads a regular file. Opening a pipe would block.
func load(root *os.Root, name string) ([]byte, error) {
	switch info, err := root.Stat(name); {
	case err != nil:
		return nil, err
	case !info.Mode().IsRegular():
		return nil, errors.New("it is not a regular file")
	case info.Size() > maxFileBytes:
		return nil, fmt.Errorf("it is larger than %d MiB", maxFileBytes>>20)
	}
	return root.ReadFile(name)
}

func readFile(_ *Box, cfg *config.Tools) *Tool {
	return fileTool(cfg, &Tool{Description: "Read a text file.", Arguments: readArguments()}, func(_ context.Context, call *Call, root *os.Root, name string) (string, error) {
		data, err := load(root, name)
		if err == nil {
			data, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), data)
		}
		if err == nil && bytes.IndexByte(data, 0) >= 0 {
			err = errors.New("it is not text")
		} else if err == nil && !utf8.Valid(data) {
			return "[The file is not UTF-8. Each ? may stand for other characters.]\n" + call.page(string(data)), nil
		}
		return call.page(string(data)), err
	})
}

// page is as much of a text as fits an output, from the call's offset, and says where to go on.
func (c *Call) page(text string) string {
	const noteBytes = 160
	number, _ := c.Arguments["offset"].(json.Number)
	offset, _ := number.Float64()
	start := int(min(offset, float64(len(text))))
	end := start + c.MaxOutput - noteBytes
	if end >= len(text) {
		return text[start:]
	}
	for least := end - utf8.UTFMax; end > least && !utf8.RuneStart(text[end]); {
		end--
	}
	return fmt.Sprintf("%s\n[%d more bytes: go on with offset %d]", text[start:end], len(text)-end, end)
}

func listFiles(_ *Box, cfg *config.Tools) *Tool {
	return fileTool(cfg, &Tool{Description: "List files, with their sizes.", Arguments: listArguments()}, func(ctx context.Context, call *Call, root *os.Root, name string) (string, error) {
		var lines []string
		err := fs.WalkDir(root.FS(), name, func(found string, entry fs.DirEntry, err error) error {
			switch {
			case ctx.Err() != nil || err != nil && found == name:
				return cmp.Or(context.Cause(ctx), err)
			case err != nil || found == name && entry.IsDir():
				return nil
			case len(lines) == maxEntries:
				lines = append(lines, "[there are more: list a folder below]")
				return fs.SkipAll
			case entry.IsDir():
				if lines = append(lines, found+"/"); call.Arguments["recursive"] != true || entry.Name() == ".git" {
					return fs.SkipDir
				}
			default:
				if info, err := entry.Info(); err == nil {
					lines = append(lines, fmt.Sprintf("%s\t%d", found, info.Size()))
				}
			}
			return nil
		})
		return cmp.Or(strings.Join(lines, "\n"), "The folder is empty."), err
	})
}

func writeFile(_ *Box, cfg *config.Tools) *Tool {
	tool := &Tool{Description: "Write a file, or replace one passage in it.", Arguments: writeArguments()}
	return fileTool(cfg, tool, func(_ context.Context, call *Call, root *os.Root, name string) (string, error) {
		content, passage := call.text("content"), call.text("replace")
		old, err := load(root, name)
		if errors.Is(err, fs.ErrNotExist) && passage == "" {
			err = root.MkdirAll(path.Dir(name), 0o750)
		}
		if err != nil {
			return "", err
		}
		if passage != "" {
			if n := strings.Count(string(old), passage); n != 1 {
				return "", fmt.Errorf("the text to replace occurs %d times, not once", n)
			}
			content = strings.Replace(string(old), passage, content, 1)
		}
		return fmt.Sprintf("Wrote %s, %d bytes.", name, len(content)), root.WriteFile(name, []byte(content), 0o640)
	})
}
