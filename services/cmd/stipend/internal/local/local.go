// Package local lets a user's commands find that user's own server, or start one.
//
// A server announces its URL and a key in a file that only the user can read,
// and holds a lock beside it, which the system drops however the server ends.
package local

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/gofrs/flock"
)

// Server is a running server's announcement.
type Server struct {
	URL string `json:"url"`
	Key string `json:"key"`
	// ConfigDir is absolute, or "" for the defaults.
	ConfigDir string `json:"configDir"`
}

func under(env string, fallback ...string) (string, error) {
	if base := os.Getenv(env); filepath.IsAbs(base) {
		return filepath.Join(base, "stipend"), nil
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return "", fmt.Errorf("%w\nTry: setting HOME or %s", err, env)
	}
	return filepath.Join(home, filepath.Join(fallback...), "stipend"), nil
}

// DataDir is the default data folder.
func DataDir() (string, error) { return under("XDG_DATA_HOME", ".local", "share") }

// ConfigDir is the default configuration folder, which need not exist.
func ConfigDir() (string, error) { return under("XDG_CONFIG_HOME", ".config") }

func stateDir() (string, error) {
	dir, err := under("XDG_STATE_HOME", ".local", "state")
	if err != nil {
		return "", err
	}
	return dir, os.MkdirAll(dir, 0o700)
}

// WriteFile writes a file that only the user can read, whole or not at all.
func WriteFile(path string, data []byte) error {
	return WriteWith(path, func(w io.Writer) error {
		_, err := w.Write(data)
		return err
	})
}

// WriteWith is [WriteFile] for what a function writes. If that fails, there is no file.
func WriteWith(path string, write func(io.Writer) error) error {
	file, err := os.CreateTemp(filepath.Dir(path), ".new-*")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	if err = errors.Join(write(file), file.Sync(), file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), path)
}

// Announce makes a server findable until withdraw is called, or the process ends.
func Announce(server Server) (withdraw func(), err error) {
	dir, err := stateDir()
	if err != nil {
		return nil, err
	}
	path := filepath.Join(dir, fmt.Sprintf("server-%020d-%s.json", time.Now().UnixNano(), rand.Text()[:6]))
	lock := flock.New(path + ".lock")
	withdraw = func() {
		_ = lock.Close()
		forget(path)
	}
	data, err := json.Marshal(server)
	if err == nil {
		if err = lock.Lock(); err == nil {
			err = WriteFile(path, data)
		}
	}
	if err != nil {
		withdraw()
		return nil, err
	}
	return withdraw, nil
}

func forget(path string) {
	_ = os.Remove(path)
	_ = os.Remove(path + ".lock")
}

// Find returns the newest running server, or the one at a URL if that is given; or nil.
func Find(url string) *Server {
	dir, err := stateDir()
	if err != nil {
		return nil
	}
	entries, _ := os.ReadDir(dir)
	for _, entry := range slices.Backward(entries) {
		path := filepath.Join(dir, entry.Name())
		if !strings.HasSuffix(path, ".json") {
			continue
		}
		lock := flock.New(path + ".lock")
		dead, _ := lock.TryRLock()
		if _ = lock.Close(); dead {
			forget(path)
			continue
		}
		server := new(Server)
		if data, err := os.ReadFile(path); err == nil && json.Unmarshal(data, server) == nil && (url == "" || url == server.URL) {
			return server
		}
	}
	return nil
}
