package endurance

import "github.com/stipend-run/stipend/proofs/internal/harness"

var Million = harness.Proof{}
