package journal

import (
	"time"

	"github.com/nats-io/nats-server/v2/server"
)

const (
	// The reserve is a tenth of the disk, and no more than this. It is for the work under way to end in.
	mostReserveBytes = 256 << 20
	measureEvery     = 100 * time.Millisecond
	// restartEvery spaces out restarts that do not help, as on a disk that is broken and not full.
	restartEvery = 2 * time.Second
)

// DiskFull reports whether the disk is down to its reserve, so that no new work is to begin.
func (e *Embedded) DiskFull() bool { return e.short.Load() }

func (e *Embedded) measure() {
	free, size, err := diskSpace(e.dir)
	short := err == nil && free < min(size/10, mostReserveBytes)
	switch was := e.short.Swap(short); {
	case short && !was:
		e.log.Error("the disk is nearly full: no new work is taken until space is freed", "folder", e.dir, "free_bytes", free)
	case was && !short:
		e.log.Info("the disk has room again", "folder", e.dir, "free_bytes", free)
	}
}

// watch restarts NATS once there is room after a failed write, since a stream takes no more writes until then.
// To a lane that is an unknown outcome like any other.
func (e *Embedded) watch() {
	for restarted, tick := (time.Time{}), time.Tick(measureEvery); ; {
		select {
		case <-e.closing:
			return
		case <-tick:
		}
		if e.measure(); e.DiskFull() || time.Since(restarted) < restartEvery || !e.troubled.Swap(false) {
			continue
		}
		srv := e.server.Load()
		if health := srv.Healthz(&server.HealthzOptions{}); health.Error != "" || !srv.Running() || !srv.JetStreamEnabled() {
			e.log.Warn("restarting the embedded NATS after a failed write", "because", health.Error)
			e.stop()
			if err := e.start(); err != nil {
				e.troubled.Store(true)
				e.log.Error("the embedded NATS did not start, and will be tried again", "error", err)
			}
			restarted = time.Now()
		}
	}
}
