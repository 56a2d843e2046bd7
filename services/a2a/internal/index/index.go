// Package index is the task projection: which runs are A2A tasks, what asked for each, and when it last changed.
package index

import (
	"cmp"
	"context"
	"database/sql"
	"log/slog"
	"strconv"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2a"

	"github.com/stipend-run/stipend/pkg/config"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/journal"
	"github.com/stipend-run/stipend/pkg/projection"
	"github.com/stipend-run/stipend/pkg/webhook"
)

// Times are Unix milliseconds, as precise as A2A shows them. A message is apart, since it may be large and never changes.
const schema = `
CREATE TABLE tasks (id TEXT PRIMARY KEY, principal TEXT NOT NULL, context TEXT NOT NULL, state TEXT NOT NULL, updated INTEGER NOT NULL) WITHOUT ROWID;
CREATE INDEX tasks_by_time ON tasks (updated);
CREATE INDEX tasks_by_context ON tasks (context, updated);
CREATE TABLE messages (id TEXT PRIMARY KEY, message TEXT NOT NULL, started INTEGER NOT NULL);
CREATE INDEX messages_by_start ON messages (started);` + webhook.Schema

// Task is what a run does not say of its task.
type Task struct {
	ID, Context string
	Updated     time.Time
	// Message is the first one, in JSON.
	Message string
}

// ContextOf names the conversation of a task that was given one, or that starts one.
func ContextOf(runID, given string) string { return cmp.Or(given, "c-"+runID) }

// State gives a run's state in A2A's terms. A run that ran out has failed, so that nobody takes a partial answer for a whole one.
func State(run pb.RunState) a2a.TaskState {
	switch run {
	case pb.RunState_RUN_STATE_RUNNING:
		return a2a.TaskStateWorking
	case pb.RunState_RUN_STATE_WAITING:
		return a2a.TaskStateInputRequired
	case pb.RunState_RUN_STATE_COMPLETED:
		return a2a.TaskStateCompleted
	case pb.RunState_RUN_STATE_CANCELED:
		return a2a.TaskStateCanceled
	default:
		return a2a.TaskStateFailed
	}
}

// Index answers questions about tasks. Its outbox gets a delivery, named after the task, whenever one stops working.
type Index struct{ *projection.Projection }

type folder struct {
	config *config.Live
	// raised is called once there are new deliveries.
	raised func()
	// live has the row of each task that has not ended.
	live            map[string]row
	tasks, messages [][]any
	due             []webhook.Delivery
	// trimmed is the commit before which retention has removed the runs since the last drain, or zero.
	trimmed uint64
}

type row struct {
	principal, context string
	state              a2a.TaskState
}

// Open opens the store. [projection.Projection.Run] keeps it up to date.
func Open(ctx context.Context, j *journal.Journal, path string, cfg *config.Live, raised func(), log *slog.Logger) (*Index, error) {
	f := &folder{config: cfg, raised: raised, live: map[string]row{}}
	p, err := projection.Open(ctx, j, path, schema, f, log)
	if err != nil {
		return nil, err
	}
	var id string
	var r row
	return &Index{p}, projection.Each(ctx, p.DB, `SELECT id, principal, context, state FROM tasks WHERE state IN (?, ?)`,
		[]any{a2a.TaskStateWorking, a2a.TaskStateInputRequired}, []any{&id, &r.principal, &r.context, &r.state}, func() error {
			f.live[id] = r
			return nil
		})
}

// Fold implements [projection.Folder].
func (f *folder) Fold(sequence uint64, events []*pb.Event) error {
	for _, e := range events {
		f.trimmed = max(f.trimmed, e.GetTrimmed().GetBefore())
		id, state := e.GetRunId(), a2a.TaskStateWorking
		if task := e.GetRunStarted().GetTask(); task != nil {
			f.live[id] = row{principal: e.GetRunStarted().GetPrincipal(), context: ContextOf(id, task.GetContextId())}
			f.messages = append(f.messages, []any{id, task.GetMessage(), sequence})
		}
		r, live := f.live[id]
		if !live {
			continue
		}
		switch kind := e.GetKind().(type) {
		case *pb.Event_RunStarted, *pb.Event_RunResumed, *pb.Event_RunStopping:
			if r.state == state {
				continue
			}
		case *pb.Event_RunWaiting:
			state = a2a.TaskStateInputRequired
		case *pb.Event_RunEnded:
			state = State(kind.RunEnded.GetState())
		default:
			continue
		}
		at := e.GetTime().AsTime()
		r.state = state
		f.live[id], f.tasks = r, append(f.tasks, []any{id, r.principal, r.context, state, at.UnixMilli()})
		if state.Terminal() {
			delete(f.live, id)
		}
		if state != a2a.TaskStateWorking && time.Since(at) < f.config.Load().A2A.Push.GiveUpAfter {
			f.due = append(f.due, webhook.Delivery{Webhook: id, ID: strconv.FormatUint(sequence, 10), Body: []byte{}, Raised: at, Sequence: sequence})
		}
	}
	return nil
}

// Drain implements [projection.Folder].
func (f *folder) Drain() (projection.Changes, error) {
	tasks, messages, due, trimmed := f.tasks, f.messages, f.due, f.trimmed
	f.tasks, f.messages, f.due, f.trimmed = nil, nil, nil, 0
	changes := projection.Changes{Write: func(tx *sql.Tx) error {
		return cmp.Or(projection.Insert(tx, `INSERT OR REPLACE INTO tasks`, tasks), projection.Insert(tx, `INSERT INTO messages`, messages), webhook.Add(tx, due), trim(tx, trimmed))
	}}
	if len(due) > 0 {
		changes.Stored = f.raised
	}
	return changes, nil
}

func trim(tx *sql.Tx, before uint64) (err error) {
	for _, statement := range []string{`DELETE FROM tasks WHERE id IN (SELECT id FROM messages WHERE started < ?)`, `DELETE FROM messages WHERE started < ?`} {
		if before > 0 && err == nil {
			_, err = tx.ExecContext(context.Background(), statement, before)
		}
	}
	return err
}
