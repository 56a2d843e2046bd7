package cluster

import "context"

// Task is a duty that is one function, which works until its context ends. Begin prepares it afresh for each turn.
func Task(name string, begin func(context.Context) (work func(context.Context) error, err error)) Duty {
	return One(name, func(ctx context.Context) (Holding, error) {
		work, err := begin(ctx)
		if err != nil {
			return nil, err
		}
		working, stop := context.WithCancel(context.WithoutCancel(ctx))
		t := &task{stop: stop, done: make(chan struct{})}
		go func() {
			t.err = work(working)
			close(t.done)
		}()
		return t, nil
	})
}

type task struct {
	stop func()
	done chan struct{}
	err  error
}

func (t *task) Done() <-chan struct{} { return t.done }

func (t *task) Stalled() bool { return false }

func (t *task) Err() error {
	select {
	case <-t.done:
		return t.err
	default:
		return nil
	}
}

func (t *task) Close(context.Context) {
	t.stop()
	<-t.done
}
