package supervise

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/protocol/duplex"
)

// guests are the commands that run beside a task. They are the supervisor's children
// like the task, so they share its limits and its end.
type guests struct {
	mu     sync.Mutex
	byPID  map[int]*guest
	closed bool // the task's first process has exited
}

type guest struct {
	pid    int
	input  *input
	pumps  pumps
	exited chan int32
}

func (g *guests) close() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.closed = true
}

// reaped takes the exit code of any other child of the supervisor.
func (g *guests) reaped(pid int, code int32) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if guest := g.byPID[pid]; guest != nil {
		delete(g.byPID, pid)
		guest.exited <- code
	}
}

// each calls f for those that run.
func (g *guests) each(f func(*guest)) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, guest := range g.byPID {
		f(guest)
	}
}

// host runs a command beside the task, with end as its stdin and output.
func (a *attempt) host(request *allotv1.Command, end *duplex.End) {
	g := &guest{exited: make(chan int32, 1)}
	g.pumps.sink = func(stderr bool, data []byte) {
		end.Put(stderr, data)
		_ = end.AwaitRoom() // output for a client that has left is dropped
	}
	err := a.startGuest(g, request)
	if errors.Is(err, errEnded) {
		end.Close(errEnded)
	}
	if err != nil {
		end.Put(true, fmt.Appendf(nil, "allot: %v\n", err))
		g.finish(end, launchCode(err))
		return
	}
	end.OnResize = g.input.resize
	go g.input.feed(end)
	go func() {
		select {
		case code := <-g.exited:
			g.finish(end, code)
		case <-end.Done():
			a.streams.guests.each(func(running *guest) {
				if running == g {
					hangUp(g.pid)
				}
			})
			g.finish(end, <-g.exited)
		}
	}()
}

func (a *attempt) startGuest(g *guest, request *allotv1.Command) (err error) {
	c := a.command
	c.args = request.Args
	if len(c.args) == 0 {
		c.args = []string{c.shell()}
	}
	if request.Terminal != nil {
		_, c.env = takeSize(c.env)
		if request.Term != "" {
			c.env = override(c.env, []string{"TERM=" + request.Term})
		}
	}
	defer useUmask(a.umask)()
	files, release := stdio{}, func() {}
	if err := c.user.do(func() (err error) {
		err = checkDir(c.dir)
		if err == nil && request.Terminal != nil {
			g.input, files, err = openTerminal(request.Terminal, &g.pumps)
		} else if err == nil {
			g.input, files, release, err = openPipes(g.pumps.pipes)
		}
		return err
	}); err != nil {
		return err
	}
	defer release()

	// Under the lock, the process is known before it can be reaped, and none starts after the last has been.
	all := &a.streams.guests
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.closed {
		return errEnded
	}
	g.pid, err = c.start(files)
	if err != nil {
		return err
	}
	if all.byPID == nil {
		all.byPID = map[int]*guest{}
	}
	all.byPID[g.pid] = g
	return nil
}

// finish sends the rest of the output, and the exit code.
func (g *guest) finish(end *duplex.End, code int32) {
	g.pumps.interrupt()
	end.Unbind()
	g.pumps.stop()
	if g.input != nil {
		g.input.close()
	}
	end.Finish(code)
}

// shell returns the task's SHELL if this host has it, and else the best that it has.
func (c command) shell() string {
	shells := []string{"bash"}
	if i := slices.IndexFunc(c.env, func(v string) bool { return strings.HasPrefix(v, "SHELL=") }); i >= 0 {
		shells = slices.Insert(shells, 0, strings.TrimPrefix(c.env[i], "SHELL="))
	}
	for _, shell := range shells {
		c.args = []string{shell}
		if c.user.do(func() error { _, err := c.find(); return err }) == nil {
			return shell
		}
	}
	return "/bin/sh"
}
