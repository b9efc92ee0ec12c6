package worker

import (
	"fmt"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/allot/allot/internal/files/tasklog"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/protocol/wire"
	"github.com/allot/allot/internal/worker/supervise"
)

const (
	// messageBudget bounds the output, numbers and barrier values in one message, and so
	// how long a result or a renewal of the lease can wait behind them.
	messageBudget = 256 << 10
	// turnBudget is how much of a message one attempt may fill before the next has its turn, if there are
	// many.
	turnBudget = 64 << 10
	// chunkCost is what a chunk counts for beyond its data.
	chunkCost = 256
)

// Reconciler makes a worker's decisions. It is a state machine with no clock, I/O or randomness.
// Supervisors' statuses go in through Observe, and the server's messages through Receive. It is not
// safe for concurrent use.
type Reconciler struct {
	// Users are the only ones whose tasks it starts; empty for all.
	Users []string

	attempts map[job.AttemptID]*attempt
	due      []*attempt // the attempts with something to send, in the order of their turns
}

// attempt is what the Reconciler knows of an attempt, from its first order or status until its result
// is acknowledged.
type attempt struct {
	id      job.AttemptID
	port    int32
	call    *wire.BarrierCall // not yet answered
	user    string            // empty if it was begun by an earlier worker
	printed bool
	length  int64 // the output's length as its supervisor last reported it; the spool may have less
	use     *wire.UseSoFar
	last    *wire.LastValues // what it has reported so far
	history *wire.History
	dir     string // see TellDir
	result  *wire.Result
	session progress
}

// progress is what the server has been told of an attempt in this session. Join resets it.
type progress struct {
	due                     bool
	confirmed               bool  // the server has sent an order for it
	port, call, use, result bool  // each is set once its present value has been sent
	last, history           bool  // likewise
	offset                  int64 // where the next output to send begins
	caughtUp                bool  // all the output in the spool has been sent
}

// Spool returns an attempt's next output at or after offset, if there is any for now.
// A chunk without data means that the spool cannot be read at present. The attempt's
// result then waits, and Next must be called again later.
type Spool func(id job.AttemptID, offset int64) (tasklog.Chunk, bool)

// Effects are what the caller must pass on to the supervisors, in the order of the fields.
type Effects struct {
	// Start has the attempts to start. For each, the caller must eventually pass a result to Observe.
	Start []*wire.Order
	// Amend and Answers go to the supervisor of their attempt, if it still runs it.
	Amend   []*wire.Order
	Answers []*wire.BarrierAnswer
	// Forget lists the attempts whose results and spools may go.
	Forget []Forgotten
}

// Forgotten is an attempt whose result the server has stored.
type Forgotten struct {
	ID      job.AttemptID
	Printed bool // it may have a spool
}

// NewReconciler returns a Reconciler that knows no attempt. After a restart, pass the full status or
// the saved results of every supervisor to Observe before the first Join.
func NewReconciler() *Reconciler {
	return &Reconciler{attempts: map[job.AttemptID]*attempt{}}
}

// Knows reports whether an attempt runs, or has a result that is not acknowledged.
func (r *Reconciler) Knows(id job.AttemptID) bool { return r.attempts[id] != nil }

// Confirmed reports whether the server has sent an order for an attempt in this session. Only
// then does the session's lease cover it: the server may have replaced it before the session began.
func (r *Reconciler) Confirmed(id job.AttemptID) bool {
	a := r.attempts[id]
	return a != nil && a.session.confirmed
}

// Len returns the number of attempts that run, or have a result that is not acknowledged.
func (r *Reconciler) Len() int { return len(r.attempts) }

// Join begins a session, and returns the attempts that the join must list. Everything is sent again in
// the new session, except the output that the server says it has. The caller must pass on no more
// messages from earlier sessions.
func (r *Reconciler) Join() []int64 {
	r.due = nil
	var ids []int64
	for _, id := range slices.Sorted(maps.Keys(r.attempts)) {
		a := r.attempts[id]
		a.session = progress{}
		r.enqueue(a)
		ids = append(ids, int64(id))
	}
	return ids
}

