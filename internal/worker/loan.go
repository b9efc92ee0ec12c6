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

// Slurm and Mesos end a worker by signalling all of its processes, in any order. So
// a result is held back until it is clear that the worker has had no signal itself.
// A success waits less, since every task pays for that.
const (
	holdFailure = time.Second
	holdSuccess = 100 * time.Millisecond
)

// farewellWait is how long a worker that is leaving waits for its last results to be stored.
const farewellWait = 5 * time.Second

const recalledNote = "the engine took its worker back"

// Loan describes a worker that a pool has borrowed from an engine. Such a worker
// is Ephemeral. When its context ends it stops its attempts, with their grace, and
// reports none as having ended by itself.
type Loan struct {
	// AsWorker runs the tasks of every user as the worker's own.
	AsWorker bool
	// Container gives tasks this process's environment and directory, in place of their submitter's.
	Container bool
	// Until is when the engine will end the worker; zero if it has not said.
	Until time.Time
	// GiveUpAfter is how long the worker goes on without word from its server, if the lease is shorter.
	GiveUpAfter time.Duration
}

// loan is the state of a borrowed worker. Its methods do nothing on nil, and are
// called with the node's lock held.
type loan struct {
	Loan

	node     *node
	first    bool              // it is its container's first process, and so the only one that is signalled
	image    *launch.Container // nil unless its tasks get the container's environment
	patience *time.Timer
	orders   map[int64]*durationpb.Duration // the grace of each attempt that has not ended
	held     int                            // results

	leaving, announced bool
}

// borrow returns the context under which n is to hold its sessions. Once ctx ends,
// that lasts until n has taken its leave. conclude takes why the sessions ended, and
// returns what is to be said of it.
func (n *node) borrow(ctx context.Context) (_ context.Context, conclude func(error) error) {
	if n.cfg.Loan == nil {
		return ctx, func(err error) error { return err }
	}
	lasting, end := context.WithCancelCause(context.WithoutCancel(ctx))
	l := &loan{Loan: *n.cfg.Loan, node: n, first: os.Getpid() == 1, orders: map[int64]*durationpb.Duration{}}
	l.patience = time.AfterFunc(l.GiveUpAfter, func() {
		end(fmt.Errorf("gave up after %s without word from the server", job.FormatDuration(l.GiveUpAfter)))
	})
	if l.Container {
		dir, _ := os.Getwd() // without one, tasks run in /
		l.image = &launch.Container{Dir: dir, Env: taskenv.Parse(os.Environ())}
		l.image.Env.Unset(l.withheld()...)
	}
	n.loan = l
	if l.AsWorker {
		n.reconciler.Users = nil
	}
	go supervise.ReapOrphans(lasting)
	unwatch := context.AfterFunc(ctx, func() {
		l.takeLeave(lasting)
		end(nil)
	})
	return lasting, func(err error) error {
		defer end(nil)
		unwatch()
		l.patience.Stop()
		if errors.Is(err, errRemoved) {
			n.log.Info("the server has returned this worker")
			return nil
		}
		return cmp.Or(context.Cause(lasting), err)
	}
}

// withheld names the variables of a container that are the worker's and not the image's.
func (l *loan) withheld() []string {
	names := []string{"ALLOT_SERVER", auth.TokenVariable, home.Variable}
	if !l.AsWorker {
		names = append(names, "HOME", "USER", "LOGNAME")
	}
	return names
}

func (l *loan) container() *launch.Container {
	if l == nil {
		return nil
	}
	return l.image
}

// takeLeave returns once the server has every result, or has had its time to. Unlike
// the other methods it takes the lock.
func (l *loan) takeLeave(ctx context.Context) {
	n := l.node
	n.log.Info("leaving, since the engine wants this worker back")
	n.mu.Lock()
	l.leaving = true
	stops := new(wire.ServerMessage)
	for id, grace := range l.orders {
		stops.Orders = append(stops.Orders, &wire.Order{Attempt: id, Grace: grace, Note: recalledNote, Warn: true})
	}
	n.mu.Unlock()
	n.receive(stops)
	n.wake.Raise()
	for deadline := time.Now().Add(farewellWait); time.Now().Before(deadline) && ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
		n.mu.Lock()
		running, done := len(l.orders)+l.held > 0, n.reconciler.Len() == 0
		n.mu.Unlock()
		if done {
			return
		} else if running {
			deadline = time.Now().Add(farewellWait)
		}
	}
}

func (l *loan) join(join *wire.Join) {
	if l != nil {
		join.Container, join.Until, l.announced = l.Container, convert.TimeToAPI(l.Until), false
	}
}

// heard takes note of a lease that now ends at end.
func (l *loan) heard(end time.Duration) {
	if l != nil {
		l.patience.Reset(max(l.GiveUpAfter, end-supervise.Uptime()))
	}
}

// announcement returns the message that says that the worker is leaving, once in each session.
func (l *loan) announcement() *wire.WorkerMessage {
	if l == nil || !l.leaving || l.announced {
		return nil
	}
	l.announced = true
	return &wire.WorkerMessage{Leaving: true}
}

// receive adapts the server's orders, before the reconciler sees them.
func (l *loan) receive(m *wire.ServerMessage) {
	if l == nil {
		return
	}
	for _, order := range m.Orders {
		switch {
		case order.Launch == nil:
		case l.leaving:
			order.Launch, order.Note = nil, recalledNote
		default:
			l.adapt(order.Launch)
		}
	}
}

func (l *loan) adapt(launch *wire.Launch) {
	// An image need not have a name for root.
	if self := l.node.self; l.AsWorker || self.UID == 0 && launch.User == "root" {
		launch.User = self.Name
	}
}

func (l *loan) started(order *wire.Order) {
	if l != nil {
		l.orders[order.Attempt] = order.Grace
	}
}

// observe takes the results out of a status that are to be held back, and passes them on later.
func (l *loan) observe(status *wire.Status) {
	if l == nil {
		return
	}
	status.Ended = slices.DeleteFunc(status.Ended, func(ended *wire.Ended) bool {
		delete(l.orders, ended.Result.Attempt)
		if l.leaving || l.first || ended.Result.Ending != wire.Ending_ENDING_EXITED {
			l.judge(ended.Result)
			return false
		}
		l.hold(ended)
		return true
	})
}

func (l *loan) hold(ended *wire.Ended) {
	n, pause := l.node, holdFailure
	if ended.Result.GetExitCode() == 0 {
		pause = holdSuccess
	}
	l.held++
	time.AfterFunc(pause, func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		l.held--
		l.judge(ended.Result)
		n.reconciler.Observe(&wire.Status{Ended: []*wire.Ended{ended}})
		n.wakeIfPending()
	})
}

func (l *loan) judge(result *wire.Result) {
	if l.leaving && result.Ending == wire.Ending_ENDING_EXITED {
		result.Ending, result.Note = wire.Ending_ENDING_STOPPED, recalledNote
	}
}
