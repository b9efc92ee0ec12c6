package sched

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/resource"
)

// Conditions are the problems that a worker sees on its node. They are not stored, because the worker
// reports them again whenever it joins.
type Conditions struct {
	Devices []DeviceCondition // a healthy device has no entry
	Unfit   string            // if set, why the node can start nothing for now
	Stuck   []Stuck
}

// Stuck is an attempt that should have ended, and that its worker cannot end.
type Stuck struct {
	Attempt job.AttemptID
	Reason  string
}

// Observe replaces what is known of a node's conditions. The attempts on a faulty device are lost.
func (s *Scheduler) Observe(node string, conditions Conditions) {
	if n := s.nodes[node]; n != nil {
		s.observe(n, conditions)
	}
}

func (s *Scheduler) observe(n *node, conditions Conditions) {
	n.stuck = conditions.Stuck
	if (n.unfit == "") != (conditions.Unfit == "") {
		s.changeAvailability(n, func() { n.unfit = conditions.Unfit })
	}
	n.unfit = conditions.Unfit
	s.observeDevices(n, conditions.Devices)
}

// launchFailed handles a node that could not start an attempt through a fault of its own. It sets the
// node aside briefly, and for longer each time that this repeats. It reports whether the node had been
// starting other work, in which case this attempt may be the cause after all.
func (s *Scheduler) launchFailed(n *node, note string) (wasSound bool) {
	wasSound = n.launchFaults == 0 && !n.cordoned()
	if n.AsideUntil.IsZero() && !n.Drained {
		n.launchFaults++
		n.lastLaunchFault = s.now
		s.setAside(n, 2*backoff(n.launchFaults), "it could not start a task: "+job.Unquoted(note))
	}
	return wasSound
}

// launchWorked resets the count of launch faults on the node of a, an attempt that ran and has ended.
func (a *attempt) launchWorked() {
	if a.Started.After(a.node.lastLaunchFault) {
		a.node.launchFaults = 0
	}
}

// shownNote describes all of n's problems for people to read.
func (n *node) shownNote() string {
	var parts []string
	if n.Drained {
		parts = append(parts, n.Note, n.unfit)
	} else {
		parts = append(parts, cmp.Or(n.unfit, n.Note))
	}
	if n.maintenance != nil {
		parts = append(parts, "it is "+n.maintenance.describe())
	}
	if n.nextOffer != nil {
		parts = append(parts, "its worker has new flags, which apply once the tasks that they would displace have ended")
	}
	if n.suspect() {
		parts = append(parts, fmt.Sprintf("%d attempts in a row failed here; it gets no work until it is seen how their like fare elsewhere", len(n.quickFailures)))
	}
	if n.awaitsRollCall {
		parts = append(parts, rollCallNote)
	}
	parts = append(parts, n.describeStuck()...)
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), "; ")
}

// describeStuck returns a clause for each of the first few attempts on n that cannot be ended.
func (n *node) describeStuck() (clauses []string) {
	const most = 3
	for _, stuck := range n.stuck[:min(len(n.stuck), most)] {
		at := slices.IndexFunc(n.attempts, func(a *attempt) bool { return a.ID == stuck.Attempt })
		switch {
		case at >= 0:
			clauses = append(clauses, fmt.Sprintf("a task of job %d cannot be ended: %s", n.attempts[at].Job, job.Unquoted(stuck.Reason)))
		case n.orphans[stuck.Attempt]:
			clauses = append(clauses, "a task that was given up cannot be ended: "+job.Unquoted(stuck.Reason))
		}
	}
	return clauses
}

// describeHindrances returns sentences to append to an explanation. They name the first few nodes that
// cannot take sh for a reason that their free resources do not show.
func describeHindrances(sh *shape) (text string) {
	const most = 3
	told := 0
	for _, n := range sh.partition.nodes {
		clauses := n.describeStuck()
		switch {
		case n.awaitsRollCall && told == 0:
			clauses = append(clauses, rollCallNote)
		case n.unfit != "":
			clauses = append(clauses, "nothing can start: "+n.unfit)
		case n.Outdated && sh.need.NeedsCurrentWorker:
			clauses = append(clauses, "the worker is too old for this job, and must be upgraded")
		case n.MaxAttempts > 0 && len(n.attempts) >= n.MaxAttempts:
			clauses = append(clauses, fmt.Sprintf("the worker's limits allow no more than %d tasks at once", n.MaxAttempts))
		case len(n.attempts) > 0 && slices.ContainsFunc(n.Capacity.Devices, func(d resource.Device) bool { return d.Unified }):
			clauses = append(clauses, "a share of the GPU takes that share of the node's memory")
		}
		if len(clauses) > 0 && told < most {
			text += fmt.Sprintf(". On node %s, %s", n.Name, joinAnd(clauses))
			told++
		}
	}
	return text
}
