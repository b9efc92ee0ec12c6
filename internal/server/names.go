package server

import (
	"context"
	"errors"

	"connectrpc.com/connect"

	"github.com/allot/allot/internal/server/store"
)

// socketCredential is what workers without a token share. No token has it as its id.
const socketCredential = "socket"

// authorizeWorker returns an error unless the caller may speak for a node. A name
// belongs to the first credential to use it, until the node is removed or that
// token has ended.
func (s *Server) authorizeWorker(ctx context.Context, node string) error {
	credential := socketCredential
	if key := requestOf(ctx).caller.key; key != nil && key.node == node {
		return nil
	} else if key != nil && key.node != "" {
		return errorf(connect.CodePermissionDenied, "this token is good only for node %s", key.node)
	} else if key != nil {
		credential = key.ID
	}
	holderOf := func(r store.Reader) (string, error) { return r.NodeCredential(node) }
	if holder, _ := view(ctx, s.store, holderOf); holder == credential {
		return nil // a worker that comes back does not wait for the writes of new ones
	}
	keys, err := s.keyring(ctx)
	if err != nil {
		return err
	}
	s.door.naming.Lock()
	defer s.door.naming.Unlock()
	holder, err := view(ctx, s.store, holderOf)
	switch key := keys.find(holder); {
	case errors.Is(err, store.ErrNotFound):
		return storeFailure(s.store.BindNode(node, credential))
	case err != nil || holder == credential:
		return err
	case holder == socketCredential:
		return errNameOwned(node, "a worker on the server's socket")
	case key != nil && key.err() == nil:
		return errNameOwned(node, "token "+holder)
	}
	if err := s.store.UnbindNode(node); err != nil {
		return storeFailure(err)
	}
	return storeFailure(s.store.BindNode(node, credential))
}

func errNameOwned(node, holder string) error {
	return errorf(connect.CodePermissionDenied, "the name %s belongs to %s: choose another with --node-name, or have an administrator run `allot node remove %s`", node, holder, node)
}
