package supervise

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/signal"

	"golang.org/x/sys/unix"

	"github.com/allot/allot/internal/worker/proc"
)

// Command is the first argument of a supervisor process. A program that runs a
// worker must call [Main] when it is started with it.
const Command = "supervise"

// The descriptors that a supervisor starts with.
const (
	listenerFD = 3
	workerFD   = 4
)

// The second arguments of the processes that serve containers. A supervisor's is a path.
const (
	starterMode = "start"
	trialMode   = "try"  // see TryImages
	waitMode    = "wait" // see container.NewOwnerMap
)

// Main is the supervisor process, or one of those that serve containers, and returns its exit code.
func Main() int {
	switch args := os.Args[2:]; {
	case len(args) == 1 && args[0] == starterMode:
		return runStarter()
	case len(args) == 1 && args[0] == waitMode:
		_, _ = os.Stdin.Read(make([]byte, 1))
		return 0
	case len(args) == 2 && args[0] == trialMode:
		if err := tryContainer(args[1]); err != nil {
			fmt.Println(err)
		}
		return 0
	}
	s, err := setUp(os.Args[2:])
	if err == nil {
		err = s.run()
		s.enclosures.closing.Wait()
	}
	if err != nil {
		fmt.Fprintf(os.Stderr, "allot %s: %v\n", Command, err)
		return 1
	}
	return 0
}

func setUp(args []string) (*supervisor, error) {
	if len(args) != 2 {
		return nil, errors.New("this command is for a worker's use only")
	}
	id, err := parseID(args[1])
	if err != nil {
		return nil, err
	}
	listening, connected := os.NewFile(listenerFD, "listener"), os.NewFile(workerFD, "worker")
	listener, err := net.FileListener(listening)
	if err != nil {
		return nil, err
	}
	worker, err := net.FileConn(connected)
	if err != nil {
		return nil, err
	}
	CloseAll([]*os.File{listening, connected})
	if err := errors.Join(closeInherited(), becomeSupervisor(id)); err != nil {
		return nil, err
	}

	sparePids()

	// A task would inherit a signal that is ignored here, but not one that is caught.
	signal.Notify(make(chan os.Signal, 1), unix.SIGHUP, unix.SIGINT, unix.SIGTSTP, unix.SIGTTIN, unix.SIGTTOU, unix.SIGCONT)
	s := newSupervisor(Folder(args[0]), id)
	signal.Notify(s.terminate, unix.SIGTERM)
	s.serve(newConn(worker))
	go acceptEach(listener, func(socket net.Conn) { go s.authenticate(newConn(socket)) })
	return s, nil
}

// closeInherited closes whatever the worker's own parent left open, which would
// otherwise reach every task.
func closeInherited() error {
	fds, err := proc.List("/proc/self/fd")
	for _, fd := range fds {
		if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); fd > 2 && err == nil && flags&unix.FD_CLOEXEC == 0 {
			unix.Close(fd)
		}
	}
	return err
}
