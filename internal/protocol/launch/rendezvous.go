package launch

import (
	"net"
	"slices"
	"strings"

	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/protocol/wire"
)

// maxVariableBytes is Linux's MAX_ARG_STRLEN. A longer variable fails the launch.
const maxVariableBytes = 128 << 10

const loopback = "127.0.0.1"

// joinGang tells a member its rank, and where the others are. namePort adds the port later.
//
// To frameworks, each member is a node of its own that sees only its own GPUs. A gang then looks the
// same however it is spread. Every way of picking a card (by LOCAL_RANK, by rank modulo the number of
// cards, or under a launcher) picks one of the member's. NCCL can reach a neighbour's card without
// seeing it.
func (a *assembly) joinGang() {
	t := a.task
	if !t.stage.Gang {
		return
	}
	rank, host := t.attempt.Ordinal, t.meetingHost()
	a.launch.Rendezvous = &wire.Rendezvous{Host: host, Port: int32(t.Port), Elastic: t.stage.Elastic()}

	hosts := make([]string, len(t.Members))
	localRank, localSize := 0, 0
	for i := range t.Members {
		member := &t.Members[i]
		hosts[i] = member.Host
		if i == rank {
			localRank = localSize
		}
		if member.Node == t.Members[rank].Node {
			localSize++
		}
	}
	if list := strings.Join(hosts, ","); len("ALLOT_HOSTS=")+len(list) < maxVariableBytes {
		a.env.Set("ALLOT_HOSTS", list)
	}
	a.env.Set("ALLOT_ROLE", t.role.Name)
	a.env.Set("ALLOT_LOCAL_RANK", itoa(localRank))
	a.env.Set("ALLOT_LOCAL_SIZE", itoa(localSize))

	a.impose("RANK", itoa(rank))
	a.impose("NODE_RANK", itoa(rank))
	a.impose("WORLD_SIZE", itoa(len(t.Members)))
	a.impose("LOCAL_RANK", "0")
	a.impose("LOCAL_WORLD_SIZE", "1")
	a.impose("MASTER_ADDR", host)
	a.shareFence()
}

// meetingHost returns rank 0's host. If all members share that host, and any later ones must, it returns
// loopback, since a host's name need not resolve.
func (t *task) meetingHost() string {
	host := t.Members[0].Host
	mayLeaveHost := t.stage.Elastic() && !t.oneHost && len(t.stage.Nodes) != 1
	if mayLeaveHost || slices.ContainsFunc(t.Members, func(other state.Member) bool { return other.Node != "" && other.Host != host }) {
		return host
	}
	return loopback
}

// namePort completes a gang's address, now that a port has been chosen.
func (a *assembly) namePort() {
	if a.launch.Rendezvous == nil {
		return
	}
	port := itoa(a.supervisor.Port)
	a.impose("MASTER_PORT", port)
	a.impose("PET_MASTER_PORT", port)
	a.impose("JAX_COORDINATOR_ADDRESS", a.meetingAddress())
	if a.launch.Rendezvous.Host == loopback {
		a.propose("JAX_COORDINATOR_BIND_ADDRESS", a.meetingAddress()) // otherwise JAX listens to the whole network
	}
}

func (a *assembly) meetingAddress() string {
	return net.JoinHostPort(a.launch.Rendezvous.Host, itoa(a.supervisor.Port))
}
