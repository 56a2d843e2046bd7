package memory

import "github.com/stipend-run/stipend/pkg/journal"

// NewMachine returns the state of an empty memory lane, for a replay that erases nothing.
func NewMachine() journal.Machine { return newState() }
