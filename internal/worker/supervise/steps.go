package supervise

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"maps"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/compat/slurm/allocation"
	"github.com/allot/allot/internal/protocol/duplex"
)

// tidyPause is the time between looks at whether a task's process group is empty.
const tidyPause = 20 * time.Millisecond

var errCompleting = errors.New("Job/step already completing or completed") //nolint:staticcheck // these are Slurm's words

// steps are those of the allocation that an attempt leads. Each is a stream from an srun, and has its
// resources until that closes. Its tasks are exec sessions, on whichever nodes it was given.
type steps struct {
	mu      sync.Mutex
	ledger  *allocation.Ledger // nil once the allocation is ending
	waiting []*step            // in the order of their arrival
	sruns   map[*step]int      // the pids of those that run on this node

	kill func(*allotv1.Step) // ends a step on all its nodes
}

type step struct {
	request *allotv1.StepRequest
	end     *duplex.End
	begun   *allotv1.Step
}

func newSteps(a *allotv1.Allocation, kill func(*allotv1.Step)) *steps {
	return &steps{ledger: allocation.NewLedger(a), sruns: map[*step]int{}, kill: kill}
}

// serve begins a step as soon as there is room for it, and ends it when its stream ends. caller is the
// pid of the process that opened the stream.
func (all *steps) serve(request *allotv1.StepRequest, end *duplex.End, caller int) {
	s, local := &step{request: request, end: end}, descends(caller)
	all.mu.Lock()
	defer all.mu.Unlock()
	all.sruns[s] = caller
	if all.mustWait(s) {
		all.waiting = append(all.waiting, s)
		end.Put(true, []byte(allocation.ErrBusy.Error()))
	}
	go func() {
		_, _ = end.Read() // an srun sends nothing but the end of its side
		end.Close(duplex.HangUp{})
		all.mu.Lock()
		defer all.mu.Unlock()
		delete(all.sruns, s)
		all.waiting = slices.DeleteFunc(all.waiting, func(other *step) bool { return other == s })
		if s.begun != nil && all.ledger != nil {
			if killed := local && end.Unlinked() >= insidePatience; killed {
				go all.kill(s.begun)
			}
			all.ledger.End(s.begun.Id)
			all.waiting = slices.DeleteFunc(all.waiting, func(other *step) bool { return !all.mustWait(other) })
		}
	}()
}

// killStep ends the tasks of an srun that was killed. Other nodes cannot tell that from an outage, so it
// runs scancel beside the script, as a client of this supervisor would.
func (b *batch) killStep(self *Inside, step *allotv1.Step) {
	if len(step.Nodes) == 1 && step.Nodes[0].Position == 0 {
		return // the streams to this node's tasks have expired too
	}
	target := fmt.Sprintf("%d.%d", b.Allocation.Job, step.Id)
	if array := b.Allocation.Array; array != nil {
		target = fmt.Sprintf("%d_%d.%d", b.Allocation.Job, array.Index, step.Id)
	}
	command := &allotv1.Command{Args: []string{filepath.Join(b.dir, "scancel"), "--signal=KILL", target}}
	link, err := self.Open(context.Background(), &allotv1.Opening{Attempt: self.Attempt, Stream: rand.Text(), Command: command})
	if err != nil {
		return // the tasks still end with the job
	}
	end := duplex.New(0)
	go end.Run(link) //nolint:errcheck // the link breaks only if the attempt has ended
	end.Finish(0)
	go func() { _, _ = end.WriteTo(io.Discard); end.Close(duplex.HangUp{}) }()
	select {
	case <-end.Done():
	case <-b.closed:
		end.Close(errEnded)
	}
}

// mustWait begins or refuses a step, unless it has to wait.
func (all *steps) mustWait(s *step) bool {
	err := errCompleting
	if all.ledger != nil {
		s.begun, err = all.ledger.Begin(s.request)
	}
	switch {
	case errors.Is(err, allocation.ErrBusy):
		return true
	case err != nil:
		s.end.Close(duplex.Failure(err))
	default:
		answer, _ := proto.Marshal(s.begun) // it has no invalid values
		s.end.Put(false, answer)
		s.end.Finish(0)
	}
	return false
}

// close refuses the steps that wait, and all later ones. all may be nil.
func (all *steps) close() {
	if all == nil {
		return
	}
	all.mu.Lock()
	defer all.mu.Unlock()
	all.ledger = nil
	all.waiting = slices.DeleteFunc(all.waiting, func(s *step) bool { return !all.mustWait(s) })
}

// serveBatch serves a stream that only an allocation has.
func (a *attempt) serveBatch(wanted *allotv1.Opening, end *duplex.End, caller int) {
	switch b := a.batch; {
	case b == nil:
		end.Close(duplex.Failure(errors.New("it was not submitted with sbatch, srun or salloc")))
	case wanted.Command != nil:
		a.exec(wanted.Command, end)
	case wanted.Signal != nil:
		a.signalBatch(wanted.Signal, end)
	case b.steps == nil:
		end.Close(duplex.Failure(errors.New("this is not the job's first node")))
	case wanted.Own:
		b.own(end, a.output)
	default:
		b.steps.serve(wanted.Step, end, caller)
	}
}

// forBatch reports whether a stream is one that only an allocation has.
func forBatch(wanted *allotv1.Opening) bool {
	return wanted.Step != nil || wanted.Signal != nil || wanted.Own || wanted.Command.GetTask() != nil
}

