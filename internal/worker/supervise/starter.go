package supervise

import (
	"errors"
	"fmt"
	"net"
	"os"
	"runtime"
	"syscall"

	"github.com/allot/allot/internal/protocol/wire"
	"github.com/allot/allot/internal/worker/container"
)

// A starter is how every process in a container begins. It is allot itself, started just as the program
// would be, but in new namespaces. It does what its supervisor orders, and then becomes the program. So
// an attempt that waits for its image has a first process like any other, which can be paused or ended.

// starterFD is a starter's connection to its supervisor.
const starterFD = 3

// exitTerminated is a shell's exit code for a process that SIGTERM has ended.
const exitTerminated = 128 + int32(syscall.SIGTERM)

var errStarterGone = errors.New("the process that was to start it has been killed")

// starter is a supervisor's connection to a starter.
type starter struct{ conn *conn }

// spawnStarter starts a starter in place of the command.
func (c command) spawnStarter(files stdio) (_ starter, pid int, err error) {
	ours, theirs, err := socketPair()
	if err != nil {
		return starter{}, 0, err
	}
	defer CloseAll([]*os.File{ours, theirs})
	socket, err := net.FileConn(ours)
	if err != nil {
		return starter{}, 0, err
	}
	// This process's own program is of the same release, whatever has been installed since.
	path := "/proc/self/exe"
	if info, err := os.Stat(path); err == nil && c.user.credential != nil && info.Mode()&0o001 == 0 {
		path = c.binary
	}
	attr := c.attributes(files)
	attr.Dir, attr.Env, attr.Files = "/", []string{"GOMAXPROCS=1"}, append(attr.Files, theirs.Fd())
	container.Isolate(attr.Sys, c.user.credential)
	pid, err = c.fork(path, []string{"allot", Command, starterMode}, attr)
	if err != nil {
		socket.Close()
		return starter{}, 0, BlameNode(fmt.Errorf("%w: making a user namespace: %w", container.ErrUnsupported, err))
	}
	return starter{newConn(socket)}, pid, nil
}

// ask gives an order, and returns the files that come with its answer.
func (s starter) ask(order *wire.StarterOrder, files ...*os.File) ([]*os.File, error) {
	s.conn.send(order, files...)
	answer := new(wire.StarterAnswer)
	switch err := s.conn.receive(answer); {
	case err != nil:
		return nil, errStarterGone
	case answer.NodeFault:
		return nil, BlameNode(errors.New(answer.Failure))
	case answer.NotFound:
		return nil, notFound(answer.Failure)
	case answer.Failure != "":
		return nil, errors.New(answer.Failure)
	}
	return s.conn.takeFiles(), nil
}

// notFound is a starter's word that a program is missing.
type notFound string

func (e notFound) Error() string { return string(e) }
func (notFound) Unwrap() error   { return errNotFound }

// print puts a line of allot's own on the starter's stderr, which will be the program's.
func (s starter) print(note string) { s.conn.send(&wire.StarterOrder{Note: note}) }

// run has the starter become the command, and returns why it could not.
func (s starter) run(c command) error {
	_, err := s.ask(&wire.StarterOrder{Run: &wire.Program{Args: c.args, Env: c.env, Dir: c.dir}})
	if errors.Is(err, errStarterGone) {
		return nil
	}
	return err
}

// dismiss lets go of the starter. After a failure it has the starter exit as a shell would.
func (s starter) dismiss(failure error) {
	if failure != nil {
		s.exit(launchCode(failure))
	}
	s.conn.close()
}

// exit ends the starter, unless it has ended.
func (s starter) exit(code int32) {
	_, _ = s.ask(&wire.StarterOrder{Exit: code}) // the answer is its end
}

// runStarter is the starter process, and returns its exit code unless it becomes the program.
func runStarter() int {
	runtime.LockOSThread() // powers belong to a thread
	file := os.NewFile(starterFD, "supervisor")
	socket, err := net.FileConn(file)
	file.Close()
	if err != nil {
		return ExitCannotRun
	}
	for c := newConn(socket); ; {
		order := new(wire.StarterOrder)
		if c.receive(order) != nil {
			return ExitCannotRun
		}
		switch {
		case order.Exit != 0:
			return int(order.Exit)
		case order.Note != "":
			fmt.Fprintln(os.Stderr, "allot:", order.Note)
		default:
			handles, err := obey(order, c.takeFiles())
			answer := &wire.StarterAnswer{NotFound: errors.Is(err, errNotFound), NodeFault: IsNodeFault(err) || errors.Is(err, container.ErrUnsupported)}
			if err != nil {
				answer.Failure, handles = err.Error(), nil
			}
			c.send(answer, handles...)
		}
	}
}

func obey(order *wire.StarterOrder, given []*os.File) (handles []*os.File, _ error) {
	switch {
	case order.Build != nil:
		return container.Build(order.Build, given)
	case order.Enter && len(given) == 1:
		return nil, container.Enter(given[0])
	}
	c := command{args: order.Run.GetArgs(), env: order.Run.GetEnv(), dir: order.Run.GetDir()}
	if err := container.Seal(); err != nil {
		return nil, BlameNode(err)
	}
	if err := syscall.Chdir(c.dir); err != nil {
		return nil, fmt.Errorf("cannot enter the directory %q in the image: %w", c.dir, err)
	}
	if len(c.args) == 0 {
		c.args = []string{c.shell()}
	}
	return nil, c.run(func(path string, args []string) error { return syscall.Exec(path, args, c.env) })
}
