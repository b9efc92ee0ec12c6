package supervise

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/allot/allot/internal/base/unixsock"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/protocol/launch"
	"github.com/allot/allot/internal/protocol/wire"
)

// supervisor is the state of a supervisor process. It belongs to the goroutine in run.
//
// nextWorker is set only while worker is, and workerTimeout only while worker is not. A result goes
// from attempt to delayed and then to ended, where it stays until the worker says to forget it.
type supervisor struct {
	folder Folder
	id     ID
	terms  *wire.Terms

	worker        *conn            // nil while it has no worker
	nextWorker    *conn            // a worker that waits to adopt it, while the last one's messages are still being read
	lastWorker    *conn            // the worker that has just gone, which may be waiting to see this process exit
	workerTimeout <-chan time.Time // fires a lease after the worker has gone
	workerLostAt  time.Time        // when the last worker went
	leaving       bool             // exit as soon as there is no attempt
	terminated    bool             // it has had SIGTERM

	lease   lease
	cgroups *cgroups
	deadman deadman
	attempt *attempt // nil when idle
	ended   []*wire.Ended
	barrier barrier

	reportFolders *reportFolders
	enclosures    enclosures

	delayed   *wire.Ended // the last result, until it is clear that no shutdown caused it
	delayOver <-chan time.Time

	directives chan directive // closed at the end of the worker's connection
	requests   chan request
	hangUps    chan *conn
	terminate  chan os.Signal
}

type directive struct {
	*wire.Directive
	claims []*os.File
}

type request struct {
	*wire.Request
	from *conn
}

func newSupervisor(folder Folder, id ID) *supervisor {
	return &supervisor{
		folder:        folder,
		id:            id,
		lease:         lease{alarm: stoppedTimer()},
		cgroups:       newCgroups(folder, id),
		reportFolders: newReportFolders(folder, id),
		requests:      make(chan request),
		hangUps:       make(chan *conn),
		terminate:     make(chan os.Signal, 1),
	}
}

func (s *supervisor) run() error {
	for {
		s.step()
		if s.attempt == nil && (s.worker == nil && s.delayed == nil || s.leaving) {
			// On a full disk the results stay here, for a worker that comes within the lease.
			if err := s.leave(); err == nil || s.leaving {
				return err
			}
		}
		if s.lastWorker != nil {
			s.lastWorker.close()
			s.lastWorker = nil
		}
	}
}

// step handles one event.
func (s *supervisor) step() {
	var (
		exits            <-chan exit
		alarm, outputDue <-chan time.Time
		sampled          <-chan sample
		settled          <-chan struct{}
		errands          <-chan func()
	)
	a := s.attempt
	if a != nil {
		exits, alarm, outputDue, sampled = a.exits, a.alarm.C, a.output.due.C, a.limits.sampled
		settled, errands = a.streams.settled, a.images.errands
	}
	select {
	case d, connected := <-s.directives:
		if connected {
			s.handleDirective(d)
		} else {
			s.loseWorker()
		}
	case r := <-s.requests:
		s.handleRequest(r)
	case client := <-s.hangUps:
		s.relay(s.barrier.hangUp(client))
	case e := <-exits:
		a.exited(e)
		if e.alone {
			s.closeReports(a) // first, so that its notes reach the streams
		}
		if e.alone && a.settle() {
			s.finish()
		}
	case errand := <-errands:
		s.runErrand(errand)
	case <-settled:
		s.finish()
	case <-alarm:
		if trouble := a.wake(); trouble != "" {
			s.tell(&wire.Status{Running: a.id, Trouble: trouble})
		}
	case sample := <-sampled:
		s.deadman.cover(sample.groups...)
		a.noteHandler()
		a.watchTorchrun(sample.groups)
		s.report(a.enforceLimits(sample.cost))
		s.tellNumbers()
	case <-outputDue:
		a.output.announcing.Store(false)
		if s.worker != nil && !s.worker.backedUp() {
			s.tell(&wire.Status{Running: a.id, Printed: true, PrintedBytes: a.output.printed()})
		} else if s.worker != nil {
			a.output.announceSoon()
		}
	case <-s.lease.alarm.C:
		s.enforceLease()
	case <-s.workerTimeout:
		s.leaving = true
		s.abandon(fmt.Sprintf("its worker was away for %v", s.terms.GetLease().AsDuration()))
	case <-s.terminate:
		s.handleTerm()
	case <-s.delayOver:
		s.publish()
	}
}

