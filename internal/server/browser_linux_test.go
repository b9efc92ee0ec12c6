package server

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"connectrpc.com/connect"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/cli/client"
	"github.com/allot/allot/internal/protocol/auth"
	"github.com/allot/allot/internal/server/gate"
	"github.com/allot/allot/internal/server/web"
)

// tab is a browser's page, which shows a link or a session.
type tab struct {
	f         *fixture
	origin    string
	secret    string
	transport http.RoundTripper
}

func (b tab) Do(r *http.Request) (*http.Response, error) {
	r.Header.Set("Authorization", "Session "+b.secret)
	return b.transport.RoundTrip(r)
}

func (b tab) dashboard() allotv1.DashboardServiceClient {
	return allotv1.NewDashboardServiceClient(b, b.origin)
}

func (b tab) whoAmI() (*allotv1.GetServerResponse, error) {
	return allotv1.NewAllotServiceClient(b, b.origin).GetServer(b.f.ctx, &allotv1.GetServerRequest{})
}

func (b tab) signIn() (tab, error) {
	response, err := b.dashboard().SignIn(b.f.ctx, &allotv1.SignInRequest{})
	b.secret = response.GetSecret()
	return b, err
}

func (f *fixture) localLink() tab {
	link := expect.Value(f.dashboard().CreateLink(f.ctx, &allotv1.CreateLinkRequest{}))
	return tab{f, "http://" + link.Loopback, link.Secret, &http.Transport{DisableKeepAlives: true}}
}

func (f *fixture) remoteLink(token *auth.Token) tab {
	link := expect.Value(f.holding(token).dashboard().CreateLink(f.ctx, &allotv1.CreateLinkRequest{}))
	return tab{f, baseURL, link.Secret, client.New(client.Address{Hosts: []string{f.tlsHost()}, Token: token}).Anonymous()}
}

func TestALinkSignsInOnceAndDoesNothingElse(t *testing.T) {
	f := newFixture(t)
	link := f.localLink()
	refused(t, expect.ErrorOf(link.whoAmI()), connect.CodeUnauthenticated, "used up")
	var sessions atomic.Int32
	var tabs sync.WaitGroup
	for range 8 {
		tabs.Go(func() {
			if session, err := link.signIn(); err == nil {
				sessions.Add(1)
				expect.Equal(t, "caller", expect.Value(session.whoAmI()), expect.Value(f.whoAmI()))
				refused(t, expect.ErrorOf(session.signIn()), connect.CodeUnauthenticated, "used up")
			}
		})
	}
	tabs.Wait()
	expect.Equal(t, "sessions", sessions.Load(), 1)
}

func TestABrowserMayChooseALongAndNewSecret(t *testing.T) {
	f := newFixture(t)
	link, other := f.localLink(), expect.Value(f.localLink().signIn())
	signIn := func(secret string) error {
		return expect.ErrorOf(link.dashboard().SignIn(f.ctx, &allotv1.SignInRequest{Secret: secret}))
	}
	refused(t, signIn("short"), connect.CodeInvalidArgument, "at least 26")
	refused(t, signIn(other.secret), connect.CodeInvalidArgument, "must be new")
	session := link
	session.secret = strings.Repeat("s", 26)
	expect.OK(t, signIn(session.secret))
	expect.Value(session.whoAmI())
	refused(t, signIn(session.secret), connect.CodeUnauthenticated, "used up")
}

