package device

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"sync"
	"syscall"
	"time"
)

// limits bound a program that is asked for devices.
type limits struct {
	time      time.Duration
	outputMiB int
}

var defaultLimits = limits{time: 30 * time.Second, outputMiB: 1}

// lingerTime is how long to wait for a killed program, and for the pipes of one
// that has exited. A process stuck in a GPU driver does not die.
const lingerTime = 2 * time.Second

var errOverdue = errors.New("it did not finish")

// programOutput is the start of what a program has printed.
type programOutput struct {
	stdout, stderr []byte
	took           time.Duration
	// exit is set if the program outlived SIGKILL, and holds a value once it has gone.
	exit <-chan error
}

// String quotes enough of p to show what went wrong.
func (p programOutput) String() string {
	stdout, stderr := excerpt(p.stdout), excerpt(p.stderr)
	switch {
	case stdout == "" && stderr == "":
		return "it printed nothing"
	case stderr == "":
		return "it printed " + stdout
	case stdout == "":
		return "it printed " + stderr + " on stderr"
	default:
		return "it printed " + stdout + ", and " + stderr + " on stderr"
	}
}

// excerpt quotes both ends of text, since a traceback has its cause last.
func excerpt(text []byte) string {
	const half = 300
	text = bytes.TrimSpace(text)
	switch {
	case len(text) == 0:
		return ""
	case len(text) > 2*half:
		return quote(text[:half]) + " ... " + quote(text[len(text)-half:])
	default:
		return quote(text)
	}
}

// quote quotes text, with backquotes if it can, since JSON stays readable in those.
func quote(text []byte) string { return fmt.Sprintf("%#q", text) }

// run runs a program in a process group of its own, and kills whatever is left
// of the group before it returns. The output is valid with any error.
func (l limits) run(ctx context.Context, path string, args ...string) (programOutput, error) {
	return l.runBy(ctx, (*exec.Cmd).Start, path, args...)
}

// runBy is run for a program that start begins.
func (l limits) runBy(ctx context.Context, start starter, path string, args ...string) (programOutput, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, l.time, fmt.Errorf("%w within the limit of %s", errOverdue, l.time))
	defer cancel()
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)

	stdout := &cappedBuffer{limit: l.outputMiB << 20, overflow: func() {
		abort(fmt.Errorf("its output is larger than the limit of %d MiB", l.outputMiB))
	}}
	stderr := &cappedBuffer{limit: l.outputMiB << 20, overflow: func() {}}
	cmd := exec.Command(path, args...)
	cmd.Stdout, cmd.Stderr = stdout, stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.WaitDelay = lingerTime
	if err := start(cmd); err != nil {
		return programOutput{}, err
	}
	exited := make(chan error, 1)
	go func() { exited <- cmd.Wait() }()

	var err error
	var unkilled <-chan error
	began := time.Now()
	killGroup := func() { _ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	select {
	case err = <-exited:
		killGroup()
	case <-ctx.Done():
		killGroup()
		select {
		case <-exited:
		case <-time.After(lingerTime):
			unkilled = exited
		}
	}
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	} else if errors.Is(err, exec.ErrWaitDelay) {
		err = nil // it succeeded, and only left a child holding its output open
	}
	return programOutput{stdout.bytes(), stderr.bytes(), time.Since(began), unkilled}, err
}

// cappedBuffer keeps the first limit bytes written to it, and calls overflow
// for each write beyond them.
type cappedBuffer struct {
	limit    int
	overflow func()

	mu   sync.Mutex
	kept []byte
}

func (b *cappedBuffer) Write(data []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	room := b.limit - len(b.kept)
	b.kept = append(b.kept, data[:min(room, len(data))]...)
	if len(data) > room {
		b.overflow()
	}
	return len(data), nil
}

func (b *cappedBuffer) bytes() []byte {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.kept
}
