package yarn

import (
	"maps"
	"regexp"
	"strings"
	"time"

	"github.com/allot/allot/internal/base/lazy"
	"github.com/allot/allot/internal/model/queue"
	"github.com/allot/allot/internal/model/resource"
)

// sharing is the part of a queue's inheritance that says how its room is shared out.
type sharing struct {
	userWeights    map[string]resource.Amount
	maxTask        resource.Vector
	ranksChildren  bool // its ordering-policy is priority-utilization
	preemptsWithin bool
}

// intraQueueSwitch is YARN's key that turns on preemption within leaves. It is usually in yarn-site.xml.
const intraQueueSwitch = "yarn.resourcemanager.monitor.capacity.preemption.intra-queue-preemption.enabled"

// rebalanceAfter is how long work in a fair leaf is safe from other users. YARN has no such time.
const rebalanceAfter = 15 * time.Minute

var weightKeyPattern = lazy.Regexp(`^` + regexp.QuoteMeta(prefix) + `(root.*?)\.user-settings\.(.+)\.weight$`)

// share reads a queue's priority, its users' weights, its largest task, and whether its jobs evict each other.
// The queue's order must have been read.
func (r *reader) share(spec *queue.Spec, path string, inherited *inheritance) {
	priority := r.get(path + ".priority")
	if rank := r.integer(priority, 0); inherited.ranksChildren {
		spec.Priority = int32(rank)
	} else if rank != 0 {
		r.warn(priority, "it has no effect, as in YARN, unless the parent's ordering-policy is priority-utilization")
	}
	r.userWeights(path, &inherited.sharing)
	r.maximumAllocation(path, &inherited.sharing)
	spec.UserWeights, spec.MaxTask = inherited.userWeights, inherited.maxTask

	disabled := r.boolean(r.get(path+".intra-queue-preemption.disable_preemption"), !inherited.preemptsWithin)
	inherited.preemptsWithin = !disabled && r.boolean(r.byName[intraQueueSwitch], true)
	if inherited.preemptsWithin && !spec.DisablePreemption && spec.Order == queue.Fair {
		spec.RebalanceAfter = rebalanceAfter
	}
	spec.PreemptByPriority = inherited.preemptsWithin && !spec.DisablePreemption && spec.Order == queue.FIFO
}

// parentOrder reads the ordering-policy of a parent, which the parents below it inherit.
func (r *reader) parentOrder(p *property, s *sharing) {
	switch {
	case p == nil:
	case strings.EqualFold(p.text(), "utilization"), strings.EqualFold(p.text(), "priority-utilization"):
		s.ranksChildren = !strings.EqualFold(p.text(), "utilization")
	default:
		r.warn(p, "%q is ignored for a parent, whose order is utilization or priority-utilization", p.text())
	}
}

func (r *reader) userWeights(path string, s *sharing) {
	if len(r.weighted[path]) == 0 {
		return
	}
	weights := map[string]resource.Amount{}
	maps.Copy(weights, s.userWeights)
	for _, user := range r.weighted[path] {
		p := r.get(path + ".user-settings." + user + ".weight")
		weight, err := resource.ParseAmount(p.text())
		if err != nil {
			r.fail(p, "write a number such as 1.5, not %q", p.text())
		}
		weights[user] = weight
	}
	s.userWeights = weights
}

// maximumAllocation reads the most that one task may ask for. The key with a list overrides the two older ones.
func (r *reader) maximumAllocation(path string, s *sharing) {
	most := resource.Vector{}
	maps.Copy(most, s.maxTask)
	set := func(p *property, written, value string) {
		name, err := queue.ParseResource(written)
		term, termErr := queue.ParseTerm(name, value)
		if err != nil || termErr != nil || term.Kind != queue.Absolute {
			r.fail(p, "%q is no amount of a resource: write a list such as memory-mb=2048,vcores=2", written+"="+value)
		}
		most[name] = term.Value
	}
	list := r.get(path + ".maximum-allocation")
	for _, older := range [][2]string{{"-mb", "memory-mb"}, {"-vcores", "vcores"}} {
		switch p := r.get(path + ".maximum-allocation" + older[0]); {
		case p == nil || unsetPattern().MatchString(p.text()):
		case list != nil:
			r.warn(p, "ignored, since maximum-allocation is set")
		default:
			set(p, older[1], p.text())
		}
	}
	if list != nil {
		for _, item := range splitList(strings.Trim(strings.Join(strings.Fields(list.value), ""), "[]")) {
			written, value, _ := strings.Cut(item, "=")
			set(list, written, value)
		}
	}
	if len(most) > 0 {
		s.maxTask = most
	}
}
