package supervise

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/allot/allot/internal/blob"
)

const (
	// announceAfter lets one message to the worker stand for many writes, and a
	// brief task's result for all of them.
	announceAfter = 10 * time.Millisecond
	// maxPipe is the most that a pipe holds, unless root has raised the limit.
	maxPipe = 1 << 20
)

var pumpBuffers = sync.Pool{New: func() any { return new([blob.MaxChunk]byte) }}

// output takes an attempt's stdout and stderr to its spool, or to a file of the user's.
type output struct {
	file  *os.File // the user's, if that is a regular file
	pipes []*os.File
	pumps sync.WaitGroup
	due   *time.Timer // fires when the worker should hear of new output

	mu         sync.Mutex
	spool      *blob.Appender
	offset     int64
	announcing bool
	dropped    error
}

func newOutput(spool *blob.Appender) *output { return &output{spool: spool, due: stoppedTimer()} }

// open returns the task's descriptors, which release closes once it has its own.
func (o *output) open(dir, path string) (stdout, stderr uintptr, release func(), err error) {
	if path != "" {
		file, err := openOutput(within(dir, path))
		if err != nil {
			return 0, 0, nil, fmt.Errorf("cannot open the output file %q: %w", path, err)
		}
		release = func() { file.Close() }
		if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
			o.file, release = file, func() {}
		}
		return file.Fd(), file.Fd(), release, nil
	}
	out, err := o.pump(false)
	if err != nil {
		return 0, 0, nil, err
	}
	diagnostics, err := o.pump(true)
	if err != nil {
		unix.Close(out)
		return 0, 0, nil, err
	}
	return uintptr(out), uintptr(diagnostics), func() { unix.Close(out); unix.Close(diagnostics) }, nil
}

// pump returns a descriptor whose writes go to the spool.
func (o *output) pump(stderr bool) (int, error) {
	r, w, err := pipe()
	if err != nil {
		return 0, err
	}
	o.pipes = append(o.pipes, r)
	o.pumps.Go(func() {
		buf := pumpBuffers.Get().(*[blob.MaxChunk]byte)
		defer pumpBuffers.Put(buf)
		n, err := r.Read(buf[:])
		for ; err == nil; n, err = r.Read(buf[:]) {
			o.write(stderr, buf[:n])
		}
		if errors.Is(err, os.ErrDeadlineExceeded) {
			o.drain(r, stderr, buf[:])
		}
	})
	return w, nil
}

// drain takes what a pipe holds without waiting for its end, which may never come:
// a task can pass its stdout to a stranger, as ssh does to a shared connection.
func (o *output) drain(r *os.File, stderr bool, buf []byte) {
	raw, err := r.SyscallConn()
	if err != nil {
		return
	}
	_ = raw.Control(func(fd uintptr) { // the pipe is open until the pump returns
		for total := 0; total < maxPipe; {
			n, _ := unix.Read(int(fd), buf)
			if n <= 0 {
				return
			}
			o.write(stderr, buf[:n])
			total += n
		}
	})
}

func (o *output) write(stderr bool, data []byte) {
	o.mu.Lock()
	o.dropped = cmp.Or(o.dropped, o.spool.Append(blob.Chunk{Offset: o.offset, Stderr: stderr, Data: data}))
	o.offset += int64(len(data))
	o.mu.Unlock()
	o.announceSoon()
}

// remark puts a line of allot's own on the task's stderr.
func (o *output) remark(text string) {
	line := []byte("allot: " + text + "\n")
	if o.file != nil {
		_, _ = o.file.Write(line) // the result's note has it too
		return
	}
	o.write(true, line)
}

func (o *output) announceSoon() {
	o.mu.Lock()
	defer o.mu.Unlock()
	if !o.announcing {
		o.announcing = true
		o.due.Reset(announceAfter)
	}
}

// announced says that due has fired.
func (o *output) announced() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.announcing = false
}

func (o *output) printed() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.offset > 0
}

// close stores what is left in the pipes, and returns why any output was dropped.
func (o *output) close() error {
	for _, r := range o.pipes {
		_ = r.SetReadDeadline(time.Unix(1, 0)) // pipes have deadlines
	}
	o.pumps.Wait()
	closeAll(o.pipes)
	if o.file != nil {
		o.file.Close()
	}
	o.due.Stop()
	return cmp.Or(o.dropped, o.spool.Close())
}