func (s *supervisor) handleDirective(d directive) {
	if d.LeaseEnd != nil {
		s.lease.granted = d.LeaseEnd.AsDuration()
		s.lease.end = s.lease.granted
		defer s.enforceLease() // last, so that an attempt that is ordered killed is not resumed
	}
	if d.Terms != nil {
		s.terms = d.Terms
	}
	s.ended = slices.DeleteFunc(s.ended, func(e *wire.Ended) bool {
		return slices.Contains(d.Forget, e.GetResult().GetAttempt())
	})
	if d.Start != nil && s.attempt == nil {
		s.start(d.Start, d.claims)
	}
	if a := s.attempt; a != nil && d.Amend.GetAttempt() == a.id {
		a.amend(d.Amend)
	}
	if a := s.attempt; a != nil && d.Gpus.GetAttempt() == a.id {
		s.report(a.observeGPUs(d.Gpus.Readings))
	}
	if a := s.attempt; a != nil && d.IdleWarning.GetAttempt() == a.id {
		s.report(a.warnOfIdleness(d.IdleWarning.Text))
	}
	if a := s.attempt; a != nil && d.Excess.GetAttempt() == a.id {
		a.killForExcess(d.Excess.Note)
	}
	if a := s.attempt; a != nil && d.Answer.GetAttempt() == a.id {
		s.relay(s.barrier.answer(d.Answer))
	}
}

func (s *supervisor) start(order *wire.Order, claims []*os.File) {
	spool := s.folder.Spool()
	spool.Limit = s.terms.GetLogLimit()
	a := newAttempt(order, claims, spool, s.newImages(order.GetLaunch()))
	s.attempt = a
	defer s.enforceLease()
	if err := s.launch(a, order.GetLaunch()); err != nil {
		a.fail(err)
		s.finish()
		return
	}
	s.deadman.cover(a.pid)
	if a.port != 0 {
		s.tell(&wire.Status{Running: a.id, Port: a.port})
	}
	if limits := order.GetLaunch().GetLimits(); limits.GetMemoryMib() > 0 || limits.GetGpuMemoryMib() > 0 {
		s.report(a.use()) // tells how the limits are enforced; other tasks report at their first sample
	}
}

func (s *supervisor) launch(a *attempt, message *wire.Launch) error {
	user, err := identify(message.GetUser(), s.terms)
	if err != nil {
		return err
	}
	if a.onDisconnect != job.ContinueOnDisconnect {
		s.lease.wakeBeforeEnd(s.terms)
		if s.lease.left() <= 0 {
			return errLateLaunch
		}
	}
	facts := launch.Supervisor{User: user.name, Home: user.home, Binary: s.terms.GetBinary(), Report: s.openReports(a, user)}
	switch {
	case user.credential == nil:
		facts.Address = address{a.id, s.folder.socket(s.id)}.String()
	case a.gang || message.GetBatch() != nil:
		a.listener, err = listenForTask(int(user.credential.Uid), message.GetBatch() != nil)
		if err != nil {
			return err
		}
		go a.listener.serve(s.dispatch)
		facts.Address = address{a.id, a.listener.Addr().String()}.String()
	}
	if message.GetBatch() != nil {
		if err := s.beginBatch(a, message, user, &facts); err != nil {
			return err
		}
	}
	a.limits.cgroup, err = s.cgroups.take(a.limits.asked)
	if err != nil {
		return BlameNode(err)
	}
	return a.launch(message, user, facts)
}

// finish reports the attempt, whose processes are all gone.
func (s *supervisor) finish() {
	s.endSilence()
	if reusable := s.attempt.completeResult(); !reusable {
		s.cgroups.discard()
	}
	a := s.attempt
	ended := a.close()
	s.attempt = nil
	s.deadman.cover()
	s.barrier.close()
	s.delayResult(a, ended)
}

func (s *supervisor) abandon(why string) {
	if s.attempt != nil {
		s.attempt.stop(wire.Ending_ENDING_ABANDONED, why)
	}
}

// tell sends a status to the worker. Without a worker it drops the status, since the next worker gets a
// full one.
func (s *supervisor) tell(status *wire.Status) {
	if s.worker != nil {
		s.worker.send(status)
	}
}

