package launch

import (
	"net"
	"slices"
	"strings"

	"github.com/allot/allot/internal/job"
	"github.com/allot/allot/internal/lazy"
	"github.com/allot/allot/internal/resource"
	"github.com/allot/allot/internal/sched"
	"github.com/allot/allot/internal/taskenv"
	"github.com/allot/allot/internal/wire"
)

// maxVariableBytes is Linux's MAX_ARG_STRLEN. A longer variable fails the launch.
const maxVariableBytes = 128 << 10

var torchrunPattern = lazy.Regexp(`\b(torchrun|torch\.distributed\.(run|launch))\b`)

// member is one rank's view of its gang.
type member struct {
	gang []sched.Member
	rank int
	role job.Role
}

// joinGang sets all that lets a gang's members find each other but the port.
func (a *assembly) joinGang() {
	t, env := a.task, a.env
	if !t.stage.Gang {
		return
	}
	m := member{t.Members, t.attempt.Ordinal, t.role}
	a.launch.Rendezvous = &wire.Rendezvous{Host: m.meetingHost(), Port: int32(t.Port)}
	hosts := make([]string, len(m.gang))
	for rank := range m.gang {
		hosts[rank] = m.gang[rank].Host
	}
	if list := strings.Join(hosts, ","); len("ALLOT_HOSTS=")+len(list) < maxVariableBytes {
		env.Set("ALLOT_HOSTS", list)
	}
	visible, localRank, localSize := m.localView()
	env.Set(taskenv.VisibleGPUs, strings.Join(visible, ","))
	env.Set("ALLOT_ROLE", m.role.Name)
	env.Set("RANK", itoa(m.rank))
	env.Set("WORLD_SIZE", itoa(len(m.gang)))
	env.Set("LOCAL_RANK", itoa(localRank))
	env.Set("LOCAL_WORLD_SIZE", itoa(localSize))
	env.Set("MASTER_ADDR", m.meetingHost())

	// torchrun takes the defaults of its flags from these. Each member is a node to it.
	env.Set("PET_NNODES", itoa(len(m.gang)))
	env.Set("PET_NODE_RANK", itoa(m.rank))
	env.Set("PET_NPROC_PER_NODE", itoa(max(1, len(m.gpusOf(m.rank)))))
	env.Set("PET_MASTER_ADDR", m.meetingHost())
}

// namePort completes a gang's address, now that a port has been chosen.
func (a *assembly) namePort() {
	if a.launch.Rendezvous == nil {
		return
	}
	port := itoa(a.supervisor.Port)
	a.env.Set("MASTER_PORT", port)
	a.env.Set("PET_MASTER_PORT", port)
	a.env.Set("JAX_COORDINATOR_ADDRESS", net.JoinHostPort(a.launch.Rendezvous.Host, port))
}

// meetingHost is rank 0's host, or loopback if all share it: a host's name need
// not resolve.
func (m member) meetingHost() string {
	host := m.gang[0].Host
	if slices.ContainsFunc(m.gang, func(other sched.Member) bool { return other.Host != host }) {
		return host
	}
	return "127.0.0.1"
}

func (m member) gpusOf(rank int) []string { return addresses(m.gang[rank].Devices, resource.GPU) }

func isSlice(address string) bool { return resource.Device{Address: address}.IsSlice() }

// localView returns the GPUs that the member sees, and its place among the members
// on its node. If it has GPUs, localRank is the position of its first in visible.
func (m member) localView() (visible []string, localRank, localSize int) {
	own := m.gpusOf(m.rank)
	if len(own) > 1 || slices.ContainsFunc(own, isSlice) {
		return own, 0, 1
	}
	var neighbours []int
	for rank := range m.gang {
		if m.gang[rank].Node == m.gang[m.rank].Node {
			neighbours = append(neighbours, rank)
		}
	}
	if len(own) == 0 {
		return nil, slices.Index(neighbours, m.rank), len(neighbours)
	}
	// NCCL needs its peers' GPUs in view. torchrun, however, gives its one child
	// LOCAL_RANK=0 whatever it was given, so there the member's own goes first.
	if slices.ContainsFunc(m.role.Command, mentionsTorchrun) {
		visible = own
	}
	// Those of members with one GPU lead, so that their local ranks have no gaps.
	for _, single := range []bool{true, false} {
		for _, rank := range neighbours {
			gpus := m.gpusOf(rank)
			for _, gpu := range gpus {
				if (len(gpus) == 1) == single && !isSlice(gpu) && !slices.Contains(visible, gpu) {
					visible = append(visible, gpu)
				}
			}
		}
	}
	return visible, slices.Index(visible, own[0]), len(neighbours)
}
