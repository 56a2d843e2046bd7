//go:build !linux

package swarm

import (
	"errors"
	"net"
)

// Network needs Linux. Without one, a swarm runs on loopback.
type Network struct{}

// Host is one address on a network.
type Host struct{ IP net.IP }

// Gateway is the address of whoever made the network.
var Gateway net.IP

// NewNetwork fails.
func NewNetwork() (*Network, error) { return nil, errors.ErrUnsupported }

// Add fails.
func (*Network) Add() (*Host, error) { return nil, errors.ErrUnsupported }

// Do runs fn.
func (*Host) Do(fn func() error) error { return fn() }

// Cut fails.
func (*Host) Cut(...net.IP) (heal func() error, err error) { return nil, errors.ErrUnsupported }
