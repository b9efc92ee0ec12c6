package launch

import (
	"slices"
	"strings"

	"github.com/allot/allot/internal/job"
	"github.com/allot/allot/internal/lazy"
	"github.com/allot/allot/internal/resource"
	"github.com/allot/allot/internal/sched"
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

// setVariables sets all that lets members find each other but the port, which
// the node adds.
func (m member) setVariables(env *environment) {
	hosts := make([]string, len(m.gang))
	for rank := range m.gang {
		hosts[rank] = m.gang[rank].Host
	}
	if entry := "ALLOT_HOSTS=" + strings.Join(hosts, ","); len(entry) < maxVariableBytes {
		env.put("ALLOT_HOSTS", entry)
	}
	visible, localRank, localSize := m.localView()
	env.set(visibleGPUs, strings.Join(visible, ","))
	env.set("ALLOT_ROLE", m.role.Name)
	env.set("RANK", itoa(m.rank))
	env.set("WORLD_SIZE", itoa(len(m.gang)))
	env.set("LOCAL_RANK", itoa(localRank))
	env.set("LOCAL_WORLD_SIZE", itoa(localSize))
	env.set("MASTER_ADDR", m.meetingHost())

	// torchrun takes the defaults of its flags from these. Each member is a node to it.
	env.set("PET_NNODES", itoa(len(m.gang)))
	env.set("PET_NODE_RANK", itoa(m.rank))
	env.set("PET_NPROC_PER_NODE", itoa(max(1, len(m.gpusOf(m.rank)))))
	env.set("PET_MASTER_ADDR", m.meetingHost())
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
