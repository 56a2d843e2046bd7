package main

import (
	"fmt"
	"testing"
	"time"

	natsserver "github.com/nats-io/nats-server/v2/server"
)

func TestServeRefusesAnUnsafeNATS(t *testing.T) {
	s := newShell(t)
	s.do("serve executer --nats nats://127.0.0.1:1", 2, `invalid argument "executer"`)
	s.do("serve all", 2, "--nats")
	for cause, options := range map[string]*natsserver.Options{"no JetStream": {}, "sync_interval: always": {JetStream: true, StoreDir: t.TempDir()}} {
		options.Host, options.Port, options.HTTPHost, options.HTTPPort, options.NoSigs = "127.0.0.1", -1, "127.0.0.1", -1, true
		broker, err := natsserver.NewServer(options)
		s.must(err)
		broker.Start()
		s.equal("NATS is ready", broker.ReadyForConnections(time.Minute), true)
		s.do(fmt.Sprintf("serve all --nats %s --nats-monitor http://%s", broker.ClientURL(), broker.MonitorAddr()), 1, "unsafe for a ledger", cause)
		broker.Shutdown()
		broker.WaitForShutdown()
	}
}