func TestLinksAndSessionsEnd(t *testing.T) {
	f := newSecureFixture(t, "")
	token := f.token(userToken, "u1")
	left, revoked, late := expect.Value(f.remoteLink(token).signIn()), expect.Value(f.remoteLink(token).signIn()), f.remoteLink(token)
	expect.Value(left.dashboard().SignOut(f.ctx, &allotv1.SignOutRequest{}))
	refused(t, expect.ErrorOf(left.whoAmI()), connect.CodeUnauthenticated, "used up")

	hash := sha256.Sum256(fmt.Appendf(nil, `%q "" "" ""`, late.secret)) // as it is stored for the TLS listener
	stored := expect.Value(f.server.store.BrowserSession(fmt.Sprintf("%x", hash)))
	expect.Equal(t, "a link's life", stored.Expires.Sub(stored.Created), 10*time.Minute)
	stored.Expires = time.Now()
	expect.OK(t, f.server.store.BeginBrowserSession(stored, ""))
	refused(t, expect.ErrorOf(late.signIn()), connect.CodeUnauthenticated, "expired")

	expect.Equal(t, "user", expect.Value(revoked.whoAmI()).User, "u1")
	unused := f.remoteLink(token)
	f.revoke(token)
	refused(t, expect.ErrorOf(revoked.whoAmI()), connect.CodeUnauthenticated, "revoked")
	refused(t, expect.ErrorOf(unused.signIn()), connect.CodeUnauthenticated, "revoked")
}

func TestASessionOnlyLooksAndCancelsAsItsUser(t *testing.T) {
	f := newSecureFixture(t, "")
	admin, other := expect.Value(f.localLink().signIn()), expect.Value(f.remoteLink(f.token(userToken, "u1")).signIn())
	for _, procedure := range append(slices.Collect(maps.Keys(procedures())), gate.MetricsPath) {
		if !slices.Contains(gate.BrowserProcedures, procedure) {
			response, err := admin.Do(expect.Value(http.NewRequest(http.MethodPost, admin.origin+procedure, nil)))
			expect.OK(t, err)
			expect.OK(t, response.Body.Close())
			if !slices.Contains([]int{http.StatusUnauthorized, http.StatusForbidden, http.StatusNotFound}, response.StatusCode) {
				t.Errorf("%s: %s", procedure, response.Status)
			}
		}
	}
	id := f.submit(tasks(1))
	refused(t, expect.ErrorOf(other.dashboard().TailOutput(f.ctx, &allotv1.TailOutputRequest{Job: id})), connect.CodePermissionDenied, "belongs to")
	refused(t, expect.ErrorOf(allotv1.NewAllotServiceClient(other, other.origin).CancelJob(f.ctx, &allotv1.CancelJobRequest{Job: id})), connect.CodePermissionDenied, "belongs to")
	results := allotv1.NewResultServiceClient(other, other.origin)
	refused(t, expect.ErrorOf(results.ListResults(f.ctx, &allotv1.ListResultsRequest{Job: id})), connect.CodePermissionDenied, "belongs to")
	refused(t, expect.ErrorOf(results.ListPoints(f.ctx, &allotv1.ListPointsRequest{Job: id})), connect.CodePermissionDenied, "belongs to")
	csv := expect.Value(results.ExportCSV(f.ctx, &allotv1.ExportCSVRequest{Job: id}))
	expect.Equal(t, "CSV came", csv.Receive(), false)
	refused(t, csv.Err(), connect.CodePermissionDenied, "belongs to")
	expect.OK(t, csv.Close())
	refused(t, expect.ErrorOf(allotv1.NewFileServiceClient(other, other.origin).ReadFile(f.ctx, &allotv1.ReadFileRequest{Job: id})), connect.CodePermissionDenied, "belongs to")
}

func TestSessionsAndLinksOutlastARestart(t *testing.T) {
	f := newFixture(t)
	session, link := expect.Value(f.localLink().signIn()), f.localLink()
	f.restart()
	expect.Value(f.whoAmI())
	expect.Value(session.whoAmI())
	expect.Value(link.signIn())

	f.cancel()
	expect.OK(t, f.wait())
	taken := expect.Value(net.Listen("tcp", strings.TrimPrefix(link.origin, "http://")))
	defer taken.Close()
	f.start()
	moved := f.localLink()
	expect.Value(expect.Value(moved.signIn()).whoAmI())
	session.origin = moved.origin
	refused(t, expect.ErrorOf(session.whoAmI()), connect.CodeUnauthenticated, "used up")
}

