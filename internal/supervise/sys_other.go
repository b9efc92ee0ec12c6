//go:build !linux

package supervise

import (
	"errors"
	"os"
	"os/exec"
	"syscall"

	"golang.org/x/sys/unix"
)

var errNeedsLinux = errors.New("running tasks needs Linux")

func startSupervisor(*exec.Cmd) error                          { return errNeedsLinux }
func becomeSupervisor(ID) error                                { return errNeedsLinux }
func forkExec(string, []string, syscall.ProcAttr) (int, error) { return 0, errNeedsLinux }
func pipe() (*os.File, int, error)                             { return nil, 0, errNeedsLinux }
func socketPair() (a, b *os.File, err error)                   { return nil, nil, errNeedsLinux }
func bind(int, unix.Sockaddr) (*os.File, error)                { return nil, errNeedsLinux }
