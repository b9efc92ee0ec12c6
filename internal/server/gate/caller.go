package gate

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"

	"connectrpc.com/connect"

	"github.com/allot/allot/internal/base/unixsock"
	"github.com/allot/allot/internal/base/unixuser"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/queue"
	"github.com/allot/allot/internal/protocol/auth"
	"github.com/allot/allot/internal/server/rpc"
	"github.com/allot/allot/internal/server/store"
	"github.com/allot/allot/internal/server/web"
)

// Caller is who makes a request.
type Caller struct {
	queue.User // empty for a worker or a scraper

	Admin   bool
	worker  bool
	scraper bool          // it holds a metrics token
	key     *key          // nil for a Unix user on the socket
	browser *browser      // nil unless the request comes from the dashboard
	attempt job.AttemptID // set if a worker has passed the request on from this attempt; key is then the worker's
	resizes job.ID        // set if that attempt is no allocation's: it may only read and resize this job
}

// String names the caller in messages, and tells callers apart for their limits.
func (c Caller) String() string {
	if c.worker || c.scraper {
		return c.key.Kind + " token " + c.key.ID
	}
	if c.attempt != 0 {
		return fmt.Sprintf("%s, from inside a job (attempt %d),", c.Name, c.attempt)
	}
	return c.Name
}

// IsServerSecret reports whether an entry of the caller's environment is a secret of allot's, which
// must not reach tasks. PGPASSWORD is normally a user's own, but an administrator may submit from the
// shell that started the server. It is compared with the server's only for administrators, since others
// could use that to try guesses.
func (c Caller) IsServerSecret(entry string) bool {
	name, value, _ := strings.Cut(entry, "=")
	return name == auth.TokenVariable || name == auth.StoreVariable || name == "PGPASSWORD" && c.Admin && value == os.Getenv(name)
}

// Credential returns what a worker has shown: its token's id, or a name that all workers on the socket share.
// For a pool's worker it also returns the one node that the token is good for.
func (c Caller) Credential() (id, poolNode string) {
	if c.key == nil {
		return socketCredential, ""
	}
	return c.key.ID, c.key.node
}

// TokenEnded reports whether the caller's token has been revoked or has expired since it was shown.
func (c Caller) TokenEnded() bool { return c.key != nil && c.key.err() != nil }

// peer is the Unix user at the other end of a connection, with their Unix groups.
type peer struct {
	queue.User

	uid, gid int
}

func peerOf(conn net.Conn) (peer, error) {
	socket, ok := conn.(*net.UnixConn)
	if !ok {
		return peer{}, rpc.Errorf(connect.CodeUnauthenticated, "this call needs a token: set %s, or send the header Authorization: Bearer TOKEN", auth.TokenVariable)
	}
	credentials, err := unixsock.Peer(socket)
	if err != nil {
		return peer{}, rpc.Errorf(connect.CodeUnauthenticated, "the server cannot tell who is calling: %w", err)
	}
	return unixPeer(credentials.UID, credentials.GID)
}

func unixPeer(uid, gid int) (peer, error) {
	found, err := unixuser.LookupID(uid)
	if errors.Is(err, unixuser.ErrUnknown) {
		found, err = unixuser.User{Name: strconv.Itoa(uid), Groups: []string{strconv.Itoa(gid)}}, nil
	}
	return peer{queue.User{Name: found.Name, Groups: found.Groups}, uid, gid}, rpc.WithCode(connect.CodeUnavailable, err)
}

// identify returns the holder of the request's token or session or, if it has none, the socket's peer.
func (g *Gate) identify(r *http.Request) (Caller, error) {
	if secret, fromBrowser := web.Secret(r); fromBrowser {
		return g.identifyBrowser(r, secret)
	}
	settings := g.settings.Load()
	header := r.Header.Get("Authorization")
	if header == "" {
		p, err := connectionOf(r.Context()).peer()
		if err != nil {
			return Caller{}, err
		}
		return settings.peerCaller(p), nil
	}
	key, err := g.keys.Load().check(header)
	if err != nil {
		return Caller{}, err
	}
	return settings.holderOf(key)
}

func (s *settings) peerCaller(p peer) Caller {
	return s.complete(Caller{User: p.User, Admin: p.uid == 0 || p.uid == os.Geteuid()})
}

func (s *settings) holderOf(key *key) (_ Caller, err error) {
	switch key.Kind {
	case workerKind:
		return Caller{worker: true, key: key}, nil
	case metricsKind:
		return Caller{scraper: true, key: key}, nil
	}
	who := Caller{User: queue.User{Name: key.User}, Admin: key.Admin, key: key}
	if s.Groups == nil {
		who.Groups, err = key.unixGroups()
	}
	return s.complete(who), rpc.WithCode(connect.CodeUnavailable, err)
}

// RedactOutage cuts the cause of an outage, which names the database, down to its first
// clause, unless the caller is on the socket or had a good token in the last term.
func (g *Gate) RedactOutage(r *http.Request, outage error) error {
	if keys := g.keys.Load(); keys != nil {
		if _, err := keys.check(r.Header.Get("Authorization")); err == nil {
			return outage
		}
	}
	if _, fromBrowser := web.Secret(r); r.TLS == nil && !fromBrowser {
		return outage
	}
	clause, _, _ := strings.Cut(outage.Error(), ": ")
	return errors.New(clause)
}

// complete adds the groups and the rights that the server file gives a user.
func (s *settings) complete(who Caller) Caller {
	if s.Groups != nil {
		who.Groups = s.groupsByUser[who.Name]
	}
	who.Admin = who.Admin || slices.ContainsFunc(s.Admins, func(entry string) bool {
		if group, isGroup := strings.CutPrefix(entry, "@"); isGroup {
			return slices.Contains(who.Groups, group)
		}
		return entry == who.Name
	})
	return who
}

// socketCredential is the credential that all workers without a token share. No token has it as its id.
const socketCredential = "socket"

// AuthorizeWorker returns an error unless the caller may speak for a node. A name
// belongs to the first credential to use it, until the node is removed or that
// token has ended.
func (g *Gate) AuthorizeWorker(ctx context.Context, node string) error {
	credential, poolNode := RequestOf(ctx).Caller.Credential()
	if poolNode == node {
		return nil
	} else if poolNode != "" {
		return rpc.Errorf(connect.CodePermissionDenied, "this token is good only for node %s", poolNode)
	}
	holderOf := func(r store.Reader) (string, error) { return r.NodeCredential(node) }
	if holder, _ := rpc.View(ctx, g.store, holderOf); holder == credential {
		return nil // a worker that comes back does not wait for the writes of new ones
	}
	g.naming.Lock()
	defer g.naming.Unlock()
	holder, err := rpc.View(ctx, g.store, holderOf)
	switch key := g.keys.Load().find(holder); {
	case errors.Is(err, store.ErrNotFound):
		return rpc.StoreError(g.store.BindNode(node, credential))
	case err != nil || holder == credential:
		return err
	case holder == socketCredential:
		return NameOwnedError(node, "a worker on the server's socket")
	case key != nil && key.err() == nil:
		return NameOwnedError(node, "token "+holder)
	}
	if err := g.store.UnbindNode(node); err != nil {
		return rpc.StoreError(err)
	}
	return rpc.StoreError(g.store.BindNode(node, credential))
}

// NameOwnedError refuses a worker a name that belongs to somebody else.
func NameOwnedError(node, holder string) error {
	return rpc.Errorf(connect.CodePermissionDenied,
		"the name %s belongs to %s: choose another with --node-name, or have an administrator run `allot node remove %s`", node, holder, node)
}
