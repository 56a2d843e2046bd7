package show

import (
	"fmt"
	"os"
	"strings"
	"sync"

	"golang.org/x/term"
)

// Bar shows how much of some work is done: redrawn on a terminal, and as a line for each tenth anywhere else. It is safe for concurrent use.
type Bar struct {
	out         *os.File
	redraw      bool
	mu          sync.Mutex
	done, total int
}

// NewBar starts a bar over some steps.
func NewBar(out *os.File, total int) *Bar {
	return &Bar{out: out, total: total, redraw: term.IsTerminal(int(out.Fd())) && os.Getenv("TERM") != "dumb"}
}

// Step counts one step, and shows a note beside the count.
func (b *Bar) Step(note string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.done++
	cells := b.done * meterWidth / b.total
	text := fmt.Sprintf("[%s%s] %d/%d %s", strings.Repeat("█", cells), strings.Repeat("·", meterWidth-cells), b.done, b.total, note)
	if b.redraw {
		fmt.Fprint(b.out, "\r\x1b[K", text)
	} else if b.done*10/b.total > (b.done-1)*10/b.total {
		fmt.Fprintln(b.out, text)
	}
}

// Close makes way for the result.
func (b *Bar) Close() {
	if b.redraw {
		fmt.Fprint(b.out, "\r\x1b[K")
	}
}
