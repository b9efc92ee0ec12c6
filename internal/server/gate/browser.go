package gate

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"connectrpc.com/connect"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/protocol/convert"
	"github.com/allot/allot/internal/server/rpc"
	"github.com/allot/allot/internal/server/store"
	"github.com/allot/allot/internal/server/web"
)

const (
	linkLife    = 10 * time.Minute
	sessionLife = 7 * 24 * time.Hour

	minSecretLength = 26 // as from rand.Text
)

// BrowserProcedures are the procedures that a browser's session may call, where the rules also allow
// its user. None of them runs a command or makes a credential.
var BrowserProcedures = []string{
	allotv1.AllotServiceGetServerProcedure,
	allotv1.AllotServiceListJobsProcedure,
	allotv1.AllotServiceGetJobProcedure,
	allotv1.AllotServiceListAttemptsProcedure,
	allotv1.AllotServiceExplainJobProcedure,
	allotv1.AllotServiceCancelJobProcedure,
	allotv1.PoolServiceListPoolsProcedure,
	allotv1.ResultServiceListResultsProcedure,
	allotv1.ResultServiceExportCSVProcedure,
	allotv1.ResultServiceListPointsProcedure,
	allotv1.ResultServiceListSeriesProcedure,
	allotv1.FileServiceSummarizeFilesProcedure,
	allotv1.FileServiceListFilesProcedure,
	allotv1.FileServiceReadFileProcedure,
	allotv1.UsageServiceGetUsageProcedure,
	allotv1.UsageServiceListStandingsProcedure,
	allotv1.BookingServiceListBookingsProcedure,
	allotv1.DashboardServiceListGangSizesProcedure,
	allotv1.DashboardServiceGetOverviewProcedure,
	allotv1.DashboardServiceTailOutputProcedure,
	allotv1.DashboardServiceSignOutProcedure,
}

// browser is a browser's link or session, as one request has shown it.
type browser struct {
	store.BrowserSession

	route route
}

// route is how a browser reaches the server. It goes into the hash of a secret, so a secret is good
// only on the route that it was made for, and is of no use to whoever takes over a loopback port and is
// sent it. The zero value is the TLS listener.
type route struct {
	loopback string // the address on which the server listens
	uid      string // the Unix user who has the browser's end of the connection
	relayKey string
}

func (w route) hash(secret string) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %q %q", secret, w.loopback, w.uid, w.relayKey))
	return hex.EncodeToString(sum[:])
}

func routeOf(r *http.Request) route {
	if c := connectionOf(r.Context()); c.loopbackUID != nil {
		return route{loopback: c.conn.LocalAddr().String(), uid: c.loopbackUID()}
	}
	return route{relayKey: r.Header.Get(web.RelayHeader)}
}

func errNoSession() error {
	return rpc.Errorf(connect.CodeUnauthenticated, "this link or session has been used up or has expired")
}

// identifyBrowser returns the caller who asked for the link, with the rights that they have now.
func (g *Gate) identifyBrowser(r *http.Request, secret string) (Caller, error) {
	v := &browser{route: routeOf(r)}
	shown, signingIn := v.route, r.URL.Path == allotv1.DashboardServiceSignInProcedure
	if signingIn {
		shown.uid = "" // whoever was given the link may open it
	}
	var err error
	v.BrowserSession, err = g.findSession(r.Context(), shown.hash(secret))
	if err != nil {
		return Caller{}, err
	}
	if v.SignedIn == signingIn {
		return Caller{}, errNoSession()
	}
	who, err := g.requesterOf(v.BrowserSession)
	who.browser = v
	return who, err
}

func (g *Gate) findSession(ctx context.Context, hash string) (store.BrowserSession, error) {
	return rpc.View(ctx, g.store, func(r store.Reader) (store.BrowserSession, error) {
		found, err := r.BrowserSession(hash)
		if errors.Is(err, store.ErrNotFound) || err == nil && !time.Now().Before(found.Expires) {
			return found, errNoSession()
		}
		return found, err
	})
}

