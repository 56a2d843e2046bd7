package swarm

import (
	"errors"
	"net"
	"runtime"
	"strconv"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

// Network is a bridge with hosts on it, each a network namespace. Make one only inside a proof's own namespace.
type Network struct {
	bridge *netlink.Bridge
	hosts  byte
}

// Host is one address on the network.
type Host struct {
	IP        net.IP
	namespace netns.NsHandle
	inside    *netlink.Handle
}

// Gateway is the address of whoever made the network.
var Gateway = net.IPv4(10, 77, 0, 1)

func subnet(ip net.IP) *netlink.Addr {
	return &netlink.Addr{IPNet: &net.IPNet{IP: ip, Mask: net.CIDRMask(24, 32)}}
}

// NewNetwork makes the bridge. It goes with the namespace that it is in.
func NewNetwork() (*Network, error) {
	bridge := &netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: "swarm", HardwareAddr: net.HardwareAddr{2, 77, 0, 0, 0, 1}}}
	return &Network{bridge: bridge, hosts: 1}, errors.Join(netlink.LinkAdd(bridge), netlink.AddrAdd(bridge, subnet(Gateway)), netlink.LinkSetUp(bridge))
}

// Add makes a host.
func (n *Network) Add() (*Host, error) {
	n.hosts++
	h := &Host{IP: net.IPv4(10, 77, 0, n.hosts)}
	err := onSpareThread(func() (err error) {
		h.namespace, err = netns.New()
		return err
	})
	if err == nil {
		h.inside, err = netlink.NewHandleAt(h.namespace)
	}
	if err != nil {
		return nil, err
	}
	cable := &netlink.Veth{
		LinkAttrs: netlink.LinkAttrs{Name: "host" + strconv.Itoa(int(n.hosts)), MasterIndex: n.bridge.Index, TxQLen: -1}, PeerName: "eth0", PeerNamespace: netlink.NsFd(h.namespace),
	}
	if err := errors.Join(netlink.LinkAdd(cable), netlink.LinkSetUp(cable)); err != nil {
		return nil, err
	}
	links, err := h.inside.LinkList()
	for _, link := range links {
		if err = errors.Join(err, h.inside.LinkSetUp(link)); link.Attrs().Name == "eth0" {
			err = errors.Join(err, h.inside.AddrAdd(link, subnet(h.IP)))
		}
	}
	return h, err
}

// onSpareThread runs fn on a thread that ends with it, so that fn may change that thread's namespace.
func onSpareThread(fn func() error) error {
	result := make(chan error)
	go func() {
		runtime.LockOSThread()
		result <- fn()
	}()
	return <-result
}

// Do runs fn on the host, so a process that fn starts is there. A nil host is this one.
func (h *Host) Do(fn func() error) error {
	if h == nil {
		return fn()
	}
	return onSpareThread(func() error {
		if err := netns.Set(h.namespace); err != nil {
			return err
		}
		return fn()
	})
}

// Cut drops whatever the host sends to some addresses, so that no connection between them makes progress, until heal is called.
func (h *Host) Cut(from ...net.IP) (heal func() error, err error) {
	each := func(do func(*netlink.Route) error) (err error) {
		for _, ip := range from {
			err = errors.Join(err, do(&netlink.Route{Dst: netlink.NewIPNet(ip), Type: unix.RTN_BLACKHOLE}))
		}
		return err
	}
	return func() error { return each(h.inside.RouteDel) }, each(h.inside.RouteAdd)
}
