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
	// Between polls, PollNodes pauses for pollPauseFactor times as long as the last one took, within these
	// bounds. That keeps the load on the server of a large cluster low.
	minPollPause    = time.Second
	pollPauseFactor = 10
	maxPollPause    = 5 * time.Second
)

// NodeList is the result of one poll: the nodes, or the error that kept them from being listed.
type NodeList struct {
	Nodes []*allotv1.Node
	Err   error
}

// Refused reports whether the server has refused the caller, so that further polls are of no use.
func (l NodeList) Refused() bool {
	code := connect.CodeOf(l.Err)
	return code == connect.CodeUnauthenticated || code == connect.CodePermissionDenied
}

// PollNodes lists the nodes that match the patterns again and again until ctx ends, and sends each
// result. It sets api.OnOutage, to report an outage while a call is still being retried.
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
			matches, _ := path.Match(pattern, n.GetName()) // a malformed pattern is taken as a plain name
			return matches || pattern == n.GetName()
		})
	})
}
