package sched

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/model/state"
)

// Each account has GPU-hours that decay. Divided by the half-life's time constant they are an average of
// the GPUs that it has held, which settles at n for someone who always holds n. A quota's past is that
// average times pastWeight, and is added to its present use in the order of service.
//
// A start or an end adds to one account's hours. The decay is applied to all accounts together, at most
// once in each refresh interval, so that the order of waiting work stays valid in between. No timer is
// needed, since the order matters only when something happens.

// DefaultHalfLife is the time in which past use comes to count for half.
const DefaultHalfLife = 7 * 24 * time.Hour

const (
	// pastWeight is how much more the average counts than the present. With 4, someone who joins a user that
	// has had the cluster for three days gets about nine tenths of it. With more, that user would get nothing.
	pastWeight = 4
	// pastStep is what a past is rounded down to, so that users with nearly the same history take turns.
	pastStep = resource.One / 1000

	refreshesPerHalfLife = 2016 // every five minutes, by default
	// storeInterval bounds the time that a restart can leave out of history, if nothing starts or ends.
	storeInterval = time.Hour
	// leastHours is where an account that holds nothing is forgotten.
	leastHours = 1e-3
	// patiencesPerHalfLife sets how long history may keep a user from starting anything: a day, by default.
	patiencesPerHalfLife = 7
)

type history struct {
	accounts          map[state.Account]*account
	clock             time.Duration // see state.UsageRecord.At
	refreshed, stored time.Duration // when all accounts last were
}

type account struct {
	state.UsageRecord
	dirty
	served  time.Time     // when one of its attempts last started or ended; not stored
	lastRun time.Duration // of the last that ended; not stored
}

func compareAccounts(a, b state.Account) int {
	return cmp.Or(cmp.Compare(a.Partition, b.Partition), cmp.Compare(a.Queue, b.Queue), cmp.Compare(a.User, b.User))
}

func (h *history) inOrder() []*account {
	return slices.SortedFunc(maps.Values(h.accounts), func(a, b *account) int { return compareAccounts(a.Account, b.Account) })
}

// restoreHistory takes up the stored accounts. What they hold is added again as the attempts are charged.
func (s *Scheduler) restoreHistory(records []state.UsageRecord) {
	h := &s.history
	for _, record := range records {
		h.clock = max(h.clock, record.At)
	}
	h.refreshed, h.stored = h.clock, h.clock
	for _, record := range records {
		acct := &account{UsageRecord: record}
		s.decay(acct, acct.At)
		acct.Held, h.accounts[acct.Account] = 0, acct
		if record.Held > 0 {
			s.changes.accounts.mark(acct)
		}
	}
}

// timeConstant returns the hours that an account settles at for each GPU that it always holds.
func (s *Scheduler) timeConstant() float64 { return s.cfg.HalfLife.Hours() / math.Ln2 }

// decay brings an account up to the present, given when it last decayed.
func (s *Scheduler) decay(acct *account, last time.Duration) {
	if s.cfg.HalfLife == 0 {
		acct.Hours, acct.At = 0, s.history.clock
		return
	}
	left := func(since time.Duration) float64 {
		return math.Exp2(-float64(s.history.clock-since) / float64(s.cfg.HalfLife))
	}
	acct.Hours = acct.Hours*left(last) + acct.Held.Float()*s.timeConstant()*(1-left(acct.At))
	acct.At = s.history.clock
}

func (s *Scheduler) pastOf(acct *account) resource.Amount {
	if acct == nil || s.cfg.HalfLife == 0 {
		return 0
	}
	past := resource.Amount(min(pastWeight*acct.Hours/s.timeConstant()*float64(resource.One), float64(maxLoad>>16)))
	return past - past%pastStep
}

// accountOf returns the account of a user's quota in p, or nil if it has none yet.
func (s *Scheduler) accountOf(p *partition, user *quota) *account {
	if user.account == nil || user.account.Deleted {
		user.account = s.history.accounts[state.Account{Partition: p.name, Queue: user.queue.Path, User: user.user}]
	}
	return user.account
}

// chargeHistory notes that a's user holds its GPUs from now on or, with sign -1, no longer does. The
// caller updates the order of service.
func (s *Scheduler) chargeHistory(a *attempt, sign int) {
	gpus := a.placement.Request.Device(resource.GPU)
	if gpus == 0 || s.cfg.HalfLife == 0 {
		return
	}
	p, h := a.node.partition, &s.history
	acct := s.accountOf(p, a.quota)
	if acct == nil {
		acct = &account{UsageRecord: state.UsageRecord{Account: state.Account{Partition: p.name, Queue: a.quota.queue.Path, User: a.quota.user}, At: h.clock}}
		h.accounts[acct.Account], a.quota.account = acct, acct
	}
	before := s.pastOf(acct)
	acct.Hours += acct.Held.Float() * (h.clock - acct.At).Hours()
	acct.Held, acct.At = acct.Held+gpus*resource.Amount(sign), h.clock
	s.changes.accounts.mark(acct)
	if grown := s.pastOf(acct) - before; grown > 0 {
		s.addPast(a.quota, grown)
	}
}

