package local

import (
	"os"
	"testing"
)

// A CI job may remove its home as soon as its last command ends.
func TestAServerIsDesertedWhenItsStateFolderIsRemoved(t *testing.T) {
	state := t.TempDir()
	t.Setenv("XDG_STATE_HOME", state)
	release, err := Deserted(t.Context(), func() bool { return os.RemoveAll(state) == nil })
	if err != nil {
		t.Fatalf("the server would stay for ever: %v", err)
	}
	release()
}