func (s *supervisor) relay(call *wire.BarrierCall) {
	if call != nil {
		s.tell(&wire.Status{Running: call.Attempt, Call: call})
	}
}

// serve makes c the connection to the worker.
func (s *supervisor) serve(c *conn) {
	s.publish()
	status := &wire.Status{Pid: int32(os.Getpid()), Ended: s.ended}
	var claims []*os.File
	if a := s.attempt; a != nil {
		status.PrintedBytes = a.output.printed()
		status.Running, status.Port, status.Printed, status.Call = a.id, a.port, status.PrintedBytes > 0, s.barrier.call
		status.Use, status.Devices, status.GpuShare, claims = a.use(), a.devices, a.granted.GetGpuShare(), a.claims
		status.Limits, status.Trouble = a.granted, a.trouble
		status.Numbers = a.reports.all(a.id)
	}
	c.send(status, claims...)

	directives := make(chan directive)
	s.worker, s.directives = c, directives
	s.nextWorker, s.workerTimeout, s.leaving = nil, nil, s.terminated
	go func() {
		defer close(directives)
		for {
			d := directive{Directive: new(wire.Directive)}
			if c.receive(d.Directive) != nil {
				CloseAll(c.takeFiles())
				return
			}
			if d.Start != nil {
				d.claims = c.takeFiles()
			}
			directives <- d
		}
	}()
}

func (s *supervisor) loseWorker() {
	s.directives = nil
	switch {
	case s.terms.GetEphemeral():
		// The connection stays open until this process exits, which is how a worker learns that it has.
		s.leaving = true
		if a := s.attempt; a != nil {
			a.amend(&wire.Order{Grace: durationpb.New(0)})
		}
	case s.nextWorker != nil:
		s.worker.close()
		s.serve(s.nextWorker)
	default:
		s.lastWorker, s.worker = s.worker, nil
		s.workerLostAt, s.workerTimeout = time.Now(), time.After(s.terms.GetLease().AsDuration())
	}
}

// leave puts the results on disk, and then removes the socket.
func (s *supervisor) leave() error {
	s.publish()
	s.cgroups.discard()
	_ = s.folder.removeReports(s.id) // the worker tries again, and logs a failure
	if len(s.ended) > 0 && !s.terms.GetEphemeral() {
		if err := s.folder.saveResults(s.id, s.ended); err != nil {
			return fmt.Errorf("leaving results: %w", err)
		}
	}
	return errors.Join(os.RemoveAll(s.folder.cgroupsFile(s.id)), os.RemoveAll(s.folder.record(s.id)), os.RemoveAll(s.folder.socket(s.id)))
}

func (s *supervisor) handleRequest(r request) {
	switch a := s.attempt; {
	case r.Adopt && s.worker == nil:
		s.serve(r.from)
	case r.Adopt:
		if s.nextWorker != nil {
			s.nextWorker.close() // only one worker runs at a time, so the one that was waiting has died
		}
		s.nextWorker = r.from
	case r.Opening != nil:
		peer, _ := unixsock.Peer(r.from.socket) // it was checked as the connection was accepted
		s.connect(r.Opening, newFrames(r.from), peer.PID)
	case r.Relay != 0 && a != nil && a.id == r.Relay && a.calls != nil:
		go a.calls.join(r.from, s.folder)
	case r.Relay != 0:
		r.from.close()
	case a == nil || r.Call.GetAttempt() != a.id:
		refuse(r.from, "this task's attempt has ended")
	case !a.gang:
		refuse(r.from, errNoGang.Error())
	case len(r.Call.Value) > maxValue:
		refuse(r.from, "the value is too large")
	default:
		s.relay(s.barrier.arrive(r.from, r.Call))
	}
}

func (s *supervisor) authenticate(c *conn) {
	r := request{new(wire.Request), c}
	if peer, err := unixsock.Peer(c.socket); err != nil || peer.UID != os.Geteuid() || c.receive(r.Request) != nil {
		c.close()
		return
	}
	s.dispatch(r)
}

// dispatch passes a request to the main loop. For a call of the barrier, it returns once the task has
// hung up.
func (s *supervisor) dispatch(r request) {
	s.requests <- r
	if !r.Adopt && r.Opening == nil && r.Relay == 0 {
		_ = r.from.receive(new(wire.Request)) // a task says no more, so this waits for it to go
		s.hangUps <- r.from
	}
}
