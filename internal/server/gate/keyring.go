package gate

import (
	"context"
	"errors"
	"strings"
	"sync"
	"time"

	"connectrpc.com/connect"

	"github.com/allot/allot/internal/base/unixuser"
	"github.com/allot/allot/internal/protocol/auth"
	"github.com/allot/allot/internal/server/rpc"
	"github.com/allot/allot/internal/server/store"
)

// The kinds of token, as the store names them.
const (
	userKind    = "user"
	workerKind  = "worker"
	metricsKind = "metrics"
)

// groupsFresh is how long a token's Unix groups are remembered.
const groupsFresh = 10 * time.Second

// keyring has the tokens of one term in memory. Only the leader changes them, so
// it cannot fall behind the store.
type keyring struct {
	keys sync.Map // of *key, by id
}

// key is what the server keeps of a token: its hash, and whether it is still good.
type key struct {
	store.Token

	node string // if set, the token is a pool's worker's, and good for that node alone

	// valid ends, with an error for the token's holder, when the token is revoked.
	valid  context.Context
	revoke func()

	mu       sync.Mutex
	groups   []string
	lookedUp time.Time
}

func loadKeyring(r store.Reader) (*keyring, error) {
	keys := new(keyring)
	workers, err := r.PoolWorkers()
	if err != nil {
		return nil, err
	}
	for _, w := range workers {
		keys.addPoolWorker(w)
	}
	tokens, err := r.Tokens()
	for _, token := range tokens {
		keys.keys.Store(token.ID, newKey(token))
	}
	return keys, err
}

// newToken returns a token whose id no other has.
func (r *keyring) newToken(pin auth.Pin) *auth.Token {
	for {
		if token := auth.NewToken(pin); r.find(string(token.ID)) == nil {
			return token
		}
	}
}

// addPoolWorker adds the token of a pool's worker, which is good for its node alone.
func (r *keyring) addPoolWorker(w store.PoolWorker) {
	k := newKey(store.Token{ID: w.TokenID, Hash: w.TokenHash, Kind: workerKind})
	k.node = w.Node
	r.keys.Store(k.ID, k)
}

// IssuePoolToken makes the token of a pool's new worker, and notes its id and hash in w for the caller to store.
func (g *Gate) IssuePoolToken(w *store.PoolWorker, pin auth.Pin) *auth.Token {
	keys := g.keys.Load()
	token := keys.newToken(pin)
	w.TokenID, w.TokenHash = string(token.ID), token.Hash()
	keys.addPoolWorker(*w)
	return token
}

// RevokePoolToken ends the token of a worker that has gone back to its engine.
func (g *Gate) RevokePoolToken(w store.PoolWorker) {
	keys := g.keys.Load()
	keys.find(w.TokenID).revoke()
	keys.keys.Delete(w.TokenID)
}

func newKey(token store.Token) *key {
	valid, end := context.WithCancelCause(context.Background())
	k := &key{Token: token, valid: valid}
	k.revoke = func() { end(rpc.Errorf(connect.CodeUnauthenticated, "token %s has been revoked", k.ID)) }
	if !token.Revoked.IsZero() {
		k.revoke()
	}
	return k
}

// find returns the key of the token with an id, or nil if there is none.
func (r *keyring) find(id string) *key {
	found, _ := r.keys.Load(id)
	k, _ := found.(*key)
	return k
}

// check returns the key of the token in an Authorization header, if that token is good now.
func (r *keyring) check(header string) (*key, error) {
	scheme, text, _ := strings.Cut(header, " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return nil, rpc.Errorf(connect.CodeUnauthenticated, "write the header as Authorization: Bearer TOKEN")
	}
	token, err := auth.ParseToken(text)
	if err != nil {
		return nil, connect.NewError(connect.CodeUnauthenticated, err)
	}
	k := r.find(string(token.ID))
	if k == nil || !token.Matches(k.Hash) {
		return nil, rpc.Errorf(connect.CodeUnauthenticated, "this server did not make the token")
	}
	return k, k.err()
}

// err returns an error if the token has been revoked or has expired.
func (k *key) err() error {
	if k.valid.Err() == nil && !k.Expires.IsZero() && !time.Now().Before(k.Expires) {
		return k.expiry()
	}
	return context.Cause(k.valid)
}

func (k *key) expiry() error {
	return rpc.Errorf(connect.CodeUnauthenticated, "token %s expired at %s", k.ID, k.Expires.UTC().Format(time.RFC3339))
}

// bound returns a context that also ends when the token does, with k.err as its cause.
func (k *key) bound(ctx context.Context) (_ context.Context, release func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	unwatch := context.AfterFunc(k.valid, func() { cancel(context.Cause(k.valid)) })
	if k.Expires.IsZero() {
		return ctx, func() { unwatch(); cancel(nil) }
	}
	expiry := time.AfterFunc(time.Until(k.Expires), func() { cancel(k.expiry()) })
	return ctx, func() { expiry.Stop(); unwatch(); cancel(nil) }
}

// unixGroups returns the groups of the token's user on the server's machine, or none if there is no
// such Unix user.
func (k *key) unixGroups() ([]string, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if time.Since(k.lookedUp) > groupsFresh {
		found, err := unixuser.Lookup(k.User)
		if err != nil && !errors.Is(err, unixuser.ErrUnknown) {
			return nil, err
		}
		k.groups, k.lookedUp = found.Groups, time.Now()
	}
	return k.groups, nil
}
