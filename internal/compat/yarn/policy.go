package yarn

import (
	"cmp"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/allot/allot/internal/base/lazy"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/queue"
	"github.com/allot/allot/internal/model/resource"
)

// lifetimes are a queue's two limits on a job's age. Zero is none.
type lifetimes struct{ maximum, byDefault time.Duration }

// policy reads a queue's limits on jobs and users, and its order.
func (r *reader) policy(spec *queue.Spec, path string, inherited *inheritance) {
	inherited.disablePreemption = r.boolean(r.get(path+".disable_preemption"), inherited.disablePreemption)
	spec.DisablePreemption = inherited.disablePreemption
	spec.Lifetime = r.lifetime(path, &inherited.lifetimes)
	spec.MaxRunningJobs = r.runningJobs(r.ownOrGlobal(path, "max-parallel-apps"))
	if len(spec.Children) > 0 || r.creates(path) {
		r.share(spec, path, inherited)
		r.parentOrder(r.get(path+".ordering-policy"), &inherited.sharing)
		return
	}
	spec.Order = r.order(r.get(path + ".ordering-policy"))
	r.share(spec, path, inherited)
	spec.DefaultPriority = int32(r.integer(r.get(path+".default-application-priority"), 0))
	spec.UserLimitFactor = r.factor(r.ownOrGlobal(path, "user-limit-factor"))
	spec.MinUserPercent = r.percent(r.ownOrGlobal(path, "minimum-user-limit-percent"))
}

// ownOrGlobal returns the queue's property with this key, or else the scheduler's, or nil.
func (r *reader) ownOrGlobal(path, key string) *property {
	return cmp.Or(r.get(path+"."+key), r.get(key))
}

func (r *reader) order(p *property) queue.Order {
	if p == nil {
		return queue.FIFO
	}
	switch text := strings.ToLower(p.text()); {
	case text == "fair" || strings.HasSuffix(text, ".fairorderingpolicy"):
		return queue.Fair
	case text != "fifo" && !strings.HasSuffix(text, ".fifoorderingpolicy"):
		r.warn(p, "%q is ignored: a leaf's order is fifo or fair", p.text())
	}
	return queue.FIFO
}

// lifetime updates the inherited limits from the queue's keys, and returns how long its jobs may live.
// That is what YARN gives a job that asks for no lifetime, since a job of allot's cannot ask for one.
func (r *reader) lifetime(path string, l *lifetimes) time.Duration {
	read := func(p *property, into *time.Duration) {
		if seconds := r.integer(p, -1); seconds >= 0 {
			*into = min(time.Duration(seconds)*time.Second, job.MaxDuration)
		}
	}
	read(r.get(path+".maximum-application-lifetime"), &l.maximum)
	byDefault := r.get(path + ".default-application-lifetime")
	read(byDefault, &l.byDefault)
	if l.maximum == 0 || l.byDefault <= l.maximum {
		return cmp.Or(l.byDefault, l.maximum)
	}
	if r.integer(byDefault, -1) > 0 {
		r.warn(byDefault, "cut to maximum-application-lifetime")
	}
	return l.maximum
}

