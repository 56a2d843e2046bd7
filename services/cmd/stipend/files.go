package main

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/stipend-run/stipend/pkg/config"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/rpc"
)

// readText reads a file, or standard input for "-", in the encoding that its byte order mark names, or UTF-8.
func readText(path string) (string, error) {
	file := os.Stdin
	if path != "-" {
		var err error
		if file, err = os.Open(path); err != nil {
			return "", err
		}
		defer file.Close()
	}
	data, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), rpc.MaxRequestBytes+1))
	switch {
	case err != nil:
		return "", err
	case len(data) > rpc.MaxRequestBytes:
		return "", fmt.Errorf("%s is larger than %d MiB", file.Name(), rpc.MaxRequestBytes>>20)
	case strings.ToValidUTF8(string(data), "") != string(data):
		return "", fmt.Errorf("%s is not UTF-8 text: save it as UTF-8", file.Name())
	}
	return string(data), nil
}

// position is where protojson says that a fault is, which for YAML is in the JSON that was made of it.
var position = regexp.MustCompile(`^proto:.(\(line \d+:\d+\): )?`)

// readGraph reads a graph as StartRun takes it, in JSON or YAML.
func readGraph(path string) (*pb.Graph, error) {
	text, err := readText(path)
	if err != nil {
		return nil, err
	}
	data, where := []byte(text), "$1"
	if !json.Valid(data) {
		values, err := config.ParseYAML(data)
		if err == nil {
			data, err = json.Marshal(values)
		}
		if where = ""; err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
	}
	graph := new(pb.Graph)
	if err := protojson.Unmarshal(data, graph); err != nil {
		return nil, fmt.Errorf("%s: %s\nA graph looks like: {nodes: [{id: a, input: {prompt: ...}}, {id: b, after: [a], input: {prompt: ...}}]}",
			path, position.ReplaceAllString(err.Error(), where))
	}
	return graph, nil
}
