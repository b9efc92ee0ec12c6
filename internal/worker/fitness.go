package worker

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/allot/allot/internal/base/pace"
	"github.com/allot/allot/internal/files/tasklog"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/protocol/wire"
	"github.com/allot/allot/internal/worker/headroom"
	"github.com/allot/allot/internal/worker/supervise"
)

const (
	// Each attempt costs the worker file descriptors: a connection to its supervisor, a handle on that
	// process, its spool, and at times a snapshot's files or a stream. The worker needs ownFiles more for
	// itself.
	filesPerAttempt, ownFiles = 6, 48
	// pidsPerAttempt covers the threads of an attempt's supervisor, and a few for the task.
	pidsPerAttempt = 16
	// leastInodes is enough for a supervisor's files and a spool.
	leastInodes = 16

	diskPause = 2 * time.Second
)

// fitness tracks the reasons, other than its devices, why a node cannot take work. It is guarded by the
// node's lock.
type fitness struct {
	node  *node
	gauge headroom.Gauge
	// Raising faulted has the disk checked soon. Raising started does the same for memory and pids.
	faulted, started pace.Signal

	maxAttempts int32
	disk, pids  string // why each keeps the node from starting attempts; empty if it does not
	shutdown    string // set once the machine is shutting down
	stuck       map[job.AttemptID]string
	victim      victim
}

func newFitness(n *node) *fitness {
	return &fitness{node: n, gauge: headroom.NewGauge(), faulted: pace.NewSignal(), started: pace.NewSignal(), stuck: map[job.AttemptID]string{}}
}

// watch checks the node once, and adds to watchers the checks that go on until ctx ends. Call it
// without the lock, after the devices are claimed.
func (f *fitness) watch(ctx context.Context, watchers *sync.WaitGroup) {
	var files unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &files) // cannot fail
	pids := f.gauge.PidLimit()
	f.maxAttempts = maxAttempts(int64(min(files.Cur, math.MaxInt32))-int64(len(f.node.claims.Capacity.Devices)), pids)
	const blockedThreads = 16
	headroom.ReserveThreads(int(min(int64(runtime.GOMAXPROCS(0)+blockedThreads), pids/16)))

	f.checkDisk(ctx)
	f.checkPids(f.gauge.Pids())
	watchers.Go(func() { (&pressure{fitness: f}).watch(ctx) })
	watchers.Go(func() {
		for waitFor(ctx, f.faulted, diskPause) {
			f.checkDisk(ctx)
		}
	})
}

// waitFor waits until a signal is raised or a pause has passed. It reports false if ctx has ended.
func waitFor(ctx context.Context, signal pace.Signal, pause time.Duration) bool {
	select {
	case <-signal:
	case <-time.After(pause):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// maxAttempts is how many attempts a worker can carry with so many descriptors and
// pids. A quarter of the pids stays free for the tasks that need more than a few.
func maxAttempts(files, pids int64) int32 {
	most := (files - ownFiles) / filesPerAttempt
	if pids > 0 {
		most = min(most, (pids-pids/4)/pidsPerAttempt)
	}
	return int32(max(most, 1))
}

// checkDisk marks the node as unfit while its folder cannot be written, after trying to make room by
// emptying the cache. It is called without the lock.
func (f *fitness) checkDisk(ctx context.Context) {
	path := string(f.node.folder.Folder)
	err := checkDisk(path)
	if err != nil && f.node.copies.archives.clear(ctx) {
		err = checkDisk(path)
	}
	why := ""
	if err != nil {
		why = fmt.Sprintf("the worker cannot write to %s: %v", path, err)
	}
	f.set(&f.disk, why)
}

func checkDisk(path string) error {
	var disk unix.Statfs_t
	if err := cmp.Or(unix.Access(path, unix.W_OK), unix.Statfs(path, &disk)); err != nil {
		return err
	}
	if disk.Files > 0 && disk.Ffree < leastInodes {
		return fmt.Errorf("the disk has no inodes left: %w", unix.ENOSPC)
	}
	return tasklog.CheckReserve(path)
}

// checkPids marks the node as unfit while it is short of pids. It is called without the lock.
func (f *fitness) checkPids(level headroom.Level) {
	why := ""
	if level.Below(pidsShort) {
		why = fmt.Sprintf("nearly all of the %d processes and threads that the worker may have are in use", level.Limit)
	}
	f.set(&f.pids, why)
}

// set changes one of the reasons why the node is unfit. It takes the lock.
func (f *fitness) set(reason *string, why string) {
	f.node.mu.Lock()
	defer f.node.mu.Unlock()
	before := f.unfit()
	*reason = why
	switch after := f.unfit(); after {
	case before:
		return
	case "":
		f.node.log.Info("the node takes work again")
	default:
		f.node.log.Warn("the node takes no work for now", "reason", after)
	}
	f.node.conditionsChanged()
}

func (f *fitness) unfit() string { return cmp.Or(f.shutdown, f.disk, f.pids) }

// failedLaunch is the result of an attempt that the worker could not hand to a supervisor.
func failedLaunch(id job.AttemptID, err error) *wire.Result {
	result := &wire.Result{Attempt: int64(id), Ending: wire.Ending_ENDING_NODE_FAULT, Note: strings.ToValidUTF8(fmt.Sprintf("%.1000s", err), "?")}
	if !supervise.IsNodeFault(err) {
		result.Ending, result.ExitCode = wire.Ending_ENDING_EXITED, new(int32(supervise.ExitCannotRun))
	}
	return result
}

// observe takes note of attempts that cannot be ended, until they do end.
func (f *fitness) observe(status *wire.Status) {
	if status.Trouble != "" {
		f.stuck[job.AttemptID(status.Running)] = status.Trouble
		f.node.conditionsChanged()
	}
	for _, ended := range status.Ended {
		f.victim.explain(ended.GetResult(), f.gauge)
		if ended.GetResult().GetEnding() == wire.Ending_ENDING_NODE_FAULT {
			f.faulted.Raise()
		}
		if id := job.AttemptID(ended.GetResult().GetAttempt()); f.stuck[id] != "" {
			delete(f.stuck, id)
			f.node.conditionsChanged()
		}
	}
}

// report returns the node's conditions for a message to the server, and counts them as told.
func (f *fitness) report() *wire.Conditions {
	conditions := f.node.devices.report()
	conditions.Unfit = f.unfit()
	for _, id := range slices.Sorted(maps.Keys(f.stuck)) {
		conditions.Stuck = append(conditions.Stuck, &wire.Stuck{Attempt: int64(id), Reason: f.stuck[id]})
	}
	return conditions
}
