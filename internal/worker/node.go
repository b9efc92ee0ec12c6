package worker

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/allot/allot/internal/base/pace"
	"github.com/allot/allot/internal/base/unixuser"
	"github.com/allot/allot/internal/files/tasklog"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/protocol/launch"
	"github.com/allot/allot/internal/protocol/presence"
	"github.com/allot/allot/internal/protocol/taskenv"
	"github.com/allot/allot/internal/protocol/wire"
	"github.com/allot/allot/internal/worker/device"
	"github.com/allot/allot/internal/worker/gpushare"
	"github.com/allot/allot/internal/worker/supervise"
)

// closeWait bounds how long a worker that is ending waits for its supervisors, in case one is stuck.
const closeWait = 20 * time.Second

// rereadPause is the wait before a spool is read again, after descriptors or memory had run out.
const rereadPause = 50 * time.Millisecond

// node feeds events to a [Reconciler], and carries out its decisions.
type node struct {
	cfg    Config
	log    *slog.Logger
	folder *folder
	self   unixuser.User
	binary string         // the value of ALLOT_BIN
	shared bool           // shareBinary has been called
	claims *device.Claims // set by open
	wake   pace.Signal    // raised when there may be something to tell the server

	mu          sync.Mutex // guards the fields below; never held while waiting for a peer
	reconciler  *Reconciler
	container   *launch.Container // nil unless tasks get the environment of the worker's container
	provisioned *provisioned      // nil unless a pool has provisioned the worker
	supervisors *supervisorSet
	mps         gpushare.MPS
	copies      *copies
	devices     *devices
	fitness     *fitness
	tails       map[job.AttemptID]*tasklog.Reader
	reread      *time.Timer // raises wake after a spool could not be opened
	trimDue     bool        // see trimSpoolSoon
}

func newNode(cfg Config, folder *folder) (*node, error) {
	binary, err := os.Executable()
	if err != nil {
		return nil, err
	}
	self, err := unixuser.Self()
	if err != nil {
		return nil, err
	}
	n := &node{
		cfg: cfg, log: cfg.Log, folder: folder, self: self, binary: binary,
		wake:       pace.NewSignal(),
		reconciler: NewReconciler(),
		tails:      map[job.AttemptID]*tasklog.Reader{},
	}
	n.reconciler.Users = usersOf(self, cfg.AllowUsers)
	n.supervisors = newSupervisorSet(folder.Folder, &n.mu, n.observe, cfg.Log)
	n.supervisors.confirmed = n.reconciler.Confirmed
	n.reread = time.AfterFunc(rereadPause, n.wake.Raise)
	n.copies = newCopies(n)
	n.fitness = newFitness(n)
	n.devices = &devices{node: n, adopted: map[job.AttemptID]*wire.Status{}}
	return n, nil
}

// open takes over from the folder's last worker, and then claims devices.
func (n *node) open(ctx context.Context) error {
	inherited, err := n.supervisors.adopt(ctx, func() error {
		n.log.Warn("a supervisor was killed while no worker ran, so its attempts are lost")
		return n.folder.renew(n.folder.state.Store)
	})
	if err != nil {
		supervise.CloseAll(inherited)
		return err
	}
	n.mu.Lock()
	for _, id := range n.folder.Spool().List() {
		if !n.reconciler.Knows(id) {
			n.removeSpool(id)
		}
	}
	n.copies.open()
	n.mu.Unlock()
	n.claims, err = n.cfg.Inventory.Claim(device.ClaimOptions{
		Holder: n.folder.name, SkipDeclared: n.cfg.SkipDeclaredClaims, Personal: n.cfg.Personal,
		Inherited: inherited, Outstanding: n.supervisors.adoption.partial,
	})
	if err == nil {
		n.devices.open()
	}
	return err
}

// close lets go of the supervisors and the devices. The attempts keep running, unless the worker is
// ephemeral.
func (n *node) close() error {
	n.copies.stop()
	defer n.copies.close(n.cfg.Ephemeral)
	wait := closeWait
	if lease := n.supervisors.terms.GetLease(); lease != nil && !n.cfg.Ephemeral {
		wait = min(wait, lease.AsDuration()/4) // the next worker must join within the lease
	}
	ctx, cancel := context.WithTimeoutCause(context.Background(), wait, errors.New("some supervisors have not exited"))
	defer cancel()
	err := n.supervisors.close(ctx, n.cfg.Ephemeral)
	if err != nil && !n.cfg.Ephemeral {
		n.log.Warn("some supervisors do not answer, and are left to the next worker")
		err = nil
	}
	return errors.Join(err, n.release())
}

// discard kills the attempts, removes all that is known of them, and assigns the folder to another
// store. If it is interrupted, the folder is safe to use with either store.
func (n *node) discard(ctx context.Context, store string) error {
	if err := n.folder.renew(n.folder.state.Store); err != nil {
		return errors.Join(err, n.close())
	}
	n.copies.stop()
	err := errors.Join(n.supervisors.close(ctx, true), n.release())
	n.copies.close(err == nil)
	if err != nil {
		return err
	}
	if err := n.folder.Clear(); err != nil {
		return err
	}
	return n.folder.renew(store)
}

func (n *node) release() error {
	for _, tail := range n.tails {
		tail.Close()
	}
	if n.claims == nil {
		return nil
	}
	return n.claims.Release()
}

func (n *node) isStoringFiles() bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return len(n.copies.keeper.storing) > 0
}

func (n *node) hasAttempts() bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.reconciler.Len() > 0
}

