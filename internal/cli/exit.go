package cli

import (
	"errors"
	"fmt"
	"os"
	"syscall"
)

// exitOwnError is how `run` and `wait` tell allot's errors from a task's.
const exitOwnError = 125

// passesExitCode is the annotation of commands that exit with a task's code.
const passesExitCode = "passes-exit-code"

// exitCode is an error that ends allot with that code, and with no more words.
type exitCode int

func (c exitCode) Error() string { return fmt.Sprintf("exit code %d", int(c)) }

// signalled returns the code that a shell gives a process ended by sig.
func signalled(sig os.Signal) exitCode { return exitCode(128 + sig.(syscall.Signal)) }

func brokenStdout(err error) error {
	if errors.Is(err, syscall.EPIPE) {
		return signalled(syscall.SIGPIPE)
	}
	return err
}