func TestALocalSessionIsOfNoUseToOtherUsers(t *testing.T) {
	f := newSecureFixture(t, "")
	session := expect.Value(f.localLink().signIn())
	elsewhere := f.remoteLink(f.token(userToken, "u1"))
	elsewhere.secret = session.secret
	refused(t, expect.ErrorOf(elsewhere.whoAmI()), connect.CodeUnauthenticated, "used up")

	if os.Geteuid() != 0 {
		t.Skip("it takes root to connect as another user")
	}
	session.transport = &http.Transport{DialContext: func(_ context.Context, network, address string) (conn net.Conn, err error) {
		var dialling sync.WaitGroup
		dialling.Go(func() {
			runtime.LockOSThread()
			if _, _, errno := syscall.RawSyscall(syscall.SYS_SETRESUID, ^uintptr(0), 1_234_567, ^uintptr(0)); errno != 0 {
				err = errno
				return
			}
			conn, err = net.Dial(network, address)
			_, _, _ = syscall.RawSyscall(syscall.SYS_SETRESUID, ^uintptr(0), 0, ^uintptr(0))
		})
		dialling.Wait()
		return conn, err
	}}
	refused(t, expect.ErrorOf(session.whoAmI()), connect.CodeUnauthenticated, "used up")
}

func TestARelayLendsNobodyItsOwnRights(t *testing.T) {
	f := newFixture(t)
	relay := func(key string) string {
		server := httptest.NewServer(web.Relay(client.New(client.InHome(f.options.Home)).Anonymous(), key))
		t.Cleanup(server.Close)
		return server.URL
	}
	link := expect.Value(f.dashboard().CreateLink(f.ctx, &allotv1.CreateLinkRequest{RelayKey: "first"}))
	session := expect.Value(tab{f, relay("first"), link.Secret, new(http.Transport)}.signIn())
	expect.Value(session.whoAmI())
	if _, err := os.Stat(f.options.Home.DashboardPort()); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("the server listens too: %v", err)
	}
	session.origin = relay("second")
	refused(t, expect.ErrorOf(session.whoAmI()), connect.CodeUnauthenticated, "used up")
}

func TestWhatALoopbackPortRefuses(t *testing.T) {
	f := newFixture(t)
	session, token := expect.Value(f.localLink().signIn()), f.token(adminToken, "u1")
	relay := httptest.NewServer(web.Relay(client.New(client.InHome(f.options.Home)).Anonymous(), "key"))
	defer relay.Close()
	const call, own = allotv1.AllotServiceGetServerProcedure, "Authorization: Session "
	for request, want := range map[string]int{
		"GET /":                          http.StatusOK,
		"GET /\nHost: localhost:9":       http.StatusOK,
		"GET /\nHost: localhost.example": http.StatusForbidden,
		"GET /assets/":                   http.StatusNotFound,
		"GET /metrics":                   http.StatusNotFound,
		"OPTIONS " + call:                http.StatusNotFound,
		"POST " + call:                   http.StatusUnauthorized,
		"POST " + call + "\nConnection: Authorization":                           http.StatusUnauthorized,
		"POST " + call + "\nAuthorization: Bearer " + token.Reveal():             http.StatusUnauthorized,
		"POST " + call + "\nOrigin: http://127.0.0.1:9\n" + own + session.secret: http.StatusForbidden,
		"POST " + call + "\nSec-Fetch-Site: same-site\n" + own + session.secret:  http.StatusForbidden,
		"POST " + call + "\nHost: 127.0.0.1.example:80\n" + own + session.secret: http.StatusForbidden,
	} {
		lines := strings.Split(request, "\n")
		method, path, _ := strings.Cut(lines[0], " ")
		for _, origin := range []string{session.origin, relay.URL} {
			r := expect.Value(http.NewRequest(method, origin+path, strings.NewReader("{}")))
			r.Header.Set("Content-Type", "application/json")
			for _, line := range lines[1:] {
				name, value, _ := strings.Cut(line, ": ")
				r.Header.Set(name, value)
			}
			r.Host = r.Header.Get("Host")
			response, err := session.transport.RoundTrip(r)
			expect.OK(t, err)
			expect.OK(t, response.Body.Close())
			expect.Equal(t, request, response.StatusCode, want)
		}
	}
}
