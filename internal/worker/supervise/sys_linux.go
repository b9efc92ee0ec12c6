package supervise

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/allot/allot/internal/worker/cgroup"
)

// While a supervisor forks, Go's monitor thread wakes every few microseconds, which on a busy machine
// costs as much as the fork. Timer slack makes it wake less often.
const (
	supervisorSlack = time.Millisecond
	usualSlack      = 50 * time.Microsecond
)

// setSlack sets the timer slack of the calling thread, and of the threads and processes that it starts
// from now on.
func setSlack(slack time.Duration) {
	_ = unix.Prctl(unix.PR_SET_TIMERSLACK, uintptr(slack), 0, 0, 0) // only speed depends on it
}

func startSupervisor(cmd *exec.Cmd) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	setSlack(supervisorSlack)
	defer setSlack(usualSlack)
	return cmd.Start()
}

func becomeSupervisor(id ID) error {
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		return fmt.Errorf("becoming a subreaper: %w", err)
	}
	// Where an operator has lowered the hard limit there is no mark, and tasks still run.
	if err := unix.Setrlimit(unix.RLIMIT_LOCKS, &unix.Rlimit{Cur: uint64(id), Max: unix.RLIM_INFINITY}); err != nil {
		fmt.Fprintf(os.Stderr, "allot %s: if this supervisor is killed, its task's children will live on: setting RLIMIT_LOCKS: %v\n", Command, err)
	}
	_ = os.WriteFile("/proc/self/comm", []byte("allot-supervise"), 0) // top would show "exe"
	return nil
}

// forkExec starts a process that dies if the supervisor does.
func forkExec(path string, args []string, attr syscall.ProcAttr, credential *syscall.Credential, group *cgroup.Group) (pid int, err error) {
	// The child inherits the slack and the signal mask of the thread that forks.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	setSlack(usualSlack)
	if err := unix.PthreadSigmask(unix.SIG_SETMASK, new(unix.Sigset_t), nil); err != nil {
		return 0, err
	}
	attr.Sys.Pdeathsig, attr.Sys.Credential = unix.SIGKILL, credential
	return group.ForkExec(path, args, &attr)
}

// assume gives the calling thread, which must be locked, a user's effective ids, and so takes root's
// powers from it. Other threads are unaffected. The real ids stay, so that the user cannot signal the
// process.
func assume(user *syscall.Credential) (restore func(), err error) {
	uid, gid := unix.Geteuid(), unix.Getegid()
	groups, err := unix.Getgroups()
	if err != nil {
		return nil, os.NewSyscallError("getgroups", err)
	}
	theirs := make([]int, len(user.Groups))
	for i, id := range user.Groups {
		theirs[i] = int(id)
	}
	if err := unix.Setgroups(theirs); err != nil { // unlike syscall.Setgroups, this affects only one thread
		return nil, os.NewSyscallError("setgroups", err)
	}
	restore = func() {
		if err := errors.Join(setEffective(unix.SYS_SETRESUID, uid), setEffective(unix.SYS_SETRESGID, gid), unix.Setgroups(groups)); err != nil {
			panic(err) // it is unsafe to go on with unknown rights
		}
	}
	err = errors.Join(setEffective(unix.SYS_SETRESGID, int(user.Gid)), setEffective(unix.SYS_SETRESUID, int(user.Uid)))
	if err != nil {
		restore()
		return nil, err
	}
	return restore, nil
}

func setEffective(call uintptr, id int) error {
	const unchanged = ^uintptr(0)
	if _, _, errno := unix.RawSyscall(call, unchanged, uintptr(id), unchanged); errno != 0 {
		return fmt.Errorf("taking the id %d: %w", id, errno)
	}
	return nil
}

// Uptime reads the clock of leases, which never jumps, counts suspend, and is the
// same for a worker and its supervisors.
func Uptime() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &now) // every kernel that Go supports has it
	return time.Duration(now.Nano())
}

