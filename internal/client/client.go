// Package client finds a server and calls it, across the server's restarts.
package client

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"

	"connectrpc.com/connect"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/home"
	"github.com/allot/allot/internal/unixsock"
	"github.com/allot/allot/internal/wire"
)

// ServerVariable is the environment variable that names a server.
const ServerVariable = "ALLOT_SERVER"

// baseURL has a host only because a URL needs one: the socket decides who answers.
const baseURL = "http://allot"

// ErrNoServer is wrapped by the error of a call that found nobody listening.
var ErrNoServer = errors.New("no server is running")

// Address says where a server is expected.
type Address struct {
	Socket string
	Home   home.Home // empty if ALLOT_SERVER named the socket
}

// InHome returns the address of the server that has h.
func InHome(h home.Home) Address { return Address{Socket: h.Socket(), Home: h} }

// Find returns the address in ALLOT_SERVER, or else that of the default home.
func Find() (Address, error) {
	url := strings.TrimSpace(os.Getenv(ServerVariable))
	if url == "" {
		h, err := home.Default()
		return InHome(h), err
	}
	path, ok := strings.CutPrefix(url, "unix://")
	if !ok || !filepath.IsAbs(path) {
		return Address{}, fmt.Errorf("%s is %q, but this version of allot reaches a server only through a socket: write unix:///path/to/allot.sock", ServerVariable, url)
	}
	return Address{Socket: path}, nil
}

// Client calls one server. Until it has reached that server once, a call fails
// at once if nobody listens. From then on, calls that are safe to repeat wait
// out a restart.
type Client struct {
	allotv1.AllotServiceClient
	Address Address
	// OnOutage, if set before the first call, runs before each new try at a
	// server that has gone. Its argument counts the tries of one outage from 1.
	OnOutage func(ctx context.Context, try int)

	http    *http.Client
	reached atomic.Bool
}

// New returns a client, which connects when it is first used.
func New(address Address) *Client {
	c := &Client{Address: address}
	var protocols http.Protocols
	protocols.SetUnencryptedHTTP2(true)
	c.http = &http.Client{Transport: &http.Transport{
		Protocols:   &protocols,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) { return c.dial(ctx) },
	}}
	c.AllotServiceClient = allotv1.NewAllotServiceClient(c.http, baseURL,
		connect.WithInterceptors(connect.UnaryInterceptorFunc(c.repeating)))
	return c
}

// Worker returns the same server's service for workers, which reconnect by themselves.
func (c *Client) Worker() wire.WorkerServiceClient {
	return wire.NewWorkerServiceClient(c.http, baseURL)
}

// Probe returns nil if a server listens.
func (c *Client) Probe(ctx context.Context) error {
	conn, err := c.dial(ctx)
	if err != nil {
		return err
	}
	return conn.Close()
}

// Close drops the connections that no call is using.
func (c *Client) Close() { c.http.CloseIdleConnections() }

func (c *Client) dial(ctx context.Context) (net.Conn, error) {
	conn, err := unixsock.Dial(ctx, c.Address.Socket)
	switch {
	case err == nil:
		c.reached.Store(true)
		return conn, nil
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ECONNREFUSED):
		return nil, c.Address.vacant()
	default:
		return nil, err
	}
}

func (a Address) vacant() error {
	switch {
	case a.Home == "":
		return fmt.Errorf("%w at %s, which %s names", ErrNoServer, a.Socket, ServerVariable)
	case a.Home.UsedByServer():
		return fmt.Errorf("%w in %s; start it again with `allot server`", ErrNoServer, a.Home)
	default:
		return fmt.Errorf("%w in %s; start one with `allot up`", ErrNoServer, a.Home)
	}
}
