// Package overload sheds work before a server runs out of memory or disk, with errors that say to try again.
package overload

import (
	"sync"

	"connectrpc.com/connect/v2"
)

const (
	// greed is how many times what is still free one tenant may have. Alone, it gets four fifths of the whole.
	greed = 4
	// One part in floorParts is a tenant's whatever the others have, since they may keep theirs for long. Only an admin makes tenants.
	floorParts = 256
)

// Shares divides something between tenants, so that one that has little is admitted while one that has much is refused.
// Its zero value is ready, and it is safe for concurrent use.
type Shares struct {
	mu    sync.Mutex
	total int
	held  map[string]int
}

// Take gives a tenant n more, or an `unavailable` error that names the setting. Give them back with [Shares.Add].
func (s *Shares) Take(tenant string, n, limit int, setting string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.held[tenant] >= max(greed*(limit-s.total), limit/floorParts, 1) {
		return connect.Errorf(connect.CodeUnavailable, "the server is overloaded, and this tenant has its share of %s: try again shortly", setting)
	}
	s.add(tenant, n)
	return nil
}

// Add changes what a tenant has, whatever the limit.
func (s *Shares) Add(tenant string, n int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.add(tenant, n)
}

func (s *Shares) add(tenant string, n int) {
	if s.held == nil {
		s.held = map[string]int{}
	}
	s.total += n
	if s.held[tenant] += n; s.held[tenant] == 0 {
		delete(s.held, tenant)
	}
}
