package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stipend-run/stipend/internal/testbed"
)

func TestMemoryCommandsAndABackup(t *testing.T) {
	s := newShell(t)
	p := s.serve(testbed.Echo, testbed.Files{"memory.yaml": "embedder: {model: small}"})
	s.must(testbed.Files{"a.md": "# Otters\nThey swim.", "b.TXT": "Herons wade.", "bad.txt": "caf\xe9", "c.go": "package c"}.Write(filepath.Join(s.home, "docs")))
	s.do("memory index docs/a.md --budget 0", exitStopped, "version 1, 1 chunks", "stored without a vector")
	s.do("memory index docs", exitUsage, "a.md  version 1, 1 chunks, unchanged", "b.TXT  version 1", "bad.txt: it is neither a PDF nor UTF-8")
	id := strings.TrimSpace(s.run([]string{"memory", "remember", "Otters \x1b[2J dive."}, 0))
	s.do("memory remember Moles --kind rumour", exitUsage, "is not a kind")
	s.do("memory search otters", 0, "Otters [2J dive.", "a.md  Otters\n    They swim.")
	s.do("memory forget", exitUsage, "give one of")
	s.do("memory forget "+id, 0, "erased: 1")
	s.do("memory show "+id, exitFailed, "there is no record")

	s.do("journal backup copy.gz", 0)
	p.Stop()
	s.must(os.RemoveAll(filepath.Join(s.home, "data")))
	s.do("journal restore copy.gz --data data", 0)
	s.up()
	s.do("memory list", 0, "a.md (1 chunks)", "b.TXT (1 chunks)")
	s.do("memory embed", 0, "Embedded 0 texts")
}
