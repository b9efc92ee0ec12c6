package sched

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/allot/allot/internal/model/queue"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/model/state"
)

// Standings lists each partition's queues, each parent before its children, and after each leaf its users
// that have a history or a job. Siblings are in the order in which they would get the next whole GPU.
func (s *Scheduler) Standings() (standings []state.Standing) {
	for _, p := range slices.SortedFunc(slices.Values(s.partitions), func(a, b *partition) int { return strings.Compare(a.name, b.name) }) {
		if p.isEmpty() {
			continue
		}
		s.computeShares(p)
		t := s.tallyStandings(p)
		var visit func(q *quota)
		visit = func(q *quota) {
			for _, child := range t.rank(q) {
				standings = append(standings, *t.rows[child])
				visit(child)
			}
		}
		visit(p.quotas[0])
	}
	return standings
}

// standingTally is a partition's standings in the making.
type standingTally struct {
	gpus     resourceClass
	rows     map[*quota]*state.Standing
	children map[*quota][]*quota
}

func (s *Scheduler) tallyStandings(p *partition) *standingTally {
	gpu := s.dimensions.of(resource.GPU)
	t := &standingTally{gpus: resourceClass{dims: []dimension{gpu}}, rows: map[*quota]*state.Standing{}, children: map[*quota][]*quota{}}
	add := func(q *quota) {
		account := state.Account{Partition: p.name, Queue: q.queue.Path, User: q.user}
		t.rows[q], t.children[q.parent] = &state.Standing{Account: account, Held: q.used.of(gpu), Excused: q.excused}, append(t.children[q.parent], q)
	}
	users := map[state.Account]*quota{}
	for _, q := range p.quotas {
		if q.queue.draining && q.queue.jobs == 0 {
			continue
		}
		add(q)
		for _, name := range slices.Sorted(maps.Keys(q.queue.jobsOf)) {
			if user := q.users[name]; user != nil {
				add(user)
				users[t.rows[user].Account] = user
				for above := user; above != nil && len(user.classes) > 0; above = above.parent {
					t.rows[above].Waiting = true
				}
			}
		}
	}
	for _, acct := range s.history.inOrder() {
		leaf, user := s.cfg.Queues.Nearest(acct.Queue), users[acct.Account]
		if acct.Partition != p.name {
			continue
		}
		if user == nil && (leaf.Path != acct.Queue || !leaf.IsLeaf()) {
			user = p.quotas[leaf.Index] // its leaf is gone, so it counts only for the queues above
		} else if user == nil {
			user = s.newUserQuota(p, p.quotas[leaf.Index], acct.User)
			add(user)
		}
		for q := user; q != nil; q = q.parent {
			t.rows[q].Hours += s.hoursOf(acct)
		}
	}
	return t
}

// hoursOf returns an account's hours as of now.
func (s *Scheduler) hoursOf(acct *account) float64 {
	present := *acct
	s.decay(&present, s.history.refreshed)
	return present.Hours
}

// rank fills in how q's children compare, and returns them in the order of service.
func (t *standingTally) rank(q *quota) []*quota {
	children, gpu := t.children[q], t.gpus.dims[0]
	slices.SortStableFunc(children, func(a, b *quota) int {
		return a.shareKey(&t.gpus, size{resource.One}).compare(b.shareKey(&t.gpus, size{resource.One}))
	})
	var weights, hours float64
	for _, child := range children {
		weights, hours = weights+float64(max(1, child.weight.of(gpu))), hours+t.rows[child].Hours
	}
	for i, child := range children {
		row := t.rows[child]
		row.Share, row.Used = float64(max(1, child.weight.of(gpu)))/weights, row.Hours/cmp.Or(hours, 1)
		if child.user == "" || q.queue.Order == queue.Fair {
			row.Rank = i + 1
		}
	}
	return children
}

// describeHistory returns a sentence to append if some sibling of d's user or queue is served before it
// only because of their past use.
func (s *Scheduler) describeHistory(d *demand) string {
	rc := d.shape.resourceClass
	for q := d.competesIn(); q.parent != nil; q = q.parent {
		rival := q.parent.branch(rc).branches.First()
		if rival == nil || rival.quota == q {
			continue
		}
		mine, theirs := q.shareKey(rc, d.shape.size), rival.shareKey
		if mine.underGuarantee || theirs.underGuarantee || mine.priority != theirs.priority ||
			theirs.share.compare(mine.share) >= 0 || rival.quota.dominantShare(rc, nil).compare(q.dominantShare(rc, nil)) < 0 {
			continue
		}
		if rival.quota.excused {
			return fmt.Sprintf(". By history, %s goes first: it has waited so long that its past use is set aside", rival.quota.title())
		}
		return fmt.Sprintf(". By history, %s goes first: it has lately had %s GPU-hours, and %s has had %s (see `allot shares`)",
			rival.quota.title(), s.formatPast(rival.quota), q.title(), s.formatPast(q))
	}
	return ""
}

func (s *Scheduler) formatPast(q *quota) string {
	return fmt.Sprintf("%.1f", q.past.of(s.dimensions.of(resource.GPU)).Float()/pastWeight*s.timeConstant())
}

// title names q in a sentence.
func (q *quota) title() string {
	if q.user != "" {
		return "user " + q.user
	}
	return "queue " + q.queue.Path
}
