// Package config holds the default configuration that is built into the binary.
package config

import "embed"

// Files are the defaults, under the names that a user's own files take.
//
//go:embed *.yaml prices.json ladders
var Files embed.FS
