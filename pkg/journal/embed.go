package journal

import (
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
)

// Embedded is a NATS server inside this process, which syncs every write before it acknowledges it.
// It watches its disk, and outlasts one that fills up (disk.go).
type Embedded struct {
	Conn *nats.Conn

	dir, token string
	log        *slog.Logger
	server     atomic.Pointer[server.Server]
	// troubled says that NATS has logged an error since it was last found healthy.
	troubled, short atomic.Bool
	closing         chan struct{}
	watching        sync.WaitGroup
}

// Embed starts a server on a folder. It opens no port, and admits only its own generated credential.
func Embed(dir string, log *slog.Logger) (*Embedded, error) {
	e := &Embedded{dir: dir, token: rand.Text(), log: log, closing: make(chan struct{})}
	err := e.start()
	if err == nil {
		// With no buffer, a request that is made while NATS restarts fails at once, and is sent again by whoever made it.
		e.Conn, err = nats.Connect("", nats.InProcessServer(e), nats.Token(e.token), nats.MaxReconnects(-1), nats.ReconnectWait(50*time.Millisecond), nats.ReconnectBufSize(-1))
	}
	if err != nil {
		e.stop()
		return nil, fmt.Errorf("start NATS on %s: %w", dir, err)
	}
	e.measure()
	e.watching.Go(e.watch)
	return e, nil
}

func (e *Embedded) start() error {
	srv, err := server.NewServer(&server.Options{
		ServerName: "stipend", DontListen: true, NoSigs: true, Authorization: e.token,
		JetStream: true, StoreDir: e.dir, SyncAlways: true, DisableJetStreamBanner: true,
		JetStreamMaxStore: 1 << 60, // or it fixes a limit from the space that is free now, and keeps it when more is freed
	})
	if err != nil {
		return err
	}
	failed := make(chan error, 1)
	srv.SetLogger(natsLog{e.log.With("from", "nats"), failed, &e.troubled}, false, false)
	srv.Start()
	e.server.Store(srv)
	select {
	case err = <-failed:
	default:
		if !srv.ReadyForConnections(time.Minute) {
			err = errors.New("it did not become ready")
		}
	}
	return err
}

func (e *Embedded) stop() {
	if srv := e.server.Load(); srv != nil {
		srv.Shutdown()
		srv.WaitForShutdown()
	}
}

// InProcessConn implements [nats.InProcessConnProvider].
func (e *Embedded) InProcessConn() (net.Conn, error) { return e.server.Load().InProcessConn() }

// Close stops the server.
func (e *Embedded) Close() {
	close(e.closing)
	e.watching.Wait()
	e.Conn.Close()
	e.stop()
}

type natsLog struct {
	log      *slog.Logger
	failed   chan error
	troubled *atomic.Bool
}

func (l natsLog) Noticef(format string, v ...any) { l.log.Debug(fmt.Sprintf(format, v...)) }
func (l natsLog) Warnf(format string, v ...any)   { l.log.Warn(fmt.Sprintf(format, v...)) }
func (natsLog) Debugf(string, ...any)             {}
func (natsLog) Tracef(string, ...any)             {}

func (l natsLog) Errorf(format string, v ...any) {
	l.troubled.Store(true)
	l.log.Error(fmt.Sprintf(format, v...))
}

func (l natsLog) Fatalf(format string, v ...any) {
	l.Errorf(format, v...)
	select {
	case l.failed <- fmt.Errorf(format, v...):
	default:
	}
}