// Observe takes in what a supervisor says.
func (r *Reconciler) Observe(status *wire.Status) {
	if status.Running != 0 {
		a := r.learn(status.Running, status.Port, status.Printed)
		a.length = max(a.length, status.PrintedBytes)
		if status.Call != nil {
			a.call, a.session.call = status.Call, false
		}
		if status.Use != nil {
			a.use, a.session.use = &wire.UseSoFar{Attempt: status.Running, Use: status.Use, SilentFor: status.SilentFor}, false
		}
		a.takeNumbers(status.Numbers)
	}
	for _, ended := range status.Ended {
		a := r.learn(ended.GetResult().GetAttempt(), ended.Port, ended.Printed)
		a.length = max(a.length, ended.PrintedBytes)
		if a.result == nil {
			a.result, a.call = ended.Result, nil
			a.takeNumbers(ended.Numbers)
		}
	}
}

// TellDir has the server told where an attempt starts, together with its numbers. It is for a directory
// that the server cannot work out.
func (r *Reconciler) TellDir(id job.AttemptID, dir string) {
	if a := r.attempts[id]; a != nil {
		a.dir, a.last = dir, new(wire.LastValues)
		r.enqueue(a)
	}
}

// takeNumbers takes in what the attempt has reported, unless that is nil.
func (a *attempt) takeNumbers(numbers *wire.Numbers) {
	if numbers.GetLast() != nil {
		a.last, a.session.last = numbers.Last, false
	}
	if numbers.GetHistory() != nil {
		a.history, a.session.history = numbers.History, false
	}
}

func (r *Reconciler) learn(id int64, port int32, printed bool) *attempt {
	a := r.attempts[job.AttemptID(id)]
	if a == nil {
		a = r.add(id)
	}
	if port != 0 {
		a.port = port
	}
	if printed {
		a.printed, a.session.caughtUp = true, false
	}
	r.enqueue(a)
	return a
}

func (r *Reconciler) add(id int64) *attempt {
	a := &attempt{id: job.AttemptID(id)}
	r.attempts[a.id] = a
	return a
}

func (r *Reconciler) enqueue(a *attempt) {
	if !a.session.due {
		a.session.due = true
		r.due = append(r.due, a)
	}
}

// Receive takes in a message from the server.
func (r *Reconciler) Receive(m *wire.ServerMessage) (effects Effects) {
	for _, order := range m.Orders {
		switch a := r.attempts[job.AttemptID(order.Attempt)]; {
		case a == nil && order.Launch == nil:
			r.decline(&wire.Result{Attempt: order.Attempt, Ending: wire.Ending_ENDING_STOPPED})
		case a == nil && len(r.Users) > 0 && !slices.Contains(r.Users, order.Launch.User):
			r.decline(&wire.Result{
				Attempt: order.Attempt, Ending: wire.Ending_ENDING_EXITED, ExitCode: new(int32(supervise.ExitCannotRun)),
				Note: fmt.Sprintf("this node does not run the tasks of %q: see its worker's --allow-users", order.Launch.User),
			})
		case a == nil:
			r.add(order.Attempt).user = order.Launch.User
			effects.Start = append(effects.Start, order)
		case a.result == nil:
			effects.Amend = append(effects.Amend, order)
		}
		r.attempts[job.AttemptID(order.Attempt)].session.confirmed = true
	}
	for _, answer := range m.Answers {
		if a := r.attempts[job.AttemptID(answer.Attempt)]; a != nil && a.call != nil && a.call.Call == answer.Call {
			a.call = nil
			effects.Answers = append(effects.Answers, answer)
		}
	}
	for _, received := range m.Received {
		if a := r.attempts[job.AttemptID(received.Attempt)]; a != nil {
			a.session.offset = max(a.session.offset, received.Offset)
		}
	}
	for _, id := range m.Acknowledged {
		if a := r.attempts[job.AttemptID(id)]; a != nil && a.result != nil {
			delete(r.attempts, a.id)
			effects.Forget = append(effects.Forget, Forgotten{a.id, a.printed})
		}
	}
	return effects
}

