package sched

import (
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/state"
)

// changes is what the next Ready will report.
type changes struct {
	jobs      marked[*jobState]
	stages    marked[*stage]
	attempts  marked[*attempt]
	tasks     latest[taskKey, *state.TaskRecord]
	nodes     latest[string, *state.NodeRecord]
	holds     latest[state.HoldID, *state.HoldRecord]
	bookings  latest[state.BookingID, *state.BookingRecord]
	accounts  marked[*account]
	forgotten []state.UsageRecord

	respecified []job.ID

	orders  []*attempt
	orphans []state.Order
	answers []state.BarrierAnswer
	idle    []state.IdleWarning
}

type taskKey struct {
	job            job.ID
	stage, ordinal int
}

// dirty is embedded in each type that a marked list can hold. It says whether the value is in the list.
type dirty struct{ isMarked bool }

func (d *dirty) flag() *bool { return &d.isMarked }

// marked lists each changed object once.
type marked[T interface{ flag() *bool }] []T

func (m *marked[T]) mark(item T) {
	if flag := item.flag(); !*flag {
		*flag, *m = true, append(*m, item)
	}
}

func drainMarked[T interface{ flag() *bool }, R any](m *marked[T], record func(T) R) []R {
	if len(*m) == 0 {
		return nil
	}
	records := make([]R, len(*m))
	for i, item := range *m {
		*item.flag(), records[i] = false, record(item)
	}
	clear(*m)
	*m = (*m)[:0]
	return records
}

// latest lists changed records by key, for those that can be deleted and made again within one batch.
type latest[K comparable, V any] struct {
	positions map[K]int
	values    []V
}

func (l *latest[K, V]) put(key K, value V) {
	if at, ok := l.positions[key]; ok {
		l.values[at] = value
		return
	}
	if l.positions == nil {
		l.positions = map[K]int{}
	}
	l.positions[key], l.values = len(l.values), append(l.values, value)
}

func drainLatest[K comparable, R any](l *latest[K, *R]) (records []R) {
	for _, record := range l.values {
		records = append(records, *record)
	}
	*l = latest[K, *R]{}
	return records
}

// Ready returns what has changed since the last call, and forgets the jobs that have ended.
func (s *Scheduler) Ready() state.Ready {
	c := &s.changes
	ready := state.Ready{
		Orders:   s.drainOrders(),
		Answers:  c.answers,
		Stages:   drainMarked(&c.stages, func(st *stage) state.StageRecord { return st.StageRecord }),
		Attempts: drainMarked(&c.attempts, func(a *attempt) state.AttemptRecord { return a.AttemptRecord }),
		Jobs:     drainMarked(&c.jobs, func(j *jobState) state.JobRecord { return j.JobRecord }),
		Tasks:    drainLatest(&c.tasks),
		Nodes:    drainLatest(&c.nodes),
		Holds:    drainLatest(&c.holds),
		Bookings: drainLatest(&c.bookings),
		Usage:    c.drainUsage(s.history.accounts),
		Idle:     c.idle,
	}
	ready.Respecified, c.respecified = c.respecified, nil
	c.answers, c.idle = nil, nil
	for i := range ready.Jobs {
		if j := &ready.Jobs[i]; j.State.Ended() {
			delete(s.jobs, j.ID)
		}
	}
	s.pruneIfIdle()
	return ready
}

// order makes the next Ready include an Order for a, in the state that a then has.
func (s *Scheduler) order(a *attempt) {
	if !a.ordered {
		a.ordered, s.changes.orders = true, append(s.changes.orders, a)
	}
}

func (s *Scheduler) drainOrders() []state.Order {
	c := &s.changes
	orders := append(make([]state.Order, 0, len(c.orphans)+len(c.orders)), c.orphans...)
	launches := map[*stage]*state.Launch{}
	for _, a := range c.orders {
		a.ordered = false
		st := a.stage
		order := state.Order{Attempt: a.AttemptRecord, Time: st.timeLimit()}
		switch {
		case a.Outcome != job.OutcomeRunning:
			continue
		case a.node.staysPaused && st.spec.OnDisconnect == job.PauseOnDisconnect:
			continue // even an order to stop would let it run, for its grace
		case a.DesiredOutcome != "":
		case !st.life.mayLaunch(a) || a.node.staysPaused:
			continue
		default:
			if launches[st] == nil {
				launches[st] = &state.Launch{Owner: st.job.Owner, Spec: st.job.Spec, Members: st.life.members(), Port: st.Gang.Port}
			}
			order.Launch = launches[st]
		}
		orders = append(orders, order)
	}
	clear(c.orders)
	c.orders, c.orphans = c.orders[:0], nil
	return orders
}
