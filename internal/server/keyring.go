package server

import (
	"context"
	"errors"
	"sync"
	"time"

	"connectrpc.com/connect"

	"github.com/allot/allot/internal/base/unixuser"
	"github.com/allot/allot/internal/protocol/auth"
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
	store *store.Store
	keys  sync.Map // of *key, by id
}

// key is the server's half of a token.
type key struct {
	store.Token

	node string // if set, it is a borrowed worker's, and good for that node alone

	// valid ends, with an error for the token's holder, when the token is revoked.
	valid  context.Context
	revoke func()

	mu       sync.Mutex
	groups   []string
	lookedUp time.Time
}

// keyring returns that of the current term, and reads it if this is its first use.
func (s *Server) keyring(ctx context.Context) (*keyring, error) {
	s.door.loading.Lock()
	defer s.door.loading.Unlock()
	if keys := s.door.keys.Load(); keys != nil && keys.store == s.store {
		return keys, nil
	}
	tokens, err := view(ctx, s.store, store.Reader.Tokens)
	if err != nil {
		return nil, err
	}
	loans, err := view(ctx, s.store, store.Reader.Loans)
	if err != nil {
		return nil, err
	}
	keys := &keyring{store: s.store}
	for _, loan := range loans {
		keys.lend(loan)
	}
	for _, token := range tokens {
		keys.add(token)
	}
	s.door.keys.Store(keys)
	return keys, nil
}

func (r *keyring) add(token store.Token) { r.keys.Store(token.ID, newKey(token)) }

func newKey(token store.Token) *key {
	valid, end := context.WithCancelCause(context.Background())
	k := &key{Token: token, valid: valid}
	k.revoke = func() { end(errorf(connect.CodeUnauthenticated, "token %s has been revoked", k.ID)) }
	if !token.Revoked.IsZero() {
		k.revoke()
	}
	return k
}

// find returns nil if no token has the id.
func (r *keyring) find(id string) *key {
	found, _ := r.keys.Load(id)
	k, _ := found.(*key)
	return k
}

// check returns the key of a token that is good now.
func (r *keyring) check(token *auth.Token) (*key, error) {
	k := r.find(string(token.ID))
	if k == nil || !token.Matches(k.Hash) {
		return nil, errorf(connect.CodeUnauthenticated, "this server did not make the token")
	}
	return k, k.err()
}

// err says why the token is good no longer, if it is not.
func (k *key) err() error {
	if k.valid.Err() == nil && !k.Expires.IsZero() && !time.Now().Before(k.Expires) {
		return k.expiry()
	}
	return context.Cause(k.valid)
}

func (k *key) expiry() error {
	return errorf(connect.CodeUnauthenticated, "token %s expired at %s", k.ID, k.Expires.UTC().Format(time.RFC3339))
}

// bound returns a context that also ends with the token, and has k.err as its cause.
func (k *key) bound(ctx context.Context) (_ context.Context, release func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	unwatch := context.AfterFunc(k.valid, func() { cancel(context.Cause(k.valid)) })
	if k.Expires.IsZero() {
		return ctx, func() { unwatch(); cancel(nil) }
	}
	expiry := time.AfterFunc(time.Until(k.Expires), func() { cancel(k.expiry()) })
	return ctx, func() { expiry.Stop(); unwatch(); cancel(nil) }
}

// unixGroups returns none for a user who has no account on the server's machine.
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
