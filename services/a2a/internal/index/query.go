package index

import (
	"context"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2a"

	"github.com/stipend-run/stipend/pkg/principal"
	"github.com/stipend-run/stipend/pkg/projection"
)

// Query selects tasks. A zero field selects them all.
type Query struct {
	Under       principal.Path
	ID, Context string
	State       a2a.TaskState
	Since       time.Time
	// After is the last task of the page before.
	After *Task
	Limit int
}

func (q Query) where() (clause string, args []any) {
	clause = `WHERE true`
	and := func(wanted bool, condition string, values ...any) {
		if wanted {
			clause, args = clause+` AND `+condition, append(args, values...)
		}
	}
	and(q.Under != "", projection.UnderPrincipal, string(q.Under), string(q.Under))
	and(q.ID != "", `id = ?`, q.ID)
	and(q.Context != "", `context = ?`, q.Context)
	and(q.State != "", `state = ?`, string(q.State))
	and(!q.Since.IsZero(), `updated >= ?`, q.Since.UnixMilli())
	if q.After != nil {
		and(true, `(updated, id) < (?, ?)`, q.After.Updated.UnixMilli(), q.After.ID)
	}
	return clause, args
}

// List returns tasks, the last to change first, with everything that was committed before the call.
func (x *Index) List(ctx context.Context, q Query) (tasks []Task, err error) {
	if err := x.Flush(ctx); err != nil {
		return nil, err
	}
	where, args := q.where()
	var task Task
	var updated int64
	err = projection.Each(ctx, x.DB, `SELECT id, context, updated, (SELECT message FROM messages WHERE messages.id = tasks.id) FROM tasks `+where+
		` ORDER BY updated DESC, id DESC LIMIT ?`, append(args, q.Limit), []any{&task.ID, &task.Context, &updated, &task.Message}, func() error {
		task.Updated = time.UnixMilli(updated).UTC()
		tasks = append(tasks, task)
		return nil
	})
	return tasks, err
}

// Count says how many tasks a query selects on all of its pages. Call it after [Index.List].
func (x *Index) Count(ctx context.Context, q Query) (n int, err error) {
	q.After = nil
	where, args := q.where()
	err = x.DB.QueryRowContext(ctx, `SELECT count(*) FROM tasks `+where, args...).Scan(&n)
	return n, err
}
