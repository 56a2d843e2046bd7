package server

// Which providers have a key decides the default ladder, and only controllers have the keys.
// So in a cluster the controllers tell the others the variables' names, never their values.

import (
	"context"
	"slices"
	"time"
)

const keyedEvery = 100 * time.Millisecond

// configEnv is the environment as the configuration sees it.
func (s *Server) configEnv(name string) string {
	if keyed := s.keyed.Load(); keyed != nil && slices.Contains(*keyed, name) {
		return "a controller has it"
	}
	return s.Getenv(name)
}

// shareKeyed tells the others of this controller's keys, or reloads the configuration as controllers tell of theirs.
func (s *Server) shareKeyed(ctx context.Context) error {
	for tick := time.Tick(keyedEvery); ; {
		if s.controller != nil {
			s.node.TellKeyed(slices.DeleteFunc(slices.Clone(s.Config.Load().KeyEnvs), func(name string) bool { return s.Getenv(name) == "" }))
		} else if keyed, known := s.heardKeyed(), s.keyed.Load(); len(keyed) > 0 && (known == nil || !slices.Equal(*known, keyed)) {
			if s.keyed.Store(&keyed); s.Reload() != nil {
				s.Log.Warn("the configuration does not load with the controllers' providers: run `stipend config check`")
			}
		}
		select {
		case <-tick:
		case <-ctx.Done():
			return nil
		}
	}
}

func (s *Server) heardKeyed() (names []string) {
	for _, member := range s.node.Members() {
		names = append(names, member.GetKeyed()...)
	}
	slices.Sort(names)
	return slices.Compact(names)
}
