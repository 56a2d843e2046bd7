package server

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/gofrs/flock"

	"github.com/stipend-run/stipend/services/cmd/stipend/internal/local"
)

// ErrDataInUse means that another process serves the data folder.
var ErrDataInUse = errors.New("another stipend is using the data folder")

// claimData locks the data folder.
func (s *Server) claimData() error {
	if err := os.MkdirAll(s.DataDir, 0o700); err != nil {
		return fmt.Errorf("%w\nTry: another folder with --data", err)
	}
	lock := flock.New(filepath.Join(s.DataDir, "lock"))
	if locked, err := lock.TryLock(); err != nil {
		return fmt.Errorf("lock the data folder: %w", err)
	} else if !locked {
		return fmt.Errorf("%w %s\nTry: stopping it, or another folder with --data", ErrDataInUse, s.DataDir)
	}
	s.onStop(func() { _ = lock.Close() })
	return nil
}

// findAdminKey takes the admin key from the environment, or else from the data folder, to which it writes a new one if need be.
// A cluster's members write the same.
func (s *Server) findAdminKey(fresh string) error {
	if s.adminKey = strings.TrimSpace(s.Getenv("STIPEND_ADMIN_KEY")); s.adminKey != "" {
		return nil
	}
	s.AdminKeyPath = filepath.Join(s.DataDir, "admin.key")
	stored, err := os.ReadFile(s.AdminKeyPath)
	if s.adminKey = strings.TrimSpace(string(stored)); s.adminKey != "" && s.Member == nil || err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	s.adminKey = fresh
	return local.WriteFile(s.AdminKeyPath, []byte(fresh+"\n"))
}
