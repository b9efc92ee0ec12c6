package s3

import (
	"context"
	"net"
	"net/http"
	"time"
)

// maxSilence is how long a connection may carry nothing. A whole request has no limit, since a blob may be of
// any size.
const maxSilence = time.Minute

func newTransport() *http.Transport {
	dialer := net.Dialer{Timeout: 10 * time.Second}
	return &http.Transport{
		Proxy: http.ProxyFromEnvironment,
		DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := dialer.DialContext(ctx, network, address)
			if err != nil {
				return nil, err
			}
			return watchedConn{conn}, nil
		},
		MaxIdleConnsPerHost: 16,
		IdleConnTimeout:     maxSilence / 2,
		DisableCompression:  true,
	}
}

// watchedConn fails once nothing has moved in either direction for maxSilence.
type watchedConn struct{ net.Conn }

func (c watchedConn) Read(p []byte) (int, error) {
	c.renew()
	return c.Conn.Read(p)
}

func (c watchedConn) Write(p []byte) (int, error) {
	c.renew()
	return c.Conn.Write(p)
}

func (c watchedConn) renew() {
	_ = c.SetDeadline(time.Now().Add(maxSilence)) // it fails only if the connection is closed
}
