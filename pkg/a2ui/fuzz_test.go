package a2ui_test

import (
	"testing"

	"github.com/stipend-run/stipend/pkg/a2ui"
)

// FuzzParse checks that what is let through has nothing left to drop.
func FuzzParse(f *testing.F) {
	f.Add(a2ui.Plain("s", "text").JSON())
	f.Add("Here it is:\n```json\n" + a2ui.Approval("s", "r0-a.a1", "Send it?", "{}").JSON() + "\n```")
	f.Add(`{"components": [{"id": "root", "component": "Column", "children": ["root", "a", "a"]}, {"id": "a", "component": "Text", "text": {"path": "/x"}}]}`)
	f.Fuzz(func(t *testing.T, reply string) {
		surface, err := a2ui.Parse("s", reply)
		if err != nil {
			return
		}
		if again, err := a2ui.Parse("s", surface.JSON()); err != nil || len(again.Dropped) > 0 {
			t.Fatalf("%s was let through, and then refused: %v %v", surface.JSON(), err, again)
		}
	})
}
