// Package ledger decides whether accounts may spend money.
//
// No hold takes spent + unconfirmed + held past the ceiling of its run or of
// any account above it. A hold closes once, and repeating a command changes
// nothing.
//
// The deciding methods of [State] return events and change nothing;
// [State.Apply] folds events in, live and in replay. None reads a clock or
// does I/O. Callers act on an event only once it is committed, and drop the
// State if they are fenced. A State is not safe for concurrent use.
package ledger

import (
	"errors"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/money"
	"github.com/stipend-run/stipend/pkg/policy"
	"github.com/stipend-run/stipend/pkg/principal"
)

var (
	// ErrClosed means that the run has ended, is ending, or never was.
	ErrClosed = errors.New("the run has ended")
	// ErrNoHold means that the hold is neither open nor unconfirmed.
	ErrNoHold = errors.New("no such hold is open or unconfirmed")
	// ErrJobTaken means that the job key stands for another request or principal.
	ErrJobTaken = errors.New("the job key is in use for another request or principal")
	// ErrOutOfRange means that a charge would overflow a balance.
	ErrOutOfRange = errors.New("the amount is out of range")
	// ErrCorrupt means that an event contradicts those before it.
	ErrCorrupt = errors.New("the ledger contradicts itself")
)

// Rules are the configuration that decisions depend on. Events never do.
type Rules struct {
	policy.Rules
	// Caps returns an account's configured caps.
	Caps func(account principal.Path) Caps
	// Zone resolves a time zone that has been checked before.
	Zone func(name string) *time.Location
	// Thresholds are the shares of a cap whose crossing is an event.
	Thresholds []money.Fraction
}

// State is one lane's accounts, open runs and unresolved holds.
type State struct {
	data *pb.LedgerState
	jobs jobIndex
}

// New returns an empty ledger.
func New() *State {
	return &State{jobs: jobIndex{offsets: map[digest]int{}}, data: &pb.LedgerState{
		Accounts: map[string]*pb.AccountState{},
		Runs:     map[string]*pb.RunAccount{},
		Holds:    map[string]*pb.HoldState{},
		Receipts: map[string]*pb.Receipt{},
		Stored:   map[string]int32{},
		Requests: map[string]string{},
	}}
}

// Snapshot encodes the state for a checkpoint.
func (s *State) Snapshot() ([]byte, error) { return proto.Marshal(s.data) }

// Restore fills an empty ledger from a snapshot.
func (s *State) Restore(snapshot []byte) error {
	if err := (proto.UnmarshalOptions{Merge: true}).Unmarshal(snapshot, s.data); err != nil {
		return err
	}
	return s.indexJobs()
}

// Matches reports whether a snapshot is of this same state.
func (s *State) Matches(snapshot []byte) bool {
	other := New()
	return other.Restore(snapshot) == nil && proto.Equal(s.data, other.data)
}

// View shows the state, which the caller must not change or keep.
func (s *State) View() *pb.LedgerState { return s.data }

// HoldID names a run's nth attempt.
func HoldID(runID string, attempt int32) string { return runID + "." + strconv.Itoa(int(attempt)) }

// Scoped makes a name that a caller chose unique among tenants, or among full principals.
func Scoped(owner, name string) string { return owner + "/" + name }

// RunOf returns the run that a hold belongs to.
func RunOf(holdID string) string {
	runID, _, _ := strings.Cut(holdID, ".")
	return runID
}

// Remaining is what a ceiling leaves beside a balance.
func Remaining(ceiling int64, b *pb.Balance) money.Amount {
	return money.Amount(ceiling-b.GetHeld()) - used(b)
}

func used(b *pb.Balance) money.Amount { return money.Amount(b.GetSpent() + b.GetUnconfirmed()) }

func tenantOf(path string) string { return principal.Path(path).Tenant() }
