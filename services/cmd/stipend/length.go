package main

import (
	"time"

	"github.com/spf13/pflag"

	"github.com/stipend-run/stipend/pkg/config"
)

// lengthFlag defines a flag for a length of time, as configuration writes one.
func lengthFlag(flags *pflag.FlagSet, into *time.Duration, name, usage string) {
	flags.Func(name, usage, func(text string) (err error) {
		*into, err = config.ParseLength(text)
		return err
	})
}
