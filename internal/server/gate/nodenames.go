package gate

import (
	"context"
	"errors"

	"connectrpc.com/connect"

	"github.com/allot/allot/internal/server/rpc"
	"github.com/allot/allot/internal/server/store"
)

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
	return rpc.Errorf(connect.CodePermissionDenied, "the name %s belongs to %s: choose another with --node-name, or have an administrator run `allot node remove %s`", node, holder, node)
}
