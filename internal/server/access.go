package server

import (
	"context"
	"errors"
	"net"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"

	"connectrpc.com/connect"

	"github.com/allot/allot/internal/base/unixsock"
	"github.com/allot/allot/internal/base/unixuser"
	"github.com/allot/allot/internal/model/queue"
	"github.com/allot/allot/internal/protocol/auth"
	"github.com/allot/allot/internal/server/web"
)

// caller is who makes a request.
type caller struct {
	queue.User // a worker or a scraper has none

	admin   bool
	worker  bool
	scraper bool   // it holds a metrics token
	key     *key   // nil for the socket's peer
	visit   *visit // nil but for a browser
}

// String names the caller in messages, and tells callers apart for their limits.
func (c caller) String() string {
	if c.worker || c.scraper {
		return c.key.Kind + " token " + c.key.ID
	}
	return c.Name
}

// peer is the Unix user at the other end of a connection, with their Unix groups.
type peer struct {
	queue.User

	uid, gid int
}

func peerOf(conn net.Conn) (peer, error) {
	socket, ok := conn.(*net.UnixConn)
	if !ok {
		return peer{}, errorf(connect.CodeUnauthenticated, "this call needs a token: set %s, or send the header Authorization: Bearer TOKEN", auth.TokenVariable)
	}
	credentials, err := unixsock.Peer(socket)
	if err != nil {
		return peer{}, errorf(connect.CodeUnauthenticated, "the server cannot tell who is calling: %w", err)
	}
	return unixPeer(credentials.UID, credentials.GID)
}

func unixPeer(uid, gid int) (peer, error) {
	found, err := unixuser.LookupID(uid)
	if errors.Is(err, unixuser.ErrUnknown) {
		found, err = unixuser.User{Name: strconv.Itoa(uid), Groups: []string{strconv.Itoa(gid)}}, nil
	}
	return peer{queue.User{Name: found.Name, Groups: found.Groups}, uid, gid}, withCode(connect.CodeUnavailable, err)
}

// identify returns the holder of the request's token or session or, if it has none, the socket's peer.
func (s *Server) identify(r *http.Request) (caller, error) {
	if secret, fromBrowser := web.Secret(r); fromBrowser {
		return s.identifyBrowser(r, secret)
	}
	settings := s.settings.Load()
	header := r.Header.Get("Authorization")
	if header == "" {
		p, err := connectionOf(r.Context()).peer()
		if err != nil {
			return caller{}, err
		}
		return settings.peerCaller(p), nil
	}
	key, err := s.findKey(r.Context(), header)
	if err != nil {
		return caller{}, err
	}
	return settings.holderOf(key)
}

func (s *settings) peerCaller(p peer) caller {
	return s.complete(caller{User: p.User, admin: p.uid == 0 || p.uid == os.Geteuid()})
}

func (s *settings) holderOf(key *key) (_ caller, err error) {
	switch key.Kind {
	case workerKind:
		return caller{worker: true, key: key}, nil
	case metricsKind:
		return caller{scraper: true, key: key}, nil
	}
	who := caller{User: queue.User{Name: key.User}, admin: key.Admin, key: key}
	if s.Groups == nil {
		who.Groups, err = key.unixGroups()
	}
	return s.complete(who), withCode(connect.CodeUnavailable, err)
}

func bearer(header string) (*auth.Token, error) {
	scheme, text, _ := strings.Cut(header, " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return nil, errors.New("write the header as Authorization: Bearer TOKEN")
	}
	return auth.ParseToken(text)
}

func (s *Server) findKey(ctx context.Context, header string) (*key, error) {
	token, err := bearer(header)
	if err != nil {
		return nil, connect.NewError(connect.CodeUnauthenticated, err)
	}
	keys, err := s.keyring(ctx)
	if err != nil {
		return nil, err
	}
	return keys.check(token)
}

// discreet cuts the cause of an outage, which names the database, down to its first
// clause, unless the caller is on the socket or had a good token in the last term.
func (d *door) discreet(r *http.Request, outage error) error {
	token, err := bearer(r.Header.Get("Authorization"))
	if keys := d.keys.Load(); err == nil && keys != nil {
		if _, err := keys.check(token); err == nil {
			return outage
		}
	}
	if _, fromBrowser := web.Secret(r); r.TLS == nil && !fromBrowser {
		return outage
	}
	clause, _, _ := strings.Cut(outage.Error(), ": ")
	return errors.New(clause)
}

// complete adds what the server file says of a user.
func (s *settings) complete(who caller) caller {
	if s.Groups != nil {
		who.Groups = s.groupsByUser[who.Name]
	}
	who.admin = who.admin || slices.ContainsFunc(s.Admins, func(entry string) bool {
		if group, isGroup := strings.CutPrefix(entry, "@"); isGroup {
			return slices.Contains(who.Groups, group)
		}
		return entry == who.Name
	})
	return who
}
