package server

import (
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
	"github.com/allot/allot/internal/server/store"
	"github.com/allot/allot/internal/server/web"
)

const (
	linkLife    = 10 * time.Minute
	sessionLife = 7 * 24 * time.Hour
)

// browsable are the procedures that a session may call, where the rules let its
// user. None runs a command or makes a credential.
var browsable = []string{
	allotv1.AllotServiceGetServerProcedure,
	allotv1.AllotServiceListJobsProcedure,
	allotv1.AllotServiceGetJobProcedure,
	allotv1.AllotServiceListAttemptsProcedure,
	allotv1.AllotServiceExplainJobProcedure,
	allotv1.AllotServiceCancelJobProcedure,
	allotv1.PoolServiceListPoolsProcedure,
	allotv1.DashboardServiceGetOverviewProcedure,
	allotv1.DashboardServiceTailOutputProcedure,
	allotv1.DashboardServiceSignOutProcedure,
}

// visit is a browser's link or session, as one request has shown it.
type visit struct {
	store.Visit

	way way
}

// way is how a browser reaches the server. A secret is good only by the way that it
// was made for, so it is of no use to whoever takes over a loopback port and is sent it.
// The zero value is the TLS listener.
type way struct {
	loopback string // the address on which the server listens
	visitor  string // the uid that the connection to it belongs to
	relayKey string
}

func (w way) hash(secret string) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %q %q", secret, w.loopback, w.visitor, w.relayKey))
	return hex.EncodeToString(sum[:])
}

func wayOf(r *http.Request) way {
	if conn, ok := connectionOf(r.Context()).conn.(*loopbackConn); ok {
		return way{loopback: conn.LocalAddr().String(), visitor: conn.visitor()}
	}
	return way{relayKey: r.Header.Get(web.RelayHeader)}
}

func errNoVisit() error {
	return errorf(connect.CodeUnauthenticated, "this link or session has been used up or has expired")
}

// identifyBrowser returns the caller who asked for the link, with the rights that they have now.
func (s *Server) identifyBrowser(r *http.Request, secret string) (caller, error) {
	v := &visit{way: wayOf(r)}
	shown, signingIn := v.way, r.URL.Path == allotv1.DashboardServiceSignInProcedure
	if signingIn {
		shown.visitor = "" // whoever was given the link may open it
	}
	var err error
	v.Visit, err = s.findVisit(r.Context(), shown.hash(secret))
	if err != nil {
		return caller{}, err
	}
	if v.SignedIn == signingIn {
		return caller{}, errNoVisit()
	}
	who, err := s.askerOf(r.Context(), v.Visit)
	who.visit = v
	return who, err
}

func (s *Server) findVisit(ctx context.Context, hash string) (store.Visit, error) {
	return view(ctx, s.store, func(r store.Reader) (store.Visit, error) {
		found, err := r.Visit(hash)
		if errors.Is(err, store.ErrNotFound) || err == nil && !time.Now().Before(found.Expires) {
			return found, errNoVisit()
		}
		return found, err
	})
}

func (s *Server) askerOf(ctx context.Context, v store.Visit) (caller, error) {
	if v.Token == "" {
		p, err := unixPeer(v.UID, v.GID)
		if err == nil && p.Name != v.User {
			err = errNoVisit()
		}
		return s.settings.Load().peerCaller(p), err
	}
	keys, err := s.keyring(ctx)
	if err != nil {
		return caller{}, err
	}
	key := keys.find(v.Token)
	if key == nil {
		return caller{}, errNoVisit()
	}
	if err := key.err(); err != nil {
		return caller{}, err
	}
	return s.settings.Load().holderOf(key)
}

func (v *visit) mayCall(procedure string) bool {
	return !v.SignedIn && procedure == allotv1.DashboardServiceSignInProcedure || v.SignedIn && slices.Contains(browsable, procedure)
}

// dashboardService implements allotv1.DashboardServiceHandler, whose comments are the contract.
type dashboardService struct{ *Server }

func (d dashboardService) CreateLink(ctx context.Context, request *allotv1.CreateLinkRequest) (*allotv1.CreateLinkResponse, error) {
	who, now := requestOf(ctx).caller, wallTime()
	link := store.Visit{User: who.Name, Created: now, Expires: now.Add(linkLife)}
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
		response.Loopback, err = d.loopback.open(ctx)
		if err != nil {
			return nil, errorf(connect.CodeFailedPrecondition, "the server cannot listen on its loopback: %w", err)
		}
	default:
		response.OwnAuthority = d.settings.Load().TLSCert == ""
	}
	link.Hash = way{loopback: response.Loopback, relayKey: request.RelayKey}.hash(response.Secret)
	return response, storeFailure(d.store.BeginVisit(link, ""))
}

func (d dashboardService) SignIn(ctx context.Context, _ *allotv1.SignInRequest) (*allotv1.SignInResponse, error) {
	link := requestOf(ctx).caller.visit
	if link == nil {
		return nil, errorf(connect.CodeFailedPrecondition, "only a link from `allot dashboard` signs in")
	}
	d.door.signingIn.Lock()
	defer d.door.signingIn.Unlock()
	session, err := d.findVisit(ctx, link.Hash) // another call may have used it meanwhile
	if err != nil {
		return nil, err
	}
	secret, now := rand.Text(), wallTime()
	session.Hash, session.SignedIn, session.Created, session.Expires = link.way.hash(secret), true, now, now.Add(sessionLife)
	if err := d.store.BeginVisit(session, link.Hash); err != nil {
		return nil, storeFailure(err)
	}
	d.log.Info("signed in to the dashboard", "user", session.User)
	return &allotv1.SignInResponse{Secret: secret}, nil
}

func (d dashboardService) SignOut(ctx context.Context, _ *allotv1.SignOutRequest) (*allotv1.SignOutResponse, error) {
	session := requestOf(ctx).caller.visit
	if session == nil {
		return nil, errorf(connect.CodeFailedPrecondition, "only a browser's session signs out")
	}
	return &allotv1.SignOutResponse{}, storeFailure(d.store.EndVisit(session.Hash))
}
