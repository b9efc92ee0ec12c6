package term

import (
	"errors"
	"io"
	"os"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"github.com/allot/allot/internal/base/lazy"
)

// WarnOfUnreadInput warns once if stdin, which the command will not read, has data now or later. It
// consumes none of it. The caller calls finish before it exits, which checks one last time.
func WarnOfUnreadInput(console *Console, remedy string) (finish func()) {
	if StdinIsTerminal() {
		return func() {}
	}
	warn := sync.OnceFunc(func() { console.Note("warning: stdin is not passed on: %s", remedy) })
	check := func() {
		// The count can be negative, since the rest of a large file overflows the kernel's 32 bits.
		if waiting, err := unix.IoctlGetInt(unix.Stdin, bytesToRead); err == nil && waiting != 0 {
			warn()
		}
	}
	check() // so that the warning comes before any output
	go func() {
		for {
			if _, err := unix.Poll([]unix.PollFd{{Fd: int32(unix.Stdin), Events: unix.POLLIN}}, -1); !errors.Is(err, unix.EINTR) {
				check()
				return
			}
		}
	}()
	return check
}

// StdinIsNull reports whether stdin is /dev/null.
func StdinIsNull() bool {
	given, err := os.Stdin.Stat()
	null, nullErr := os.Stat(os.DevNull)
	return err == nil && nullErr == nil && os.SameFile(given, null)
}

// ReadSecret reads a line without echo, and leaves the terminal as it was even after Ctrl-C.
func ReadSecret(out io.Writer, prompt string) ([]byte, error) {
	before, err := term.MakeRaw(unix.Stdin)
	if err != nil {
		return nil, err
	}
	defer term.Restore(unix.Stdin, before) //nolint:errcheck // nothing more can be done for it
	line, err := term.NewTerminal(struct {
		io.Reader
		io.Writer
	}{os.Stdin, out}, "").ReadPassword(prompt)
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return []byte(line), err
}

var keyPattern = lazy.Regexp(`\x1b[\[O][\d;]*[A-Za-z~]|(?s:.)`)

// ReadKeys sends each key that is typed, as a character or an escape sequence, if stdin is a terminal.
func ReadKeys(keys chan<- string) {
	for typed := make([]byte, 256); StdinIsTerminal(); {
		n, err := os.Stdin.Read(typed)
		if err != nil {
			return
		}
		for _, key := range keyPattern().FindAllString(string(typed[:n]), -1) {
			keys <- strings.Replace(key, "\x1bO", "\x1b[", 1)
		}
	}
}

// EscapeFilter finds ssh's escape sequence among typed keys: ~. at the start of a line. In that place,
// ~~ types one ~.
type EscapeFilter struct{ midLine, tilde bool }

// Filter returns the keys to pass on, and whether the escape sequence followed them.
func (e *EscapeFilter) Filter(keys []byte) (passed []byte, out bool) {
	for _, key := range keys {
		switch {
		case e.tilde && key == '.':
			return passed, true
		case e.tilde && key != '~':
			passed = append(passed, '~')
		case !e.tilde && !e.midLine && key == '~':
			e.tilde = true
			continue
		}
		passed = append(passed, key)
		e.tilde, e.midLine = false, key != '\r' && key != '\n'
	}
	return passed, false
}