// decline ends an attempt that never began.
func (r *Reconciler) decline(result *wire.Result) {
	a := r.add(result.Attempt)
	a.result = result
	r.enqueue(a)
}

// Spooled lists the attempts that may have a spool, in order, with how much of each has been sent in this session.
func (r *Reconciler) Spooled() (all []tasklog.Spooled) {
	for _, id := range slices.Sorted(maps.Keys(r.attempts)) {
		if a := r.attempts[id]; a.printed {
			all = append(all, tasklog.Spooled{ID: id, Owner: a.user, Sent: a.session.offset})
		}
	}
	return all
}

// Pending reports whether Next may have something to say.
func (r *Reconciler) Pending() bool { return len(r.due) > 0 }

// Next returns the next message for a server that has been joined, or nil if
// there is nothing to say. Attempts take turns, so none can starve another.
func (r *Reconciler) Next(spool Spool) *wire.WorkerMessage {
	m := new(wire.WorkerMessage)
	budget := messageBudget
	var passedOver, served []*attempt
	for _, a := range r.due {
		switch {
		case r.attempts[a.id] != a:
		case budget <= 0 && (a.hasCall() || a.hasOutput() || a.hasNumbers()):
			passedOver = append(passedOver, a)
		default:
			budget -= a.takeTurn(m, spool, max(messageBudget/len(r.due), turnBudget))
			a.session.due = a.hasOutput()
			if a.session.due {
				served = append(served, a)
			}
		}
	}
	r.due = slices.Concat(passedOver, served)
	if len(m.Ports)+len(m.Output)+len(m.Calls)+len(m.Results)+len(m.Uses)+len(m.Numbers) == 0 {
		return nil
	}
	return m
}

func (a *attempt) hasCall() bool    { return a.call != nil && !a.session.call }
func (a *attempt) hasNumbers() bool { return a.last != nil && !a.session.last }
func (a *attempt) hasOutput() bool  { return a.printed && !a.session.caughtUp }

// takeTurn adds the attempt's news to m, with about turn bytes of output at most. It returns how much
// of the message's budget that took.
func (a *attempt) takeTurn(m *wire.WorkerMessage, spool Spool, turn int) (cost int) {
	id, s := int64(a.id), &a.session
	if a.port != 0 && !s.port {
		m.Ports, s.port = append(m.Ports, &wire.Port{Attempt: id, Port: a.port}), true
	}
	for a.hasOutput() && cost < turn {
		chunk, more := spool(a.id, s.offset)
		if more && len(chunk.Data) == 0 {
			break
		}
		s.caughtUp = !more
		if !more {
			chunk = tasklog.Chunk{Offset: a.length} // an empty chunk tells the server that the spool lacks the rest
		}
		if more || a.length > s.offset {
			m.Output = append(m.Output, &wire.Output{Attempt: id, Offset: chunk.Offset, Stderr: chunk.Stderr, Data: chunk.Data})
			s.offset = chunk.End()
			cost += chunkCost + len(chunk.Data)
		}
	}
	if a.hasCall() {
		m.Calls, s.call = append(m.Calls, a.call), true
		cost += len(a.call.Value)
	}
	if a.hasNumbers() {
		numbers := &wire.Numbers{Attempt: id, Last: &wire.LastValues{Values: a.last.Values, Note: a.last.Note, Dir: a.dir}}
		if !s.history {
			numbers.History = a.history
		}
		m.Numbers, s.last, s.history = append(m.Numbers, numbers), true, true
		cost += proto.Size(numbers)
	}
	if a.use != nil && a.result == nil && !s.use {
		m.Uses, s.use = append(m.Uses, a.use), true
	}
	if a.result != nil && !a.hasOutput() && !s.result {
		m.Results, s.result = append(m.Results, a.result), true
	}
	return cost
}
