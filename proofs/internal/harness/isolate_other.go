//go:build !linux

package harness

import (
	"errors"
	"syscall"
)

var errNeedsLinux = errors.New("outside programs run in a network namespace, which needs Linux")

func isolation() (*syscall.SysProcAttr, error) { return nil, errNeedsLinux }

func raiseLoopback() error { return errNeedsLinux }