// join applies the terms in the server's welcome, and returns the message with which the node joins.
func (n *node) join(welcome *wire.Welcome, host string) *wire.Join {
	n.mu.Lock()
	defer n.mu.Unlock()
	terms := &wire.Terms{
		Lease: welcome.Lease, LogLimit: welcome.LogLimit, Binary: n.binary, Ephemeral: n.cfg.Ephemeral,
		User: n.self.Name, Home: n.self.Home, ImageCache: n.cfg.Images.Path, ImageBudget: n.cfg.Images.Budget,
	}
	if presence.Address(welcome.Presence).Up() {
		terms.Presence = welcome.Presence
	}
	n.supervisors.setTerms(terms)
	capacity := n.claims.Capacity
	join := &wire.Join{
		Host: host, Partition: n.cfg.Partition, Labels: n.cfg.Labels, Users: n.reconciler.Users,
		Cpus: int64(capacity.CPUs), MemoryMib: int64(capacity.Memory),
		Incarnation: n.folder.state.Incarnation, Attempts: n.reconciler.Join(), MaxAttempts: n.fitness.maxAttempts,
		LeaseEnded: n.supervisors.leaseEnd.AsDuration() <= supervise.Uptime(), RunsImages: n.cfg.Images.Path != "",
	}
	n.devices.join(join)
	conditions := n.fitness.report()
	join.Conditions, join.Unfit, join.Stuck = conditions.Devices, conditions.Unfit, conditions.Stuck
	n.provisioned.join(join)
	return join
}

func (n *node) extendLease(end time.Duration) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.supervisors.extendLease(end)
	n.provisioned.postponeGiveUp(end)
}

// receive acts on a message from the server.
func (n *node) receive(m *wire.ServerMessage) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.provisioned.receive(m)
	if m.Drains != nil { // they have changed
		n.devices.monitor.SetDrained(n.devices.resolve(m.Drains.Devices))
	}
	effects := n.reconciler.Receive(m)
	for _, order := range effects.Start {
		n.provisioned.started(order)
		if n.self.UID == 0 && order.Launch.User != n.self.Name && !n.shared {
			n.shareBinary()
		}
		if order.Launch.Snapshot != nil || order.Launch.Files != nil {
			n.copies.prepare(order)
		} else {
			n.start(order, taskFolders{})
		}
	}
	for _, order := range effects.Amend {
		if !n.copies.amend(order) {
			n.supervisors.sendTo(job.AttemptID(order.Attempt), &wire.Directive{Amend: order})
		}
	}
	for _, answer := range effects.Answers {
		n.supervisors.sendTo(job.AttemptID(answer.Attempt), &wire.Directive{Answer: answer})
	}
	for _, warning := range m.IdleWarnings {
		n.supervisors.sendTo(job.AttemptID(warning.Attempt), &wire.Directive{IdleWarning: warning})
	}
	for _, forgotten := range effects.Forget {
		if forgotten.Printed {
			n.removeSpool(forgotten.ID)
		}
		n.supervisors.forget(forgotten.ID)
	}
	n.wakeIfPending()
}

// start hands an attempt to a supervisor.
func (n *node) start(order *wire.Order, folders taskFolders) {
	// The server may have sent the order before it heard that the node is unfit.
	if why := n.fitness.unfit(); why != "" {
		n.supervisors.report(&wire.Result{Attempt: order.Attempt, Ending: wire.Ending_ENDING_NODE_FAULT, Note: why})
		return
	}
	launch.Worker{
		Container: n.container, SnapshotDir: folders.snapshot, InputsDir: folders.inputs,
		ShowGPUs: n.cfg.Inventory.Show, Fence: n.devices.fence(order.Launch),
		LimitGPU: func(env *taskenv.Env, gpus []string) {
			gpushare.Settle(order.Launch, env, gpus, n.claims.Capacity.Devices, n.devices.route(order.Launch))
		},
	}.Complete(order.Launch)
	if n.container != nil && order.Launch.Snapshot == nil {
		n.reconciler.TellDir(job.AttemptID(order.Attempt), order.Launch.Dir)
	}
	if claims, refusal := n.devices.claim(order); refusal != nil {
		n.supervisors.report(refusal)
	} else {
		n.supervisors.start(order, claims)
		n.fitness.started.Raise()
	}
}

// observe takes in a supervisor's status. The supervisorSet calls it with the lock held.
func (n *node) observe(status *wire.Status) {
	n.fitness.observe(status)
	n.devices.observe(status)
	if status.Printed {
		n.trimSpoolSoon()
	}
	n.pass(status)
}

func (n *node) pass(status *wire.Status) {
	n.provisioned.observe(status)
	n.conclude(status)
}

// conclude gives the reconciler a status, less the results that wait for their attempts' files.
func (n *node) conclude(status *wire.Status) {
	status.Ended = slices.DeleteFunc(status.Ended, n.copies.keeper.withhold)
	for _, ended := range status.Ended {
		n.copies.release(job.AttemptID(ended.GetResult().GetAttempt()))
	}
	n.reconciler.Observe(status)
	n.wakeIfPending()
}

// conditionsChanged has the node's conditions sent to the server, ahead of any result.
func (n *node) conditionsChanged() {
	n.devices.told = false
	n.wake.Raise()
}

func (n *node) wakeIfPending() {
	if n.reconciler.Pending() {
		n.wake.Raise()
	}
}

// next returns the next message for the server, or nil.
func (n *node) next() *wire.WorkerMessage {
	n.mu.Lock()
	defer n.mu.Unlock()
	if m := n.provisioned.announcement(); m != nil {
		return m
	}
	if !n.devices.told {
		return &wire.WorkerMessage{Conditions: n.fitness.report()}
	}
	return n.reconciler.Next(n.readSpool)
}
