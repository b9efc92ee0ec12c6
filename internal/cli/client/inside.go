package client

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/allot/allot/internal/protocol/duplex"
)

// insideOutageTimeout is outageTimeout inside an allocation, where a failed command may fail a long job.
const insideOutageTimeout = 30 * time.Minute

// carryInside is Carry for a stream to the attempt in which this process runs.
func (c *Client) carryInside(ctx context.Context, s *Stream) {
	link, err := c.Address.Inside.Open(ctx, s.Opening)
	if err == nil {
		defer context.AfterFunc(ctx, link.Close)()
		s.OnLink(nil)
		if s.Run(link) != nil {
			err = errors.New("this job's supervisor has hung up")
		}
	}
	if err != nil {
		s.Close(duplex.Failure(err))
	}
}

// Relay is a transport to the leader, on which a worker passes on the calls of an allocation.
type Relay struct{ route *route }

// Relay returns a transport with connections of its own.
func (c *Client) Relay() Relay { return Relay{newRoute(c.Address)} }

// RoundTrip implements http.RoundTripper.
func (r Relay) RoundTrip(request *http.Request) (*http.Response, error) { return r.route.Do(request) }

// CloseIdleConnections drops the connections that no call is using.
func (r Relay) CloseIdleConnections() { r.route.transport.CloseIdleConnections() }
