package deploy

import (
	"os"

	natsserver "github.com/nats-io/nats-server/v2/server"

	"github.com/stipend-run/stipend/proofs/internal/harness"
)

// readNATS reads a server's configuration as `nats-server -t` does, and checks that it suits a ledger.
func readNATS(r *harness.Report, what, path string, environment map[string]string) (*natsserver.Options, error) {
	for name, value := range environment {
		if err := os.Setenv(name, value); err != nil {
			return nil, err
		}
	}
	o, err := natsserver.ProcessConfigFile(path)
	if err != nil {
		return nil, err
	}
	safe := o.JetStream && o.SyncAlways && o.Password == password && o.Cluster.Password == password && len(o.Routes) == 3
	for _, route := range o.Routes {
		given, _ := route.User.Password()
		safe = safe && given == password && route.User.Username() == o.Cluster.Username
	}
	r.Check(what+" syncs each write, and has credentials for clients and routes", safe, "%s, with %d routes", o.ServerName, len(o.Routes))
	return o, nil
}
