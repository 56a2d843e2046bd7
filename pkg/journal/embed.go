package journal

import (
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
)

// Embedded is a NATS server inside this process, which syncs every write before it acknowledges it.
type Embedded struct {
	Server *server.Server
	Conn   *nats.Conn
}

// Embed starts a server on a folder. It opens no port, and admits only its own generated credential.
func Embed(dir string, log *slog.Logger) (*Embedded, error) {
	token := rand.Text()
	srv, err := server.NewServer(&server.Options{
		ServerName: "stipend", DontListen: true, NoSigs: true, Authorization: token,
		JetStream: true, StoreDir: dir, SyncAlways: true, DisableJetStreamBanner: true,
	})
	if err != nil {
		return nil, err
	}
	failed := make(chan error, 1)
	srv.SetLogger(natsLog{log.With("from", "nats"), failed}, false, false)
	srv.Start()
	select {
	case err = <-failed:
	default:
		if !srv.ReadyForConnections(time.Minute) {
			err = errors.New("it did not become ready")
		}
	}
	var conn *nats.Conn
	if err == nil {
		conn, err = nats.Connect("", nats.InProcessServer(srv), nats.Token(token), nats.MaxReconnects(-1), nats.ReconnectWait(50*time.Millisecond))
	}
	if err != nil {
		srv.Shutdown()
		return nil, fmt.Errorf("start NATS on %s: %w", dir, err)
	}
	return &Embedded{Server: srv, Conn: conn}, nil
}

// Close stops the server.
func (e *Embedded) Close() {
	e.Conn.Close()
	e.Server.Shutdown()
	e.Server.WaitForShutdown()
}

type natsLog struct {
	log    *slog.Logger
	failed chan error
}

func (l natsLog) Noticef(format string, v ...any) { l.log.Debug(fmt.Sprintf(format, v...)) }
func (l natsLog) Warnf(format string, v ...any)   { l.log.Warn(fmt.Sprintf(format, v...)) }
func (l natsLog) Errorf(format string, v ...any)  { l.log.Error(fmt.Sprintf(format, v...)) }
func (natsLog) Debugf(string, ...any)             {}
func (natsLog) Tracef(string, ...any)             {}

func (l natsLog) Fatalf(format string, v ...any) {
	l.Errorf(format, v...)
	select {
	case l.failed <- fmt.Errorf(format, v...):
	default:
	}
}
