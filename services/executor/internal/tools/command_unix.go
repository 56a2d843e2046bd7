//go:build unix

package tools

import (
	"os/exec"
	"syscall"
)

// killChildrenToo makes a cancel or a timeout end the command's whole process group.
func killChildrenToo(command *exec.Cmd) {
	command.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	command.Cancel = func() error { return syscall.Kill(-command.Process.Pid, syscall.SIGKILL) }
}
