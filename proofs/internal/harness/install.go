package harness

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/stipend-run/stipend/internal/testbed"
)

// Install fetches outside programs into a proof's own folder, which is kept between runs.
type Install func(ctx context.Context, dir string) error

// Npm installs packages into dir/node_modules. A script finds them only from inside dir.
func Npm(packages ...string) Install {
	return Once(append([]string{"npm", "install", "--prefix", ".", "--no-audit", "--no-fund", "--loglevel=error"}, packages...))
}

// Pip installs packages into the virtual environment dir/venv.
func Pip(packages ...string) Install {
	return Once([]string{"python3", "-m", "venv", "venv"}, append([]string{"venv/bin/pip", "install", "--quiet", "--disable-pip-version-check"}, packages...))
}

// Conda installs programs from conda-forge into dir/conda.
func Conda(packages ...string) Install {
	return Once(append([]string{"micromamba", "create", "--yes", "--quiet", "--prefix", "./conda", "--override-channels", "--channel", "conda-forge"}, packages...))
}

// Once runs commands in the folder, unless the same ones have succeeded there before.
func Once(commands ...[]string) Install {
	return func(ctx context.Context, dir string) error {
		stamp := filepath.Join(dir, fmt.Sprintf(".installed-%.6x", sha256.Sum256(fmt.Append(nil, commands))))
		if _, err := os.Stat(stamp); err == nil {
			return nil
		}
		for _, words := range commands {
			fmt.Println("  installing:", strings.Join(words, " "))
			command := exec.CommandContext(ctx, words[0], words[1:]...)
			command.Dir = dir
			if output, err := command.CombinedOutput(); err != nil {
				return fmt.Errorf("%s: %w\n%s", words[0], err, output)
			}
		}
		return os.WriteFile(stamp, nil, 0o600)
	}
}

// Installed is a path in the proof's folder of outside programs.
func (r *Report) Installed(parts ...string) string {
	return filepath.Join(r.Arguments.Peers, cmp.Or(r.shares, r.Proof), filepath.Join(parts...))
}

// isolatedEnv is all that an isolated proof, and so any program that it starts, has of an environment.
func (r *Report) isolatedEnv(home string) []string {
	path := []string{r.Installed("node_modules", ".bin"), r.Installed("venv", "bin"), r.Installed("conda", "bin"), os.Getenv("PATH")}
	return []string{
		"HOME=" + home, "PATH=" + strings.Join(path, string(os.PathListSeparator)), isolatedMark + "=1",
		testbed.DataEnv + "=" + os.Getenv(testbed.DataEnv),
	}
}

// Source is the absolute path of a file of this module, in whose folder the proofs run.
func Source(path string) string {
	absolute, _ := filepath.Abs(path)
	return absolute
}

// Python has the packages of clients/requirements.txt. The Makefile installs it.
var Python = Source("../bin/venv/bin/python")
