package worker

import (
	"context"
	"net"
	"net/http/httptrace"
	"os"
	"sync/atomic"
)

// route is this machine's end of its connection to the server.
type route struct{ local atomic.Pointer[net.TCPAddr] }

func (r *route) trace(ctx context.Context) context.Context {
	return httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(info httptrace.GotConnInfo) {
		if address, ok := info.Conn.LocalAddr().(*net.TCPAddr); ok {
			r.local.Store(address)
		}
	}})
}

// host returns the address at which others should reach this machine. It prefers the one on the
// server's network, since the machine's name need not resolve elsewhere.
func (r *route) host() string {
	if address := r.local.Load(); address != nil && address.IP.IsGlobalUnicast() {
		return address.IP.String()
	}
	name, _ := os.Hostname() // Run has checked it
	return name
}
