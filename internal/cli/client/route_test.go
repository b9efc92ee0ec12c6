package client

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"connectrpc.com/connect"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/protocol/auth"
	"github.com/allot/allot/internal/protocol/wire"
)

// member is a server of a cluster, which answers with its own address.
type member struct {
	allotv1.UnimplementedAllotServiceHandler
	host     string
	standby  atomic.Bool
	paused   atomic.Bool
	busyFor  atomic.Int32
	requests atomic.Int32
}

func (m *member) ListNodes(context.Context, *allotv1.ListNodesRequest) (*allotv1.ListNodesResponse, error) {
	return &allotv1.ListNodesResponse{Nodes: []*allotv1.Node{{Name: m.host}}}, nil
}

func (m *member) RetryJob(context.Context, *allotv1.RetryJobRequest) (*allotv1.RetryJobResponse, error) {
	if m.busyFor.Add(-1) < 0 {
		return &allotv1.RetryJobResponse{}, nil
	}
	err := connect.NewError(connect.CodeResourceExhausted, errors.New("busy"))
	err.Meta().Set(wire.BusyHeader, "1")
	return nil, err
}

// WatchJob falls silent if the member is the first to be asked.
func (m *member) WatchJob(ctx context.Context, request *allotv1.WatchJobRequest, stream *connect.ServerStream[allotv1.WatchJobResponse]) error {
	err := stream.Send(&allotv1.WatchJobResponse{Job: &allotv1.Job{Name: m.host}})
	if request.Cursor == nil {
		<-ctx.Done()
	}
	return err
}

// pausable drops all that its member writes while that is paused.
type pausable struct {
	net.Listener
	paused *atomic.Bool
}

type pausableConn struct {
	net.Conn
	paused *atomic.Bool
}

func (p pausable) Accept() (net.Conn, error) {
	conn, err := p.Listener.Accept()
	return pausableConn{conn, p.paused}, err
}

func (p pausableConn) Write(data []byte) (int, error) {
	if p.paused.Load() {
		return len(data), nil
	}
	return p.Conn.Write(data)
}

func newAuthority() *auth.Authority {
	return expect.Value(auth.ParseAuthority(expect.Value(auth.GenerateAuthority()), nil))
}

func newMember(t *testing.T, authority *auth.Authority) *member {
	m := new(member)
	_, handler := allotv1.NewAllotServiceHandler(m)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		m.requests.Add(1)
		if m.standby.Load() {
			_ = connect.NewErrorWriter().Write(w, r, connect.NewError(connect.CodeUnavailable, errors.New("a standby")))
		} else if r.URL.Path != wire.LeaderPath {
			handler.ServeHTTP(w, r)
		}
	}))
	m.host = server.Listener.Addr().String()
	server.Listener, server.EnableHTTP2 = pausable{server.Listener, &m.paused}, true
	server.TLS = &tls.Config{Certificates: []tls.Certificate{*expect.Value(authority.Certificate())}}
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	t.Cleanup(func() { server.CloseClientConnections(); server.Close() })
	return m
}

func clientOf(authority *auth.Authority, members ...*member) *Client {
	address := Address{Token: auth.NewToken(authority.Anchor().Pin())}
	for _, m := range members {
		address.Hosts = append(address.Hosts, m.host)
	}
	return New(address)
}

func TestCallsGoToWhoeverLeads(t *testing.T) {
	authority := newAuthority()
	silent, impostor, a, b := newMember(t, authority), newMember(t, newAuthority()), newMember(t, authority), newMember(t, authority)
	silent.paused.Store(true)
	c := clientOf(authority, silent, impostor, a, b)
	for _, leader := range []*member{b, a, b} {
		a.standby.Store(a != leader)
		b.standby.Store(b != leader)
		if got := expect.Value(c.ListNodes(t.Context(), &allotv1.ListNodesRequest{})).Nodes[0].Name; got != leader.host {
			t.Errorf("%s answered, not %s", got, leader.host)
		}
	}
	if impostor.requests.Load() > 0 {
		t.Error("the impostor was sent the token")
	}
}

func TestAWatchLeavesAPausedServer(t *testing.T) {
	authority := newAuthority()
	a, b := newMember(t, authority), newMember(t, authority)
	b.standby.Store(true)
	var last string
	err := clientOf(authority, a, b).Watch(t.Context(), &allotv1.WatchJobRequest{}, func(response *allotv1.WatchJobResponse) error {
		last = response.Job.Name
		a.paused.Store(true)
		b.standby.Store(false)
		return nil
	})
	if err != nil || last != b.host {
		t.Errorf("last heard from %s, not %s: %v", last, b.host, err)
	}
}

func TestAWrongCertificateIsFinal(t *testing.T) {
	impostor := newMember(t, newAuthority())
	_, err := clientOf(newAuthority(), impostor).ListNodes(t.Context(), &allotv1.ListNodesRequest{})
	if connect.CodeOf(err) != connect.CodeUnauthenticated || !errors.Is(err, auth.ErrWrongServer) || impostor.requests.Load() > 0 {
		t.Errorf("%d requests, %v", impostor.requests.Load(), err)
	}
}

func TestWithNoLeaderEachServersCauseIsGiven(t *testing.T) {
	authority := newAuthority()
	a, b := newMember(t, authority), newMember(t, newAuthority())
	a.standby.Store(true)
	_, err := clientOf(authority, a, b).GetServer(t.Context(), &allotv1.GetServerRequest{})
	if connect.CodeOf(err) != connect.CodeUnavailable || !strings.Contains(err.Error(), a.host+" does not lead: a standby") || !strings.Contains(err.Error(), b.host) {
		t.Error(err)
	}
}

func TestAnyCallWaitsForABusyServer(t *testing.T) {
	authority := newAuthority()
	m := newMember(t, authority)
	m.busyFor.Store(2)
	if _, err := clientOf(authority, m).RetryJob(t.Context(), &allotv1.RetryJobRequest{}); err != nil || m.requests.Load() != 3 {
		t.Errorf("%d requests, %v", m.requests.Load(), err)
	}
}
