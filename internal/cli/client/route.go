package client

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"connectrpc.com/connect"

	"github.com/allot/allot/internal/protocol/auth"
	"github.com/allot/allot/internal/protocol/cork"
	"github.com/allot/allot/internal/protocol/wire"
)

const (
	// connectTime is the time limit of a dial, and again of the TLS handshake.
	connectTime = 5 * time.Second
	// A server that has sent nothing for quietTime is pinged, and its connection is dropped if it does not
	// answer within pingTime.
	quietTime = 2 * time.Second
	pingTime  = 2 * time.Second
	// leadTime is how long requests go to a server that has said that it leads, before all are asked
	// again.
	leadTime = 500 * time.Millisecond
	// pollTime is the pause before a standby is asked again, while another server has yet to answer.
	pollTime = 100 * time.Millisecond
)

// route carries each request, with the token, to whichever server leads. It
// follows no redirect and uses no proxy.
type route struct {
	address   Address
	transport *http.Transport
	reached   atomic.Bool // one of the cluster's servers has answered
	leader    atomic.Pointer[leader]
}

type leader struct {
	host  string
	until time.Time
}

func newRoute(address Address) *route {
	r := &route{address: address, transport: &http.Transport{
		Protocols: new(http.Protocols), DisableCompression: true, ExpectContinueTimeout: connectTime,
		HTTP2: &http.HTTP2Config{MaxReadFrameSize: wire.FrameBytes},
	}}
	if address.isLocal() {
		r.transport.Protocols.SetUnencryptedHTTP2(true)
		r.transport.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) { return r.dialSocket(ctx) }
		return r
	}
	r.transport.Protocols.SetHTTP2(true)
	r.transport.DialContext = dialHost
	r.transport.TLSClientConfig = address.Token.Pin.ClientConfig()
	r.transport.TLSHandshakeTimeout = connectTime
	r.pingAfter(quietTime, pingTime)
	r.transport.IdleConnTimeout = quietTime + pingTime
	return r
}

func (r *route) pingAfter(quiet, timeout time.Duration) {
	r.transport.HTTP2.SendPingTimeout, r.transport.HTTP2.PingTimeout = quiet, timeout
}

func dialHost(ctx context.Context, network, host string) (net.Conn, error) {
	conn, err := (&net.Dialer{Timeout: connectTime}).DialContext(ctx, network, host)
	if err != nil {
		return nil, err
	}
	return cork.Conn(conn), nil
}

func (r *route) dialSocket(ctx context.Context) (net.Conn, error) {
	conn, err := r.address.dialSocket(ctx)
	if err == nil {
		r.reached.Store(true)
	}
	return conn, err
}

// Do implements connect.HTTPClient.
func (r *route) Do(request *http.Request) (*http.Response, error) {
	request = request.Clone(request.Context())
	if r.address.isLocal() {
		return r.roundTrip(request)
	}
	host, err := r.choose(request.Context())
	if err != nil {
		if request.Body != nil {
			_ = request.Body.Close()
		}
		return nil, r.failure(err)
	}
	request.URL.Scheme, request.URL.Host, request.Host = "https", host, host
	response, err := r.send(request)
	if err != nil || response.StatusCode == http.StatusServiceUnavailable {
		r.leader.Store(nil)
	}
	return response, r.failure(err)
}

func (r *route) roundTrip(request *http.Request) (*http.Response, error) {
	if r.address.Token != nil {
		request.Header.Set("Authorization", "Bearer "+r.address.Token.Reveal())
	}
	return r.transport.RoundTrip(request)
}

func (r *route) send(request *http.Request) (*http.Response, error) {
	response, err := r.roundTrip(request)
	if err != nil {
		return nil, fmt.Errorf("cannot reach https://%s: %w", request.URL.Host, err)
	}
	r.reached.Store(true)
	return response, nil
}

// failure turns a wrong certificate into a refusal, which is not retried. Once the right certificate
// has been seen, a wrong one counts as an outage like any other.
func (r *route) failure(err error) error {
	if errors.Is(err, auth.ErrWrongServer) && !r.reached.Load() {
		return connect.NewWireError(connect.CodeUnauthenticated, err)
	}
	return err
}

func (r *route) choose(ctx context.Context) (string, error) {
	if len(r.address.Hosts) == 1 {
		return r.address.Hosts[0], nil
	}
	if known := r.leader.Load(); known != nil && time.Now().Before(known.until) {
		return known.host, nil
	}
	return r.findLeader(ctx)
}

// findLeader returns the host that leads. It asks all servers at once, so that a silent one delays
// nothing, and fails once each has failed or denied that it leads.
func (r *route) findLeader(ctx context.Context) (string, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	type answer struct {
		from int
		err  error
	}
	answers := make(chan answer)
	for i, host := range r.address.Hosts {
		go func() {
			for ctx.Err() == nil {
				select {
				case answers <- answer{i, r.ask(ctx, host)}:
					time.Sleep(pollTime)
				case <-ctx.Done():
				}
			}
		}()
	}
	causes := make([]error, len(r.address.Hosts))
	for slices.Contains(causes, nil) {
		select {
		case <-ctx.Done():
			return "", ctx.Err()
		case a := <-answers:
			causes[a.from] = a.err
			if a.err == nil {
				r.leader.Store(&leader{r.address.Hosts[a.from], time.Now().Add(leadTime)})
				return r.address.Hosts[a.from], nil
			}
		}
	}
	err := errors.Join(causes...)
	if slices.ContainsFunc(causes, func(cause error) bool { return errors.Is(cause, errNotLeading) }) {
		return "", connect.NewWireError(connect.CodeUnavailable, err)
	}
	return "", err
}

var errNotLeading = errors.New("does not lead")

// ask returns nil if the server at host leads.
func (r *route) ask(ctx context.Context, host string) error {
	ctx, cancel := context.WithTimeout(ctx, 3*connectTime)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+host+wire.LeaderPath, nil)
	if err != nil {
		return err
	}
	response, err := r.send(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusOK {
		return nil
	}
	var refusal struct{ Message string }
	_ = json.NewDecoder(io.LimitReader(response.Body, 1<<16)).Decode(&refusal)
	return fmt.Errorf("https://%s %w: %s", host, errNotLeading, cmp.Or(refusal.Message, response.Status))
}