// stepTasks returns the pids of the tasks on this node of one step or, for nil, of all.
func (a *attempt) stepTasks(step *int32) (pids []int) {
	a.streams.execs.each(func(session *execSession) {
		if session.inStep(step) {
			pids = append(pids, session.pid)
		}
	})
	return pids
}

// noteTerminating marks the tasks of one step, or of all, as having been told to end.
func (a *attempt) noteTerminating(step *int32) {
	a.streams.execs.each(func(session *execSession) {
		if session.inStep(step) {
			session.terminating.Store(true)
		}
	})
}

func (session *execSession) inStep(step *int32) bool {
	return session.task != nil && (step == nil || session.task.Step == *step)
}

// tidy deals with what a step's task has left in its process group. If the task was told to end, it may
// be only a wrapper, whose program still saves its work and prints. Otherwise the rest is ended.
func (session *execSession) tidy(end *duplex.End) {
	switch {
	case session.task == nil || session.input.slave != nil:
	case session.terminating.Load():
		gone := func() bool { return unix.Kill(-session.pid, 0) != nil }
		for !gone() && end.Err() == nil {
			time.Sleep(tidyPause)
		}
	default:
		_ = unix.Kill(-session.pid, unix.SIGTERM) // mostly there is no such group
	}
}

// abandon ends a session whose client has gone. A step's task would keep resources that are no longer
// its own, so it is killed, unless it is using its grace.
func (session *execSession) abandon() {
	if session.task == nil || session.input.slave != nil {
		hangUp(session.pid)
	} else if !session.terminating.Load() {
		signalFamilies([]int{session.pid}, nil, unix.SIGKILL)
	}
}

// signalBatch sends a signal as Slurm does, whether or not the processes handle it.
func (a *attempt) signalBatch(request *allotv1.SignalRequest, end *duplex.End) {
	signal := unix.SignalNum("SIG" + request.Signal)
	if signal == 0 {
		end.Close(duplex.Failure(fmt.Errorf("there is no signal %.20q", request.Signal)))
		return
	}
	defer end.Finish(0)
	if signal == unix.SIGTERM && a.killer != nil {
		return // each process gets one from the cascade, and a second could cut a save short
	}
	var tops, sruns []int
	if request.Steps || request.Step != nil {
		tops = a.stepTasks(request.Step)
		if signal == unix.SIGTERM {
			a.noteTerminating(request.Step)
		}
	}
	if hasShell := a.batch.Script != "" && a.result.ExitCode == nil; hasShell && request.BelowShell {
		tops, sruns = append(tops, a.pid), a.batch.steps.pids() // they would pass the signal on, and tasks would get two
	} else if hasShell && request.Shell {
		_ = unix.Kill(a.pid, signal) // it may have gone
	}
	signalFamilies(tops, sruns, signal)
}

// pids returns those of the sruns. all may be nil.
func (all *steps) pids() []int {
	if all == nil {
		return nil
	}
	all.mu.Lock()
	defer all.mu.Unlock()
	return slices.Collect(maps.Values(all.sruns))
}

// signalFamilies signals some leaders of process groups, with their groups and their descendants.
func signalFamilies(tops, except []int, signal unix.Signal) {
	if len(tops) == 0 {
		return
	}
	reached := map[int]bool{}
	for _, p := range readTree().all {
		reached[p.PID] = reached[p.Parent] || slices.Contains(tops, p.Group) || slices.Contains(tops, p.PID)
		if reached[p.PID] && !slices.Contains(except, p.PID) {
			p.signal(signal)
		}
	}
}

// stopSteps is called as an allocation's grace begins. The tasks of steps get SIGTERM as early as the
// script does. If every node is ending the allocation, the sruns are left to pass on their tasks' last
// output. Otherwise they get SIGTERM too, and take it to the other nodes.
func (a *attempt) stopSteps(everywhere bool) {
	a.batch.steps.close()
	c := a.killer.cascade
	if c == nil {
		return
	}
	a.noteTerminating(nil)
	for _, pid := range a.stepTasks(nil) {
		c.turns[pid] = atOnce
	}
	if everywhere {
		c.spared = a.batch.steps.pids()
	}
}

// warnBatch sends the job's warning to the steps or, if the job says so, to the script alone. It returns
// the processes that are to have notice.
func (a *attempt) warnBatch(when string) (warned map[int]bool) {
	t, tasks, toShell := readTree(), a.stepTasks(nil), a.batch.Allocation.Spec.SignalShell
	var handlers []process
	warned = map[int]bool{}
	for _, p := range t.all {
		switch isTask := slices.Contains(tasks, p.PID); {
		case isTask && toShell:
			warned[p.PID] = true // the script may pass the warning on
		case isTask:
			handlers = append(handlers, t.handlers(p, a.warning.signal)...)
		case toShell && p.PID == a.pid && p.Caught.Has(a.warning.signal):
			handlers = append(handlers, p)
		}
	}
	switch name := unix.SignalName(a.warning.signal); {
	case a.batch.Position > 0:
	case len(handlers) > 0:
		a.output.printNote(fmt.Sprintf("sending %s %s", name, when))
	case toShell:
		a.output.printNote(fmt.Sprintf("%s was not sent %s, since the script does not handle it", name, when))
	default:
		a.output.printNote(fmt.Sprintf("%s was not sent %s, since no task of srun on this node handles it; with B: it goes to the script", name, when))
	}
	for _, p := range handlers {
		p.signal(a.warning.signal)
		warned[p.PID] = true
	}
	return warned
}
