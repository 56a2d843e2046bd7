// Package guard keeps a request whose address a caller or a model chose away from private networks.
//
// Each function takes the ranges that are allowed though they are not public, as [config.ParseRange] reads them.
package guard

import (
	"errors"
	"net"
	"net/http"
	"net/netip"
	"syscall"

	"code.dny.dev/ssrf"

	"github.com/stipend-run/stipend/pkg/config"
)

// ErrPrivate is why an address is refused.
var ErrPrivate = errors.New("it is not a public address")

var public = ssrf.New(ssrf.WithAnyPort())

// Check says whether an address may be dialled.
func Check(allowed []string, target netip.AddrPort) error {
	for _, entry := range allowed {
		if within, port, _ := config.ParseRange(entry); within.Contains(target.Addr()) && (port == 0 || port == target.Port()) {
			return nil
		}
	}
	network := "tcp6"
	if target.Addr().Is4() {
		network = "tcp4"
	}
	if public.Safe(network, target.String(), nil) != nil {
		return ErrPrivate
	}
	return nil
}

// Transport checks the very address that is about to be dialled, so neither a name nor a redirect gets around it.
// It uses no proxy, which would dial for it, unguarded.
func Transport(allowed []string) *http.Transport {
	dialer := &net.Dialer{Control: func(_, address string, _ syscall.RawConn) error {
		target, _ := netip.ParseAddrPort(address)
		return Check(allowed, target)
	}}
	return &http.Transport{DialContext: dialer.DialContext, DisableKeepAlives: true, ForceAttemptHTTP2: true}
}