func (s *Scheduler) addPast(from *quota, past resource.Amount) {
	l := load{{s.dimensions.of(resource.GPU), past}}
	for q := from; q != nil; q = q.parent {
		q.past.add(l, 1)
	}
}

// noteServed must follow the start and the end of an attempt.
func (s *Scheduler) noteServed(a *attempt) {
	acct, p := a.quota.account, a.node.partition
	if acct == nil || len(a.Devices) == 0 {
		return
	}
	acct.served = s.now
	if !a.Ended.IsZero() {
		acct.lastRun = a.Ended.Sub(a.Started)
	} else if p.excused == a.quota {
		p.excuse(nil)
	}
}

// passTime moves history's clock on, and refreshes it if that is due.
func (s *Scheduler) passTime(elapsed time.Duration) {
	h := &s.history
	h.clock += max(0, elapsed)
	if len(h.accounts) == 0 {
		h.clock, h.refreshed, h.stored = 0, 0, 0
	} else if h.clock-h.refreshed >= s.cfg.HalfLife/refreshesPerHalfLife {
		s.refreshHistory()
	}
}

func (s *Scheduler) refreshHistory() {
	h := &s.history
	store := h.clock-h.stored >= storeInterval
	for _, acct := range h.inOrder() {
		s.decay(acct, h.refreshed)
		acct.Deleted = s.cfg.HalfLife == 0 || acct.Held == 0 && acct.Hours < min(leastHours, s.timeConstant()*leastHours/100)
		if acct.Deleted {
			delete(h.accounts, acct.Account)
			s.changes.forgotten = append(s.changes.forgotten, acct.UsageRecord)
		} else if store {
			s.changes.accounts.mark(acct)
		}
	}
	h.refreshed = h.clock
	if store {
		h.stored = h.clock
	}
	for _, p := range s.partitions {
		if len(p.quotas) == 0 {
			continue
		}
		s.sumPasts(p)
		for _, q := range p.quotas {
			for _, user := range inOrder(q.users) {
				user.reorder()
			}
			q.reorder()
		}
		s.excuseStarved(p)
	}
}

// sumPasts works out the past of each of p's quotas anew. The caller updates the order of service.
func (s *Scheduler) sumPasts(p *partition) {
	for _, q := range p.quotas {
		q.past = nil
		for _, user := range q.users {
			user.past = nil
		}
	}
	for _, acct := range s.history.accounts {
		q, past := s.cfg.Queues.Nearest(acct.Queue), s.pastOf(acct) // the past of a queue that is gone stays with its parent
		if acct.Partition != p.name || past == 0 {
			continue
		}
		leaf := p.quotas[q.Index]
		s.addPast(cmp.Or(leaf.users[acct.User], leaf), past)
	}
}

// excuseStarved sets aside, for one start, the history of the user whom it has kept waiting the longest.
// That user must hold less than they ask for, and have waited for the patience and for as long as their last
// task ran. Only one user of a partition is excused in each patience, so history still decides most starts.
func (s *Scheduler) excuseStarved(p *partition) {
	patience := s.cfg.HalfLife / patiencesPerHalfLife
	if s.now.Sub(p.lastExcuse) < patience {
		return
	}
	if p.excused != nil { // it has not helped, so others get their turn
		if acct := s.accountOf(p, p.excused); acct != nil {
			acct.served = s.now
		}
		p.excuse(nil)
	}
	var starved *quota
	longest := s.now
	for _, class := range p.classes {
		acct := s.accountOf(p, class.quota)
		if acct == nil || acct.Held >= class.shape.load.of(s.dimensions.of(resource.GPU)) || class.parkedOn != nil {
			continue
		}
		since := later(class.blockedSince(), acct.served)
		if since.Before(longest) && s.now.Sub(since) >= max(patience, min(acct.lastRun, s.cfg.HalfLife)) && s.feasible(class.shape) {
			starved, longest = class.quota, since
		}
	}
	if starved != nil {
		p.lastExcuse = s.now
		p.excuse(starved)
	}
}

// excuse sets aside the history of a user and of the queues above them. With nil, it ends that.
func (p *partition) excuse(user *quota) {
	for q := cmp.Or(user, p.excused); q != nil; q = q.parent {
		q.excused = user != nil
		q.reorder()
	}
	p.excused, p.preemptionDue = user, true
}

// drainUsage returns the accounts that have changed, each at most once.
func (c *changes) drainUsage(live map[state.Account]*account) []state.UsageRecord {
	records := drainMarked(&c.accounts, func(acct *account) state.UsageRecord { return acct.UsageRecord })
	if len(c.forgotten) == 0 {
		return records
	}
	records = slices.DeleteFunc(records, func(record state.UsageRecord) bool { return record.Deleted })
	for _, record := range c.forgotten {
		if live[record.Account] == nil {
			records = append(records, record)
		}
	}
	c.forgotten = nil
	return records
}
