package cli

import (
	"bytes"
	"context"
	"io"
	"time"

	"connectrpc.com/connect"
	"github.com/spf13/cobra"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/base/pace"
	"github.com/allot/allot/internal/cli/client"
)

const (
	// A watch rests between looks for restTime, or for restFactor times as long as the last took.
	restTime    = time.Second
	restFactor  = 10
	longestRest = 5 * time.Second
)

// look is the nodes at one time, or why they cannot be had.
type look struct {
	nodes []*allotv1.Node
	err   error
}

// hopeless reports whether the server has refused, as opposed to being away.
func (l look) hopeless() bool {
	code := connect.CodeOf(l.err)
	return code == connect.CodeUnauthenticated || code == connect.CodePermissionDenied
}

// keepLooking sends the nodes that match again and again, until ctx ends.
func keepLooking(ctx context.Context, api *client.Client, patterns []string) <-chan look {
	looks := make(chan look)
	send := func(l look) {
		select {
		case looks <- l:
		case <-ctx.Done():
		}
	}
	api.OnOutage = func(_ context.Context, _ int, cause error) { send(look{err: cause}) }
	go func() {
		for rest := restTime; pace.Sleep(ctx, rest); {
			began := time.Now()
			list, err := api.ListNodes(ctx, &allotv1.ListNodesRequest{})
			rest = min(max(restTime, restFactor*time.Since(began)), longestRest)
			send(look{matching(list.GetNodes(), patterns), err})
		}
	}()
	return looks
}

// printChanges writes what show makes of the nodes, each time that this has changed.
func printChanges(cmd *cobra.Command, first look, looks <-chan look, show func(io.Writer, []*allotv1.Node) error) error {
	var last []byte
	for l, away := first, false; ; l, away = <-looks, l.err != nil {
		var text bytes.Buffer
		switch {
		case l.hopeless():
			return l.err
		case l.err != nil && !away:
			note(cmd, "waiting for the server: %s", describe(l.err))
		case l.err == nil:
			if err := show(&text, l.nodes); err != nil {
				return err
			}
			if bytes.Equal(text.Bytes(), last) {
				continue
			}
			if _, err := cmd.OutOrStdout().Write(text.Bytes()); err != nil {
				return err
			}
			last = text.Bytes()
		}
	}
}
