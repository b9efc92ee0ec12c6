package cli

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"strconv"
	"sync"

	"github.com/spf13/pflag"
	"golang.org/x/sys/unix"

	"github.com/allot/allot/internal/model/job"
)

// interaction is what -i and -t ask for.
type interaction struct{ stdin, terminal bool }

func (i *interaction) bind(flags *pflag.FlagSet) {
	flags.BoolVarP(&i.stdin, "stdin", "i", false, "pass stdin on, as an exact pipe")
	flags.BoolVarP(&i.terminal, "tty", "t", false, "give it a terminal; implies -i")
}

func (i interaction) wanted() bool { return i.stdin || i.terminal }

// apply makes a job interactive, if that is wanted.
func (i interaction) apply(spec *job.Spec, style outputStyle) error {
	stage := &spec.Stages[0]
	switch {
	case !i.wanted():
		return nil
	case spec.Tasks() > 1:
		return fmt.Errorf("-i and -t take one task, but this job has %d", spec.Tasks())
	case i.terminal && stage.Output != "":
		return errors.New("with -t the output goes to the terminal, so it cannot go to --output")
	case i.terminal && style != outputStyle{}:
		return errors.New("with -t the output goes to the terminal as it is, so it takes neither --prefix nor --json")
	}
	stage.Stdin, stage.Terminal = true, i.terminal
	if i.terminal {
		size := terminalSize()
		env := map[string]string{"TERM": terminalType(), "COLUMNS": strconv.Itoa(int(size.Columns)), "LINES": strconv.Itoa(int(size.Rows))}
		maps.Copy(env, stage.Env)
		stage.Env = env
	}
	return spec.Validate()
}

// warnOfUnreadInput warns once if stdin, which the command will not read, has data or
// comes to have any. It takes none of it. The caller looks a last time with finish.
func warnOfUnreadInput(console *console, remedy string) (finish func()) {
	if stdinIsTerminal() {
		return func() {}
	}
	warn := sync.OnceFunc(func() { console.note("warning: stdin is not passed on: %s", remedy) })
	look := func() {
		// A file's rest may overflow the kernel's 32 bits.
		if waiting, err := unix.IoctlGetInt(unix.Stdin, bytesToRead); err == nil && waiting != 0 {
			warn()
		}
	}
	look() // so that the warning comes before any output
	go func() {
		for {
			if _, err := unix.Poll([]unix.PollFd{{Fd: int32(unix.Stdin), Events: unix.POLLIN}}, -1); !errors.Is(err, unix.EINTR) {
				look()
				return
			}
		}
	}()
	return look
}

// stdinIsNull reports whether stdin is /dev/null.
func stdinIsNull() bool {
	given, err := os.Stdin.Stat()
	null, nullErr := os.Stat(os.DevNull)
	return err == nil && nullErr == nil && os.SameFile(given, null)
}
