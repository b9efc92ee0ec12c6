package client

import (
	"context"
	"path"
	"slices"
	"time"

	"connectrpc.com/connect"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/base/pace"
)

const (
	// A watch rests between looks for restTime, or for restFactor times as long as the last took.
	minPollPause    = time.Second
	pollPauseFactor = 10
	maxPollPause    = 5 * time.Second
)

// NodeList is the nodes at one time, or why they cannot be had.
type NodeList struct {
	Nodes []*allotv1.Node
	Err   error
}

// Refused reports whether the server has refused, as opposed to being away.
func (l NodeList) Refused() bool {
	code := connect.CodeOf(l.Err)
	return code == connect.CodeUnauthenticated || code == connect.CodePermissionDenied
}

// PollNodes sends the nodes that match again and again, until ctx ends.
func PollNodes(ctx context.Context, api *Client, patterns []string) <-chan NodeList {
	lists := make(chan NodeList)
	send := func(l NodeList) {
		select {
		case lists <- l:
		case <-ctx.Done():
		}
	}
	api.OnOutage = func(_ context.Context, _ int, cause error) { send(NodeList{Err: cause}) }
	go func() {
		for rest := minPollPause; pace.Sleep(ctx, rest); {
			began := time.Now()
			list, err := api.ListNodes(ctx, &allotv1.ListNodesRequest{})
			rest = min(max(minPollPause, pollPauseFactor*time.Since(began)), maxPollPause)
			send(NodeList{MatchNodes(list.GetNodes(), patterns), err})
		}
	}()
	return lists
}

// MatchNodes returns the nodes whose names match any of the patterns, or all if there are none.
func MatchNodes(nodes []*allotv1.Node, patterns []string) []*allotv1.Node {
	return slices.DeleteFunc(slices.Clone(nodes), func(n *allotv1.Node) bool {
		return len(patterns) > 0 && !slices.ContainsFunc(patterns, func(pattern string) bool {
			matches, _ := path.Match(pattern, n.GetName()) // one that is malformed is just a name
			return matches || pattern == n.GetName()
		})
	})
}
