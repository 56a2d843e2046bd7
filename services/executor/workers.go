package executor

import "time"

// workerIdle is how long a goroutine waits for another task.
const workerIdle = time.Second

// workers hands tasks to goroutines that have done one before. A model call needs a deep stack, which is costly to grow anew.
type workers chan func()

// start never waits.
func (w workers) start(task func()) {
	select {
	case w <- task:
	default:
		go w.work(task)
	}
}

func (w workers) work(task func()) {
	for idle := time.NewTimer(workerIdle); ; {
		task()
		idle.Reset(workerIdle)
		select {
		case task = <-w:
		case <-idle.C:
			return
		}
	}
}