func (g *Gate) requesterOf(v store.BrowserSession) (Caller, error) {
	if v.Token == "" {
		p, err := unixPeer(v.UID, v.GID)
		if err == nil && p.Name != v.User {
			err = errNoSession()
		}
		return g.settings.Load().peerCaller(p), err
	}
	key := g.keys.Load().find(v.Token)
	if key == nil {
		return Caller{}, errNoSession()
	}
	if err := key.err(); err != nil {
		return Caller{}, err
	}
	return g.settings.Load().holderOf(key)
}

func (v *browser) mayCall(procedure string) bool {
	return !v.SignedIn && procedure == allotv1.DashboardServiceSignInProcedure || v.SignedIn && slices.Contains(BrowserProcedures, procedure)
}

// CreateLink makes the secret of a link that signs a browser in, once, as the caller.
func (g *Gate) CreateLink(ctx context.Context, request *allotv1.CreateLinkRequest) (*allotv1.CreateLinkResponse, error) {
	who, now := RequestOf(ctx).Caller, time.Now()
	link := store.BrowserSession{User: who.Name, Created: now, Expires: now.Add(linkLife)}
	p, err := connectionOf(ctx).peer()
	onSocket := err == nil
	link.UID, link.GID = p.uid, p.gid
	if who.key != nil {
		link.Token = who.key.ID
	}
	response := &allotv1.CreateLinkResponse{Secret: rand.Text(), ExpireTime: convert.TimeToAPI(link.Expires)}
	switch {
	case request.RelayKey != "":
	case onSocket:
		response.Loopback, err = g.loopback.open(ctx)
		if err != nil {
			return nil, rpc.Errorf(connect.CodeFailedPrecondition, "the server cannot listen on its loopback: %w", err)
		}
	default:
		response.OwnAuthority = g.settings.Load().TLSCert == ""
	}
	link.Hash = route{loopback: response.Loopback, relayKey: request.RelayKey}.hash(response.Secret)
	return response, rpc.StoreError(g.store.BeginBrowserSession(link, ""))
}

// SignIn uses up the link that the browser has shown, and returns the secret of a new session.
func (g *Gate) SignIn(ctx context.Context, request *allotv1.SignInRequest) (*allotv1.SignInResponse, error) {
	link := RequestOf(ctx).Caller.browser
	if link == nil {
		return nil, rpc.Errorf(connect.CodeFailedPrecondition, "only a link from `allot dashboard` signs in")
	}
	secret := cmp.Or(request.Secret, rand.Text())
	if len(secret) < minSecretLength {
		return nil, rpc.Errorf(connect.CodeInvalidArgument, "a session's secret needs at least %d characters", minSecretLength)
	}
	g.signingIn.Lock()
	defer g.signingIn.Unlock()
	session, err := g.findSession(ctx, link.Hash) // another call may have used it meanwhile
	if err != nil {
		return nil, err
	}
	now := time.Now()
	session.Hash, session.SignedIn, session.Created, session.Expires = link.route.hash(secret), true, now, now.Add(sessionLife)
	if _, err := g.findSession(ctx, session.Hash); err == nil {
		return nil, rpc.Errorf(connect.CodeInvalidArgument, "a session's secret must be new")
	}
	if err := g.store.BeginBrowserSession(session, link.Hash); err != nil {
		return nil, rpc.StoreError(err)
	}
	g.log.Info("signed in to the dashboard", "user", session.User)
	return &allotv1.SignInResponse{Secret: secret}, nil
}

// SignOut ends the session that the browser has shown.
func (g *Gate) SignOut(ctx context.Context, _ *allotv1.SignOutRequest) (*allotv1.SignOutResponse, error) {
	session := RequestOf(ctx).Caller.browser
	if session == nil {
		return nil, rpc.Errorf(connect.CodeFailedPrecondition, "only a browser's session signs out")
	}
	return &allotv1.SignOutResponse{}, rpc.StoreError(g.store.EndBrowserSession(session.Hash))
}