// pipe returns a pipe whose writing end blocks, as programs expect, and is a bare descriptor.
func pipe() (r *os.File, w int, err error) {
	var fds [2]int
	if err := unix.Pipe2(fds[:], unix.O_CLOEXEC); err != nil {
		return nil, 0, os.NewSyscallError("pipe", err)
	}
	_, _ = unix.FcntlInt(uintptr(fds[0]), unix.F_SETFL, unix.O_NONBLOCK) // cannot fail on a new pipe
	return os.NewFile(uintptr(fds[0]), "pipe"), fds[1], nil
}

// killingPipe returns both ends of a pipe that nothing is ever written to. When either
// end is closed, the kernel sends SIGKILL to whoever [aim] has made the other's owner.
func killingPipe() (ends [2]int, err error) {
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
		return ends, os.NewSyscallError("pipe", err)
	}
	for _, fd := range ends {
		_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETPIPE_SZ, 1) // the smallest size, since all of a user's pipes share a budget
		_, signalErr := unix.FcntlInt(uintptr(fd), unix.F_SETSIG, int(unix.SIGKILL))
		_, flagErr := unix.FcntlInt(uintptr(fd), unix.F_SETFL, unix.O_ASYNC)
		err = errors.Join(err, signalErr, flagErr)
	}
	if err != nil {
		unix.Close(ends[0])
		unix.Close(ends[1])
	}
	return ends, err
}

func socketPair() (a, b *os.File, err error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, os.NewSyscallError("socketpair", err)
	}
	return os.NewFile(uintptr(fds[0]), "socket"), os.NewFile(uintptr(fds[1]), "socket"), nil
}

// bind takes an address without listening on it. An address of IPv6 covers IPv4 too.
func bind(family int, address unix.Sockaddr) (*os.File, error) {
	fd, err := unix.Socket(family, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	if family == unix.AF_INET6 {
		err = unix.SetsockoptInt(fd, unix.IPPROTO_IPV6, unix.IPV6_V6ONLY, 0)
	}
	if err := cmp.Or(err, unix.Bind(fd, address)); err != nil {
		unix.Close(fd)
		return nil, err
	}
	return os.NewFile(uintptr(fd), "socket"), nil
}

// isFIFO reports whether path is a named pipe. It asks only the kernel's cache, so that a hung mount
// cannot block it.
func isFIFO(path string) bool {
	var stat unix.Statx_t
	err := unix.Statx(unix.AT_FDCWD, path, unix.AT_STATX_DONT_SYNC, unix.STATX_TYPE, &stat)
	return err == nil && stat.Mode&unix.S_IFMT == unix.S_IFIFO
}

// openPipe opens for reading the anonymous pipe that a link in /proc/PID/fd leads to. The
// process may have put another file there since, so the link is pinned and checked first.
func openPipe(link string, pipe pipeID) (*os.File, error) {
	pin, err := unix.Open(link, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer unix.Close(pin)
	pinned := descriptorLink(os.Getpid(), pin)
	if found, _ := pipeAt(pinned); found != pipe {
		return nil, os.ErrNotExist
	}
	return os.Open(pinned)
}

// openPseudoTerminal opens a terminal whose master supports deadlines, which those of the usual
// libraries do not.
func openPseudoTerminal() (master, slave *os.File, err error) {
	master, err = os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		return nil, nil, BlameNode(err)
	}
	var number uint32
	control(master, func(fd int) {
		number, err = unix.IoctlGetUint32(fd, unix.TIOCGPTN)
		err = cmp.Or(err, unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0))
		if modes, err := unix.IoctlGetTermios(fd, unix.TCGETS); err == nil {
			modes.Iflag |= unix.IUTF8
			_ = unix.IoctlSetTermios(fd, unix.TCSETS, modes) // without it, backspace erases single bytes
		}
	})
	if err == nil {
		slave, err = os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	}
	if err != nil {
		master.Close()
		return nil, nil, BlameNode(err)
	}
	return master, slave, nil
}
