package executor

// A node's result may come back before its settlement is on disk, so that one commit holds that and the next node's hold.
// Nothing that builds on the result can get ahead of it. A call or a sub-run waits for a later commit of the same
// ledger lane. Every other effect, and everything that anybody is told, waits for a commit of the run's lane, and
// that waits for the ledger here.

import (
	"context"
	"fmt"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
)

// BeforeCommit implements [journal.Dependent].
func (l *lane) BeforeCommit(ctx context.Context) (err error) {
	l.unsaved.Range(func(tenant, _ any) bool {
		l.unsaved.Delete(tenant) // first, so that a result which arrives meanwhile is noted again
		if _, err = l.executor.Controller.Sync(ctx, &pb.SyncRequest{Tenant: tenant.(string)}); err != nil {
			err = fmt.Errorf("the results that it builds on may not be on disk: %w", err)
		}
		return err == nil
	})
	return err
}

// received must see a call's response before anything else does.
func (d *driver) received(response *pb.CallResponse) {
	if response.GetUnsaved() {
		d.lane.unsaved.Store(d.ref.GetTenant(), nil)
	}
}
