// Package client finds a server and calls it, across restarts and changes of leader.
//
// Dial finds the server's address in the environment or a saved login (address, login). Requests go
// over a Unix socket (socket), or over TLS to whichever server leads (route), and are repeated where
// that is safe (retry). A Ref is a job or a task as users type it (ref). The other files wrap calls
// that take more than one request.
package client

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"time"

	"connectrpc.com/connect"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/protocol/wire"
)

// baseURL has a host only because a URL needs one. The route decides which server gets a request.
const baseURL = "http://allot"

// Client calls one cluster. Until it has reached a server once, a call fails at
// once if nobody listens. From then on, calls that are safe to repeat wait out a
// restart.
type Client struct {
	allotv1.AllotServiceClient
	allotv1.BatchServiceClient
	allotv1.BookingServiceClient
	allotv1.DashboardServiceClient
	allotv1.FileServiceClient
	allotv1.NodeServiceClient
	allotv1.PoolServiceClient
	allotv1.ResultServiceClient
	allotv1.TokenServiceClient
	allotv1.SnapshotServiceClient
	allotv1.UsageServiceClient
	Address Address
	// OnOutage, if set before the first call, runs before each new try at a server that has become
	// unreachable. It is passed the number of the try, counted from 1 in each outage, and the error of the
	// one before.
	OnOutage func(ctx context.Context, try int, cause error)

	route       *route
	terms       jobTerms
	attachments allotv1.AttachServiceClient
}

// New returns a client, which connects when it is first used.
func New(address Address) *Client {
	c := &Client{Address: address, route: newRoute(address), terms: jobTerms{byJob: map[int64]string{}}}
	retrying := connect.WithInterceptors(connect.UnaryInterceptorFunc(c.retrying), connect.UnaryInterceptorFunc(c.terms.intercept))
	c.AllotServiceClient = allotv1.NewAllotServiceClient(c.route, baseURL, retrying)
	c.BatchServiceClient = allotv1.NewBatchServiceClient(c.route, baseURL, retrying)
	c.BookingServiceClient = allotv1.NewBookingServiceClient(c.route, baseURL, retrying)
	c.DashboardServiceClient = allotv1.NewDashboardServiceClient(c.route, baseURL, retrying)
	c.FileServiceClient = allotv1.NewFileServiceClient(c.route, baseURL, retrying)
	c.PoolServiceClient = allotv1.NewPoolServiceClient(c.route, baseURL, retrying)
	c.NodeServiceClient = allotv1.NewNodeServiceClient(c.route, baseURL, retrying)
	c.ResultServiceClient = allotv1.NewResultServiceClient(c.route, baseURL, retrying)
	c.TokenServiceClient = allotv1.NewTokenServiceClient(c.route, baseURL, retrying)
	c.SnapshotServiceClient = allotv1.NewSnapshotServiceClient(c.route, baseURL, retrying)
	c.UsageServiceClient = allotv1.NewUsageServiceClient(c.route, baseURL, retrying)
	c.attachments = allotv1.NewAttachServiceClient(c.route, baseURL, retrying)
	return c
}

// Worker returns the cluster's service for workers, which reconnect by themselves.
// Each session has a new connection, to the server that leads by then.
func (c *Client) Worker() wire.WorkerServiceClient {
	route := newRoute(c.Address)
	route.transport.DisableKeepAlives = true
	// If thousands of workers all give up on a busy server, their reconnecting only makes it busier. So
	// they wait longer for a ping than a command does, and longest if there is no other server to go to.
	if len(c.Address.Hosts) > 1 {
		route.pingAfter(3*time.Second, 4*time.Second)
	} else if len(c.Address.Hosts) == 1 {
		route.pingAfter(15*time.Second, 15*time.Second)
	}
	return wire.NewWorkerServiceClient(coalescing{route}, baseURL)
}

// Probe returns nil if a server listens, whether or not it leads.
func (c *Client) Probe(ctx context.Context) error {
	if !c.Address.isLocal() {
		if _, err := c.route.findLeader(ctx); !c.route.reached.Load() {
			return err
		}
		return nil
	}
	conn, err := c.route.dialSocket(ctx)
	if err != nil {
		return err
	}
	return conn.Close()
}

// Close drops the connections that no call is using.
func (c *Client) Close() { c.route.transport.CloseIdleConnections() }

// Leader returns the HOST:PORT of the server that leads. The address must have hosts.
func (c *Client) Leader(ctx context.Context) (string, error) { return c.route.choose(ctx) }

// Anonymous returns a transport to the leader that checks its certificate against the token's pin, but
// does not send the token. The dashboard's relay uses it for a browser's requests.
func (c *Client) Anonymous() http.RoundTripper {
	r := newRoute(c.Address)
	r.address.Token = nil
	return anonymous{r}
}

type anonymous struct{ *route }

func (a anonymous) RoundTrip(request *http.Request) (*http.Response, error) { return a.Do(request) }

// Dial returns a client of the server that Find names. It neither connects nor starts a server.
func Dial() (*Client, error) {
	address, err := Find()
	if err != nil {
		return nil, err
	}
	return New(address), nil
}

// ErrorText returns an error's text for users, without the name of the RPC's status code.
func ErrorText(err error) string {
	if failure, ok := errors.AsType[*connect.Error](err); ok {
		return strings.Replace(err.Error(), failure.Error(), failure.Message(), 1)
	}
	return err.Error()
}
