package supervise

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/protocol/duplex"
	"github.com/allot/allot/internal/protocol/taskenv"
)

// execSessions are the commands that clients run beside a task. Like the task they are the supervisor's
// children, so they share its limits and end with it.
type execSessions struct {
	mu     sync.Mutex
	byPID  map[int]*execSession
	closed bool // the task's first process has exited
}

type execSession struct {
	pid     int
	input   *input
	pumps   pumps
	exited  chan int32
	release func() // lets go of its step's container; nil if it has none

	task        *allotv1.StepTask // nil unless it is a task of a step
	terminating atomic.Bool       // the task has had SIGTERM, or is about to
}

func (all *execSessions) close() {
	all.mu.Lock()
	defer all.mu.Unlock()
	all.closed = true
}

// reaped takes in the exit of any child of the supervisor other than the task's first process.
func (all *execSessions) reaped(pid int, code int32) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if session := all.byPID[pid]; session != nil {
		delete(all.byPID, pid)
		session.exited <- code
	}
}

// each calls f for every session that is running.
func (all *execSessions) each(f func(*execSession)) {
	all.mu.Lock()
	defer all.mu.Unlock()
	for _, session := range all.byPID {
		f(session)
	}
}

// exec runs a command beside the task, with end as its stdin and output.
func (a *attempt) exec(request *allotv1.Command, end *duplex.End) {
	session := &execSession{exited: make(chan int32, 1), task: request.Task}
	session.pumps.sink = func(stderr bool, data []byte) {
		end.Put(stderr, data)
		_ = end.AwaitRoom() // output for a client that has left is dropped
	}
	err := a.startExec(session, request)
	if errors.Is(err, errEnded) {
		end.Close(errEnded)
	}
	if err != nil {
		end.Put(true, fmt.Appendf(nil, "allot: %v\n", err))
		session.finish(end, launchCode(err))
		return
	}
	end.OnResize = session.input.resize
	go session.input.feed(end)
	go func() {
		select {
		case code := <-session.exited:
			session.tidy(end)
			session.finish(end, code)
		case <-end.Done():
			a.streams.execs.each(func(running *execSession) {
				if running == session {
					session.abandon()
				}
			})
			session.finish(end, <-session.exited)
		}
	}()
}

func (a *attempt) startExec(session *execSession, request *allotv1.Command) (err error) {
	c, umask := a.command, a.umask
	c.args = request.Args
	if len(c.args) == 0 && c.guide == nil { // a starter chooses among the image's shells
		c.args = []string{c.shell()}
	}
	if task := request.Task; task != nil {
		c.dir = cmp.Or(task.Dir, c.dir)
		if task.ProcessLimits != nil {
			c.rlimits = task.ProcessLimits
		}
		umask = cmp.Or(task.Umask, umask)
		if err := c.user.do(func() error { c.env = a.batch.facts.StepEnv(c.env, task); return nil }); err != nil {
			return err
		}
		c, session.release = a.encloseStep(c, task)
	}
	if request.Terminal != nil {
		env := taskenv.Parse(c.env)
		env.Unset("COLUMNS", "LINES") // they would hide the terminal's size
		if request.Term != "" {
			env.Set("TERM", request.Term)
		}
		c.env = env.Entries()
	}
	defer useUmask(umask)()
	var files stdio
	var diagnostics *os.File
	if err := c.user.do(func() (err error) {
		if a.images.own == nil {
			err = checkDir(c.dir)
		}
		if err == nil && request.Terminal != nil {
			session.input, files, err = openTerminal(request.Terminal, &session.pumps)
		} else if err == nil {
			session.input, files, err = openPipes(session.pumps.pipes)
		}
		if err == nil && request.Task != nil {
			files, diagnostics, err = redirect(files, a.onHost(c.dir), request.Task)
		}
		return err
	}); err != nil {
		return err
	}
	defer files.release()
	defer diagnostics.Close() // does nothing if it is nil

	// Holding the lock makes sure that the process is registered before it can be reaped, and that none
	// starts after the task has exited.
	all := &a.streams.execs
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.closed {
		return errEnded
	}
	session.pid, err = c.start(files)
	if err != nil {
		return err
	}
	if all.byPID == nil {
		all.byPID = map[int]*execSession{}
	}
	all.byPID[session.pid] = session
	return nil
}

// finish sends the rest of the output, and the exit code.
func (session *execSession) finish(end *duplex.End, code int32) {
	session.pumps.stopInto(end)
	if session.input != nil {
		session.input.close()
	}
	if session.release != nil {
		session.release()
	}
	end.Finish(code)
}

// shell returns the task's SHELL if this host has that program, or else bash, or else sh.
func (c command) shell() string {
	own, _ := taskenv.Parse(c.env).Lookup("SHELL")
	for _, shell := range []string{cmp.Or(own, "bash"), "bash"} {
		c.args = []string{shell}
		if c.user.do(func() error { _, err := c.find(); return err }) == nil {
			return shell
		}
	}
	return "/bin/sh"
}
