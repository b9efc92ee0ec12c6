package sched

import (
	"time"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/queue"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/sched/place"
)

// Config is a cluster's settings.
type Config struct {
	Placement place.Policy
	Lease     time.Duration // how long a silent node keeps its attempts
	HoldAfter time.Duration // how long a request is blocked before it earns a hold
	HalfLife  time.Duration // of past use; zero keeps no history
	Queues    *queue.Tree
	Pools     []state.Pool // those of one partition are asked in this order
}

// NoHolds is the value of Config.HoldAfter that turns holds off, so that smaller work may pass a
// blocked request for ever.
const NoHolds time.Duration = -1

// DefaultConfig returns the settings of a cluster that configures nothing.
func DefaultConfig() Config {
	return Config{Placement: place.Pack, Lease: 2 * time.Minute, HoldAfter: 30 * time.Second, HalfLife: DefaultHalfLife, Queues: queue.Default()}
}

// Scheduler is the state of one cluster. It is not safe for concurrent use. An
// event that returns an error has changed nothing.
type Scheduler struct {
	cfg    Config
	now    time.Time
	timers timers
	round  int64 // counts calls of Schedule
	turn   int64 // counts starts

	jobs       map[job.ID]*jobState
	attempts   map[job.AttemptID]*attempt
	nodes      map[string]*node
	partitions []*partition
	pools      []*pool
	queues     queues
	empty      emptyQueues
	namedUsers map[string]bool // the users whom some node's offer has named
	dimensions dimensions
	history    history
	bookings   bookings

	lastJob     job.ID
	lastAttempt job.AttemptID
	lastNode    int64
	lastHold    state.HoldID

	relaxed       []*jobLimit // limits that may have room for a waiting job
	progressed    []*jobState // jobs whose dependants must be reviewed
	immediate     []*stage    // stages that must start in this round, or fail
	changingOffer []*node     // may have a nextOffer
	rollCall      rollCall
	changes       changes
	surveys       surveys // see WhyEach

	// See prune.go.
	entriesAfterPrune int
	madeSincePrune    int  // users' quotas and resource classes
	prunedIdle        bool // no job was live at the last pruning
	offersWithdrawn   bool // since then, some node or pool has left or changed its offer
}

// New returns a scheduler with no nodes and no jobs.
func New(cfg Config, now time.Time) *Scheduler {
	s := &Scheduler{
		cfg: cfg, now: now,
		jobs:       map[job.ID]*jobState{},
		attempts:   map[job.AttemptID]*attempt{},
		nodes:      map[string]*node{},
		namedUsers: map[string]bool{},
		queues:     newQueues(cfg.Queues),
		empty:      emptyQueues{since: map[string]time.Time{}},
		dimensions: newDimensions(),
		history:    history{accounts: map[state.Account]*account{}},
		bookings:   bookings{byID: map[state.BookingID]*booking{}, on: map[string][]*booking{}},
	}
	s.installPools()
	return s
}

// Advance sets the time, which never runs backwards, and fires the timers that are due.
func (s *Scheduler) Advance(now time.Time) { s.AdvanceBy(now, now.Sub(s.now)) }

// AdvanceBy is Advance for an owner whose clock may be set. elapsed is the time that has really passed
// since the last call, and only that counts in history.
func (s *Scheduler) AdvanceBy(now time.Time, elapsed time.Duration) {
	if now.After(s.now) {
		s.now = now
	}
	s.passTime(elapsed)
	s.timers.fire(s.now)
}

// NextWake says when Advance and Schedule must next be called if no event comes.
func (s *Scheduler) NextWake() (time.Time, bool) { return s.timers.next() }

// Schedule starts work, grants holds and evicts. No event starts anything by itself, so all the work
// that has arrived since the last call competes on equal terms.
func (s *Scheduler) Schedule() {
	s.round++
	s.applyNextOffers()
	s.pruneIfOvergrown()
	for again := true; again; again = s.failImmediate() || len(s.progressed) > 0 {
		s.reviewProgress()
		s.admit()
		for _, p := range s.partitions {
			s.dispatch(p)
			if s.preemptionPass(p) {
				s.dispatch(p)
			}
			if s.grow(p) {
				s.dispatch(p) // a user's portion grows with the leaf's use
			}
		}
	}
}

// Knows reports whether the job is in memory, which it is until the Ready that
// reports its end.
func (s *Scheduler) Knows(id job.ID) bool { return s.jobs[id] != nil }

// Running returns the number of attempts that have not ended.
func (s *Scheduler) Running() int { return len(s.attempts) }
