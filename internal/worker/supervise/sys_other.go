//go:build !linux

package supervise

import (
	"errors"
	"os"
	"os/exec"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/allot/allot/internal/worker/cgroup"
)

var errNeedsLinux = errors.New("running tasks needs Linux")

func startSupervisor(*exec.Cmd) error            { return errNeedsLinux }
func becomeSupervisor(ID) error                  { return errNeedsLinux }
func assume(*syscall.Credential) (func(), error) { return nil, errNeedsLinux }
func pipe() (*os.File, int, error)               { return nil, 0, errNeedsLinux }
func killingPipe() ([2]int, error)               { return [2]int{}, errNeedsLinux }
func socketPair() (a, b *os.File, err error)     { return nil, nil, errNeedsLinux }
func bind(int, unix.Sockaddr) (*os.File, error)  { return nil, errNeedsLinux }

func forkExec(string, []string, syscall.ProcAttr, *syscall.Credential, *cgroup.Group) (int, error) {
	return 0, errNeedsLinux
}

// Uptime reads the clock of leases.
func Uptime() time.Duration { return time.Duration(time.Now().UnixNano()) }

type waker struct{}

func (*waker) set(time.Duration) {}

func isFIFO(string) bool { return false }

func openPipe(string, pipeID) (*os.File, error) { return nil, errors.ErrUnsupported }

func openPseudoTerminal() (master, slave *os.File, err error) { return nil, nil, errNeedsLinux }
