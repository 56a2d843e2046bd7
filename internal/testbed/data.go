package testbed

import (
	"os"
	"path/filepath"
	"testing"
)

// DataEnv names the folder of recordings, which are not in the repository.
const DataEnv = "STIPEND_TEST_DATA"

// Data returns a path among the recordings, and skips the test without them.
func Data(t testing.TB, parts ...string) string {
	t.Helper()
	if os.Getenv(DataEnv) == "" {
		t.Skip("set " + DataEnv + " to the folder of recordings")
	}
	return filepath.Join(os.Getenv(DataEnv), filepath.Join(parts...))
}
