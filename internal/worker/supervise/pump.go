package supervise

import (
	"errors"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/allot/allot/internal/files/tasklog"
	"github.com/allot/allot/internal/protocol/duplex"
)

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
