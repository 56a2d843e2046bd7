//go:build unix

package local

import "syscall"

// detached keeps the terminal's Ctrl-C from reaching a server that other clients may be using.
func detached() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setsid: true} }
