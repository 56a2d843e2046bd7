package main

import (
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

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
