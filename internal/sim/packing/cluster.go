package main

import (
	"errors"
	"fmt"
	"slices"

	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/model/state"
)

// machine is what is free on one node. The benchmark counts this itself, apart from any policy.
type machine struct {
	spec    state.NodeSpec
	model   string
	cpus    resource.Amount
	memory  resource.MiB
	gpus    []resource.Amount
	version int // counts its changes
}

func (m *machine) suits(s *shape) bool {
	return m.cpus >= s.cpus && m.memory >= s.memory && (len(s.models) == 0 || slices.Contains(s.models, m.model))
}

func (m *machine) fits(s *shape) bool {
	if !m.suits(s) {
		return false
	}
	wanted := s.gpu.Count()
	for _, free := range m.gpus {
		if free >= s.gpu.Share() {
			wanted--
		}
	}
	return wanted <= 0 || s.gpu.Amount == 0
}

// firstGPUs returns the first GPUs that can each give s its share.
func (m *machine) firstGPUs(s *shape) (gpus []int) {
	for i, free := range m.gpus {
		if s.gpu.Amount > 0 && free >= s.gpu.Share() && len(gpus) < s.gpu.Count() {
			gpus = append(gpus, i)
		}
	}
	return gpus
}

func (m *machine) freeGPU() (sum resource.Amount) {
	for _, free := range m.gpus {
		sum += free
	}
	return sum
}

// placement is where a policy has put a task.
type placement struct {
	shape   *shape
	machine *machine
	gpus    []int
	release func() // if set, tells the policy that the task has left
}

// allocate subtracts the placement from what is free on its machine, or with sign -1 adds it back.
func (p placement) allocate(sign int) {
	m, s := p.machine, p.shape
	m.version++
	m.cpus -= s.cpus * resource.Amount(sign)
	m.memory -= s.memory * resource.MiB(sign)
	for _, i := range p.gpus {
		m.gpus[i] -= s.gpu.Share() * resource.Amount(sign)
	}
}

// policy places a task, or returns a placement with no machine.
type policy func(*shape) placement

// cluster has a policy place tasks, and checks every answer against its own count of what is free.
type cluster struct {
	machines  []*machine
	policy    policy
	allocated resource.Amount
	freed     int   // counts departures
	refusedAt []int // by shape: freed+1 when it was last found to fit nowhere
}

func newCluster(t *trace, nodes []state.NodeSpec, makePolicy func(*trace, []*machine) policy) *cluster {
	c := &cluster{machines: emptyMachines(nodes), refusedAt: make([]int, len(t.shapes))}
	c.policy = makePolicy(t, c.machines)
	return c
}

func emptyMachines(nodes []state.NodeSpec) (machines []*machine) {
	for _, n := range nodes {
		devices := n.Capacity.Devices
		machines = append(machines, &machine{
			spec: n, model: devices[0].Model, cpus: n.Capacity.CPUs, memory: n.Capacity.Memory,
			gpus: slices.Repeat([]resource.Amount{resource.One}, len(devices)),
		})
	}
	return machines
}

func fitsAny(machines []*machine, s *shape) bool {
	return slices.ContainsFunc(machines, func(m *machine) bool { return m.fits(s) })
}

func (c *cluster) arrive(s *shape) (placement, error) {
	p := c.policy(s)
	p.shape = s
	if p.machine == nil {
		if c.refusedAt[s.id] != c.freed+1 && fitsAny(c.machines, s) {
			return p, fmt.Errorf("refused %v, which fits", s.spec.Stages[0].Resources)
		}
		c.refusedAt[s.id] = c.freed + 1
		return p, nil
	}
	suited := p.machine.suits(s)
	p.allocate(+1)
	if !suited || slices.Min(p.machine.gpus) < 0 || s.gpu.Share()*resource.Amount(len(p.gpus)) != s.gpu.Amount {
		return p, errors.New("placed a task where it does not fit")
	}
	c.allocated += s.gpu.Amount
	return p, nil
}

func (c *cluster) leave(p placement) {
	if p.machine == nil {
		return
	}
	p.allocate(-1)
	c.allocated -= p.shape.gpu.Amount
	c.freed++
	if p.release != nil {
		p.release()
	}
}
