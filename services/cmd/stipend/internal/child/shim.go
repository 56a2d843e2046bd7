package child

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
)

// shimEnv, with an agent's name after it, holds the path of the real program.
const shimEnv = "STIPEND_REAL_"

// shim puts this program first on PATH under each installed agent's name, so that an agent which a script starts is redirected too.
func shim(environ []string, scratch string) ([]string, error) {
	self, err := os.Executable()
	if err != nil || runtime.GOOS == "windows" { // links need a privilege there
		return environ, err
	}
	shimmed := false
	for name := range agents {
		program, err := exec.LookPath(name)
		if err != nil || lookup(environ, shimEnv+name) != "" {
			continue
		}
		if err := os.Symlink(self, filepath.Join(scratch, name)); err != nil {
			return nil, fmt.Errorf("redirect %s: %w", name, err)
		}
		environ, shimmed = append(environ, shimEnv+name+"="+program), true
	}
	if shimmed {
		environ = append(environ, "PATH="+scratch+string(os.PathListSeparator)+lookup(environ, "PATH"))
	}
	return environ, nil
}

// Shimmed returns the real agent, if this process was started under its name, or "".
func Shimmed() string { return os.Getenv(shimEnv + filepath.Base(os.Args[0])) }
