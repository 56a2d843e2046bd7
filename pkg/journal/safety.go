package journal

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// ErrUnsafe means that NATS, as it is set up, could lose a commit that it has acknowledged.
var ErrUnsafe = errors.New("NATS is unsafe for a ledger")

// Passing reports whether an error is JetStream's, and may be over in a moment.
func Passing(err error) bool {
	_, refused := errors.AsType[jetstream.JetStreamError](err)
	return refused || noAnswer(err)
}

// replicas is how many copies a new stream gets.
func replicas(conn *nats.Conn) int {
	if conn.ConnectedClusterName() != "" {
		return 3
	}
	return 1
}

// checkStream refuses a stream that someone else has made or changed so that it drops commits.
func checkStream(conn *nats.Conn, c jetstream.StreamConfig) error {
	var fixes []string
	for fix, unsafe := range map[string]bool{
		"storage file":                   c.Storage != jetstream.FileStorage,
		"persist_mode default":           c.PersistMode != jetstream.DefaultPersistMode,
		"retention limits":               c.Retention != jetstream.LimitsPolicy,
		"no max_age":                     c.MaxAge > 0,
		"no max_msgs_per_subject":        c.MaxMsgsPerSubject > 0,
		"discard new":                    (c.MaxMsgs > 0 || c.MaxBytes > 0) && c.Discard != jetstream.DiscardNew,
		"acknowledgements":               c.NoAck,
		"no mirror, source or transform": c.Mirror != nil || len(c.Sources) > 0 || c.SubjectTransform != nil,
		"the subjects " + everyLane:      !slices.Equal(c.Subjects, []string{everyLane}),
	} {
		if unsafe {
			fixes = append(fixes, fix)
		}
	}
	if slices.Sort(fixes); len(fixes) > 0 {
		return fmt.Errorf("%w: stream %s needs %s\nTry: `nats stream edit %[2]s`, or an account in which Stipend can create the stream itself", ErrUnsafe, Stream, strings.Join(fixes, ", "))
	}
	if conn.MaxPayload() < 1<<20 {
		return fmt.Errorf("%w: its max_payload is %d bytes, and a commit may need 1 MiB\nTry: max_payload: 1MB in the server's configuration", ErrUnsafe, conn.MaxPayload())
	}
	return nil
}
