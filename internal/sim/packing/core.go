package main

import (
	"slices"
	"time"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/sched"
)

// core drives allot's own scheduler: each task is a job, cancelled unless it starts at once.
type core struct{ *sched.Scheduler }

func newCore(nodes []state.NodeSpec) core {
	cfg := sched.DefaultConfig()
	cfg.HoldAfter = sched.NoHolds
	c := core{sched.New(cfg, time.Unix(1, 0))}
	for _, n := range nodes {
		must(c.Join(n, sched.Report{}))
	}
	c.Schedule()
	c.Ready()
	return c
}

// decide returns the task's attempt, or nil.
func (c core) decide(s *shape) *state.AttemptRecord {
	id, err := c.Submit(sched.Submission{Spec: s.spec})
	must(err)
	c.Schedule()
	attempts := c.Ready().Attempts
	if last := len(attempts) - 1; last >= 0 && attempts[last].Outcome == job.OutcomeRunning {
		return &attempts[last]
	}
	must(c.Cancel(id, false))
	return nil
}

func throughTheCore(_ *trace, machines []*machine) policy {
	var nodes []state.NodeSpec
	byName := map[string]*machine{}
	for _, m := range machines {
		nodes, byName[m.spec.Name] = append(nodes, m.spec), m
	}
	c := newCore(nodes)
	return func(s *shape) placement {
		a := c.decide(s)
		if a == nil {
			return placement{}
		}
		p := placement{machine: byName[a.Node], release: func() { c.Finish(a.Node, a.ID, sched.Result{ExitCode: new(0)}) }}
		for _, grant := range a.Devices {
			p.gpus = append(p.gpus, slices.IndexFunc(p.machine.spec.Capacity.Devices, func(d resource.Device) bool { return d.Address == grant.Address }))
		}
		return p
	}
}

func must(err error) {
	if err != nil {
		panic(err)
	}
}
