package supervise

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/allot/allot/internal/files/tasklog"
	"github.com/allot/allot/internal/protocol/duplex"
)

// announceAfter is the delay before the worker hears of new output. One message then covers many
// writes, and a brief task needs none but its result.
const announceAfter = 10 * time.Millisecond

// output takes an attempt's stdout and stderr to its spool, or to a file of the user's.
type output struct {
	waiting atomic.Int32 // how many of stdout and stderr are waiting for the client
	taken   atomic.Int64 // the bytes that the task itself has printed to its pipes

	file       *os.File // the user's output file, if that is a regular file
	pumps      pumps
	due        *time.Timer  // fires when the worker should hear of new output
	announcing atomic.Bool  // due is set, or its firing has not been handled yet
	piped      *pipedStream // nil unless the task is piped
	torchrun   *torchrunWatch

	mu      sync.Mutex
	spool   *tasklog.Appender
	offset  int64
	reader  *duplex.End // the stream of the console or the piped client; nil if there is neither
	dropped error
}

func newOutput(spool *tasklog.Appender, torchrun *torchrunWatch) *output {
	o := &output{spool: spool, due: stoppedTimer(), torchrun: torchrun}
	o.pumps.sink = o.take
	return o
}

// open returns the task's stdout and stderr: the file at path or, without a path, pipes to the spool.
func (o *output) open(dir, path string) (stdio, error) {
	if path == "" {
		return o.pumps.pipes()
	}
	file, err := openOutput(within(dir, path))
	if err != nil {
		return stdio{}, fmt.Errorf("cannot open the output file %q: %w", path, err)
	}
	release := func() { file.Close() }
	if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
		o.file, release = file, func() {}
		o.torchrun.follow(file.Name())
	}
	return stdio{out: file.Fd(), err: file.Fd(), release: release}, nil
}

// take writes the task's own output, and then waits for the client of an interactive or piped task.
func (o *output) take(stderr bool, data []byte) {
	o.taken.Add(int64(len(data)))
	o.torchrun.scan(stderr, data, time.Now())
	reader := o.write(stderr, data)
	o.waiting.Add(1)
	defer o.waiting.Add(-1)
	switch {
	case o.piped != nil:
		o.piped.awaitRoom(reader)
	case reader != nil:
		_ = reader.AwaitRoom() // once the client has left, the log alone has the output
	}
}

func (o *output) write(stderr bool, data []byte) (reader *duplex.End) {
	o.mu.Lock()
	o.dropped = cmp.Or(o.dropped, o.spool.Append(tasklog.Chunk{Offset: o.offset, Stderr: stderr, Data: data}))
	o.offset += int64(len(data))
	reader = o.reader
	if reader != nil {
		reader.Put(stderr, data)
	}
	o.mu.Unlock()
	o.announceSoon()
	return reader
}

// printNote puts a line of allot's own on the task's stderr.
func (o *output) printNote(text string) {
	line := []byte("allot: " + text + "\n")
	if o.file != nil {
		_, _ = o.file.Write(line) // the result's note has it too
		return
	}
	o.write(true, line)
}

func (o *output) announceSoon() {
	if !o.announcing.Swap(true) {
		o.due.Reset(announceAfter)
	}
}

// printed returns how many bytes have been written so far, with any that the spool could not take.
func (o *output) printed() int64 {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.offset
}

// close stores what is left in the pipes, and returns why any output was dropped.
func (o *output) close() error {
	o.pumps.stop()
	o.file.Close() // does nothing if it is nil
	o.due.Stop()
	return cmp.Or(o.dropped, o.spool.Close())
}

// maxPipe is the most that a pipe holds, unless root has raised the limit.
const maxPipe = 1 << 20

var pumpBuffers = sync.Pool{New: func() any { return new([tasklog.MaxChunk]byte) }}

// pumps pass what processes write to a sink, which may make them wait.
type pumps struct {
	sink    func(stderr bool, data []byte)
	sources []*os.File
	running sync.WaitGroup
}

// pipes returns a stdout and a stderr that lead to the sink.
func (p *pumps) pipes() (stdio, error) {
	r, out, err := pipe()
	if err != nil {
		return stdio{}, err
	}
	p.start(r, false)
	r, diagnostics, err := pipe()
	if err != nil {
		unix.Close(out)
		return stdio{}, err
	}
	p.start(r, true)
	return stdio{out: uintptr(out), err: uintptr(diagnostics), release: func() { unix.Close(out); unix.Close(diagnostics) }}, nil
}

// start reads r in the background, and takes over closing it. r must be non-blocking.
func (p *pumps) start(r *os.File, stderr bool) {
	p.sources = append(p.sources, r)
	p.running.Go(func() {
		buf := pumpBuffers.Get().(*[tasklog.MaxChunk]byte)
		defer pumpBuffers.Put(buf)
		n, err := r.Read(buf[:])
		for ; err == nil; n, err = r.Read(buf[:]) {
			p.sink(stderr, buf[:n])
		}
		if errors.Is(err, os.ErrDeadlineExceeded) {
			p.drain(r, stderr, buf[:])
		}
	})
}

// drain takes what a pipe holds without waiting for EOF, which may never come: a task can pass its
// stdout to an outside process, as ssh does with a shared connection.
func (p *pumps) drain(r *os.File, stderr bool, buf []byte) {
	control(r, func(fd int) {
		for total := 0; total < maxPipe; {
			n, _ := unix.Read(fd, buf)
			if n <= 0 {
				return
			}
			p.sink(stderr, buf[:n])
			total += n
		}
	})
}

// interrupt has the pumps take what the pipes hold now, and then end.
func (p *pumps) interrupt() {
	for _, r := range p.sources {
		_ = r.SetReadDeadline(time.Unix(1, 0)) // pipes and terminals have deadlines
	}
}

// stopInto is stop for a sink that writes to end. It lets end take the rest without waiting for the client.
func (p *pumps) stopInto(end *duplex.End) {
	p.interrupt()
	end.Unbind()
	p.stop()
}

// stop returns once the sink has all that was written so far.
func (p *pumps) stop() {
	p.interrupt()
	p.running.Wait()
	CloseAll(p.sources)
	p.sources = nil
}

// control calls f with a file's descriptor, unless the file is closed. Unlike File.Fd, it leaves
// deadlines working.
func control(file *os.File, f func(fd int)) {
	if raw, err := file.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { f(int(fd)) })
	}
}
