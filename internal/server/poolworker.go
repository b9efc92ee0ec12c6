package server

import (
	"fmt"
	"slices"

	"connectrpc.com/connect"

	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/server/gate"
	"github.com/allot/allot/internal/server/rpc"
)

// checkPoolWorker is a session's Vet, and runs in the loop. It gives the node of a pool's worker the
// pool's partition, labels and users, whatever the worker reports. It keeps other workers from taking
// that node's name.
func (s *Server) checkPoolWorker(node *state.NodeSpec, incarnation string, who gate.Caller) error {
	_, poolNode := who.Credential()
	settings := s.settings.Load().Sched.Pools
	w, hasPoolToken := s.loop.pools.workers[node.Name], poolNode != ""
	switch {
	case w == nil && !hasPoolToken:
		return nil
	case w == nil:
		return rpc.Errorf(connect.CodePermissionDenied, "this worker has been returned to its engine")
	case !hasPoolToken:
		return gate.NameOwnedError(node.Name, "pool "+w.Pool)
	}
	// An engine may show the token to other people. They do not know the incarnation, which the worker
	// drew at random. A pool's worker is never started again, so another incarnation is an impostor.
	if known, err := s.loop.core.Node(node.Name); err == nil && known.Incarnation != "" && known.Incarnation != incarnation {
		return rpc.Errorf(connect.CodePermissionDenied, "another process has already joined with this borrowed worker's token")
	}
	node.Pool, node.Partition = w.Pool, w.source.Partition
	if w.source.settings == nil {
		return nil // its source is retiring, so the node is drained and need meet no promise
	}
	promised := settings[slices.IndexFunc(settings, func(p state.Pool) bool { return p.Name == w.Pool })]
	w.refusal = shortfall(node, &promised)
	if w.refusal != "" {
		w.source.driver.Wake()
		return rpc.Errorf(connect.CodeFailedPrecondition, "%s", w.refusal)
	}
	node.Labels, node.Users = promised.Labels, promised.Users
	return nil
}

// shortfall says how a node falls short of its pool's description, or returns nothing. The core counts
// on that description, so with such nodes the pool would grow without ever helping. GPUs that have no
// model or memory are given the pool's.
func shortfall(node *state.NodeSpec, promised *state.Pool) string {
	users := promised.Users
	if acl := promised.Submitters; users == nil && acl != nil && !acl.IsOpen() && len(acl.Groups) == 0 {
		users = acl.Users
	}
	if len(node.Users) > 0 && (users == nil || slices.ContainsFunc(users, func(user string) bool { return !slices.Contains(node.Users, user) })) {
		return fmt.Sprintf("a worker runs as %s, and only root can run tasks as their submitters: set run_as: worker, or have it run as root", node.Users[0])
	}
	if has, wants := node.Capacity.Vector().String(), promised.Worker.Vector().String(); has != wants {
		return fmt.Sprintf("a worker offers %s, not the pool's %s", has, wants)
	}
	at := slices.IndexFunc(promised.Worker.Devices, isGPU)
	for i := range node.Capacity.Devices {
		d := &node.Capacity.Devices[i]
		if !isGPU(*d) {
			continue
		}
		card := promised.Worker.Devices[at]
		if d.Model == "" {
			d.Model = card.Model
		}
		if d.Memory == 0 {
			d.Memory = card.Memory
		}
		if d.Memory < card.Memory {
			return fmt.Sprintf("a worker's GPU has %s of memory, less than the pool's gpu_memory of %s", d.Memory, card.Memory)
		}
	}
	return ""
}

func isGPU(d resource.Device) bool { return d.Name == resource.GPU }