// limitJobs sets how many jobs each leaf at or below spec admits. part is the queue's fraction of the
// cluster, or 0 if it has none or the fraction depends on the cluster's size.
//
// By default YARN divides 10,000 jobs among the leaves, to protect its own memory. That default is not
// a policy that the file's author chose, so only a number written in the file is divided.
func (r *reader) limitJobs(spec *queue.Spec, path string, part float64) {
	totals := map[queue.Kind]float64{}
	for _, child := range spec.Children {
		term, _ := child.Capacity.Term(resource.Memory)
		totals[term.Kind] += term.Value.Float()
	}
	for i := range spec.Children {
		child, own := &spec.Children[i], 0.0
		switch term, _ := child.Capacity.Term(resource.Memory); {
		case term.Value == 0 || len(child.Partitions) > 0:
		case term.Kind == queue.Weight:
			own = max(0, 1-totals[queue.Percentage]/100) * term.Value.Float() / totals[queue.Weight]
		case term.Kind == queue.Percentage:
			own = min(1, term.Value.Float()/100)
		}
		r.limitJobs(child, path+"."+child.Name, part*own)
	}
	if spec.Template != nil {
		r.limitJobs(spec.Template, path+createdLeaf, 0)
	}
	if spec.ParentTemplate != nil {
		r.limitJobs(spec.ParentTemplate, path+createdParent, 0)
	}
	if len(spec.Children) > 0 || spec.Template != nil {
		return
	}
	own := r.get(path + ".maximum-applications")
	most := r.integer(own, -1)
	each := r.integer(r.get("global-queue-max-application"), -1)
	overall := r.integer(r.get("maximum-applications"), -1)
	switch {
	case most == 0:
		r.warn(own, "0 stops the queue")
		spec.Stopped = true
	case most > 0:
		spec.MaxJobs = most
	case each > 0:
		spec.MaxJobs = each
	case overall > 0:
		spec.MaxJobs = portion(overall, cmp.Or(part, 1))
	}
	if perUser := float64(spec.MinUserPercent) / 100 * spec.UserLimitFactor.Float(); spec.MaxJobs > 0 && perUser > 0 && perUser < 1 {
		spec.MaxJobsPerUser = portion(spec.MaxJobs, perUser)
	}
}

// portion returns a part of n, rounded down but not to zero.
func portion(n int, part float64) int {
	const roundingError = 1e-6
	return max(1, int(float64(n)*part+roundingError))
}

var userKeyPattern = lazy.Regexp(`^` + regexp.QuoteMeta(prefix) + `user\.(?:(.+)\.)?max-parallel-apps$`)

func (r *reader) runningJobsByUser() map[string]int {
	limits := map[string]int{}
	for _, p := range r.properties {
		if parts := userKeyPattern().FindStringSubmatch(p.name); parts != nil {
			p.used = true
			limits[cmp.Or(parts[1], queue.Anyone)] = r.runningJobs(p)
		}
	}
	return limits
}

func (r *reader) runningJobs(p *property) int {
	n := r.integer(p, -1)
	if n == 0 {
		r.fail(p, "0 would let nothing run: stop the queue instead")
	}
	if n < 0 || n == math.MaxInt32 {
		return 0
	}
	return n
}

func (r *reader) factor(p *property) resource.Amount {
	if p == nil {
		return resource.One
	}
	if unsetPattern().MatchString(p.text()) {
		return 0
	}
	factor, err := resource.ParseAmount(p.text())
	if err != nil || factor == 0 {
		r.fail(p, "write a number above 0, or -1 for no limit, not %q", p.text())
	}
	return factor
}

func (r *reader) percent(p *property) int {
	if p == nil {
		return 100
	}
	percent, err := resource.ParseAmount(p.text())
	if err != nil || percent > resource.Whole(100) {
		r.fail(p, "write a number from 0 to 100, not %q", p.text())
	}
	return max(1, percent.Wholes())
}

// integer reads a whole number, or returns unset if p is nil. It clamps the number to 32 bits.
func (r *reader) integer(p *property, unset int) int {
	if p == nil {
		return unset
	}
	n, err := strconv.ParseInt(p.text(), 10, 64)
	if err != nil {
		r.fail(p, "write a whole number without a unit, not %q", p.text())
		return unset
	}
	return int(max(math.MinInt32, min(n, math.MaxInt32)))
}

func (r *reader) boolean(p *property, unset bool) bool {
	switch {
	case p == nil:
		return unset
	case strings.EqualFold(p.text(), "true"):
		return true
	case strings.EqualFold(p.text(), "false"):
		return false
	}
	r.warn(p, "%q is ignored: write true or false", p.text())
	return unset
}
