package server

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/gofrs/flock"

	"github.com/stipend-run/stipend/pkg/auth"
	"github.com/stipend-run/stipend/services/cmd/stipend/internal/local"
)

// ErrDataInUse means that another process serves the data folder.
var ErrDataInUse = errors.New("another stipend is using the data folder")

// claimData locks the data folder, and returns the admin key.
func (s *Server) claimData() (string, error) {
	if err := os.MkdirAll(s.DataDir, 0o700); err != nil {
		return "", fmt.Errorf("%w\nTry: another folder with --data", err)
	}
	lock := flock.New(filepath.Join(s.DataDir, "lock"))
	if locked, err := lock.TryLock(); err != nil {
		return "", fmt.Errorf("lock the data folder: %w", err)
	} else if !locked {
		return "", fmt.Errorf("%w %s\nTry: stopping it, or another folder with --data", ErrDataInUse, s.DataDir)
	}
	s.onStop(func() { _ = lock.Close() })

	if key := strings.TrimSpace(s.Getenv("STIPEND_ADMIN_KEY")); key != "" {
		return key, nil
	}
	s.AdminKeyPath = filepath.Join(s.DataDir, "admin.key")
	stored, err := os.ReadFile(s.AdminKeyPath)
	if key := strings.TrimSpace(string(stored)); key != "" || err != nil && !errors.Is(err, fs.ErrNotExist) {
		return key, err
	}
	key := auth.NewSecret()
	return key, local.WriteFile(s.AdminKeyPath, []byte(key+"\n"))
}
