package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/allot/allot/internal/files/home"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/protocol/auth"
	"github.com/allot/allot/internal/protocol/convert"
	"github.com/allot/allot/internal/protocol/launch"
	"github.com/allot/allot/internal/protocol/taskenv"
	"github.com/allot/allot/internal/protocol/wire"
	"github.com/allot/allot/internal/worker/supervise"
)

// Slurm and Mesos end a worker by signalling all of its processes, in any order, so a task may exit
// before the worker has the signal. A result is therefore delayed until it is clear that no signal is
// coming. A success is delayed less, since every task pays for that.
const (
	failureDelay = time.Second
	successDelay = 100 * time.Millisecond
)

// resultsWait is how long a worker that is leaving waits for the server to store its last results.
const resultsWait = 5 * time.Second

const recalledNote = "the engine took its worker back"

// Provisioned describes a worker that a pool has provisioned from an engine. Such a worker is also
// Ephemeral. When its context ends, it stops its attempts with their grace, and reports none as having
// ended by itself.
type Provisioned struct {
	// AsWorker runs the tasks of every user as the worker's own.
	AsWorker bool
	// Container gives tasks this process's environment and directory, in place of their submitter's.
	Container bool
	// Until is when the engine will end the worker; zero if it has not said.
	Until time.Time
	// GiveUpAfter is how long the worker keeps running without word from its server. If the lease is
	// longer, it waits for that to end.
	GiveUpAfter time.Duration
}

// provisioned is the state of a provisioned worker. Its methods are called with the node's lock held,
// and do nothing on nil.
type provisioned struct {
	Provisioned

	node    *node
	first   bool // the worker is its container's first process, so the engine signals no other
	giveUp  *time.Timer
	orders  map[int64]*durationpb.Duration // the grace of each attempt that has not ended
	delayed int                            // how many results are being delayed

	leaving, announced bool
}

// beginProvisioned returns the context for n's sessions. For a provisioned worker, that outlasts ctx
// until the worker has stopped its attempts and reported them. conclude takes the error that ended the
// sessions, and returns the one to show.
func (n *node) beginProvisioned(ctx context.Context) (_ context.Context, conclude func(error) error) {
	if n.cfg.Provisioned == nil {
		return ctx, func(err error) error { return err }
	}
	lasting, end := context.WithCancelCause(context.WithoutCancel(ctx))
	p := &provisioned{Provisioned: *n.cfg.Provisioned, node: n, first: os.Getpid() == 1, orders: map[int64]*durationpb.Duration{}}
	p.giveUp = time.AfterFunc(p.GiveUpAfter, func() {
		end(fmt.Errorf("gave up after %s without word from the server", job.FormatDuration(p.GiveUpAfter)))
	})
	if p.Container {
		dir, _ := os.Getwd() // without one, tasks run in /
		n.container = &launch.Container{Dir: dir, Env: taskenv.Parse(os.Environ())}
		// These variables are meant for the worker, and must not reach its tasks.
		n.container.Env.Unset("ALLOT_SERVER", auth.TokenVariable, home.Variable)
		if !p.AsWorker {
			n.container.Env.Unset("HOME", "USER", "LOGNAME")
		}
	}
	n.provisioned = p
	if p.AsWorker {
		n.reconciler.Users = nil
	}
	go supervise.ReapZombies(lasting)
	unwatch := context.AfterFunc(ctx, func() {
		p.leave(lasting)
		end(nil)
	})
	return lasting, func(err error) error {
		defer end(nil)
		unwatch()
		p.giveUp.Stop()
		if errors.Is(err, errRemoved) {
			n.log.Info("the server has returned this worker")
			return nil
		}
		return cmp.Or(context.Cause(lasting), err)
	}
}

// leave stops every attempt, and returns once the server has their results or has had time enough to.
// Unlike the other methods it takes the lock.
func (p *provisioned) leave(ctx context.Context) {
	n := p.node
	n.log.Info("leaving, since the engine wants this worker back")
	n.mu.Lock()
	p.leaving = true
	stops := new(wire.ServerMessage)
	for id, grace := range p.orders {
		stops.Orders = append(stops.Orders, &wire.Order{Attempt: id, Grace: grace, Note: recalledNote, Warn: true})
	}
	n.mu.Unlock()
	n.receive(stops)
	n.wake.Raise()
	for deadline := time.Now().Add(resultsWait); time.Now().Before(deadline) && ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
		n.mu.Lock()
		running, done := len(p.orders)+p.delayed+len(n.copies.keeper.storing) > 0, n.reconciler.Len() == 0
		n.mu.Unlock()
		if done {
			return
		} else if running {
			deadline = time.Now().Add(resultsWait)
		}
	}
}

func (p *provisioned) join(join *wire.Join) {
	if p != nil {
		join.Container, join.Until, p.announced = p.Container, convert.TimeToAPI(p.Until), false
	}
}

// postponeGiveUp restarts the wait for the server, which has just extended the lease to end.
func (p *provisioned) postponeGiveUp(end time.Duration) {
	if p != nil {
		p.giveUp.Reset(max(p.GiveUpAfter, end-supervise.Uptime()))
	}
}

// announcement returns the message that says that the worker is leaving, once in each session.
func (p *provisioned) announcement() *wire.WorkerMessage {
	if p == nil || !p.leaving || p.announced {
		return nil
	}
	p.announced = true
	return &wire.WorkerMessage{Leaving: true}
}

// receive adapts the server's orders, before the reconciler sees them.
func (p *provisioned) receive(m *wire.ServerMessage) {
	if p == nil {
		return
	}
	self := p.node.self
	for _, order := range m.Orders {
		switch {
		case order.Launch == nil:
		case p.leaving:
			order.Launch, order.Note = nil, recalledNote
		case p.AsWorker, self.UID == 0 && order.Launch.User == "root": // an image need not have a name for root
			order.Launch.User = self.Name
		}
	}
}

func (p *provisioned) started(order *wire.Order) {
	if p != nil {
		p.orders[order.Attempt] = order.Grace
	}
}

// observe takes the results that must be delayed out of a status, and passes them on later.
func (p *provisioned) observe(status *wire.Status) {
	if p == nil {
		return
	}
	status.Ended = slices.DeleteFunc(status.Ended, func(ended *wire.Ended) bool {
		delete(p.orders, ended.Result.Attempt)
		if p.leaving || p.first || ended.Result.Ending != wire.Ending_ENDING_EXITED {
			p.reviseEnding(ended.Result)
			return false
		}
		p.delay(ended)
		return true
	})
}

func (p *provisioned) delay(ended *wire.Ended) {
	n, pause := p.node, failureDelay
	if ended.Result.GetExitCode() == 0 {
		pause = successDelay
	}
	p.delayed++
	time.AfterFunc(pause, func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		p.delayed--
		p.reviseEnding(ended.Result)
		n.conclude(&wire.Status{Ended: []*wire.Ended{ended}})
	})
}

func (p *provisioned) reviseEnding(result *wire.Result) {
	if p.leaving && result.Ending == wire.Ending_ENDING_EXITED {
		result.Ending, result.Note = wire.Ending_ENDING_STOPPED, recalledNote
	}
}
