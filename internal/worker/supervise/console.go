package supervise

import (
	"bytes"
	"sync"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/base/lazy"
	"github.com/allot/allot/internal/files/tasklog"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/protocol/duplex"
	"github.com/allot/allot/internal/protocol/wire"
)

// recentOutput is how much earlier output a client is shown when it attaches.
const recentOutput = 64 << 10

var (
	errTaken = duplex.HangUp{Cause: allotv1.HangUpCause_HANG_UP_CAUSE_TAKEN, Message: "another client has attached"}
	errBusy  = duplex.HangUp{Cause: allotv1.HangUpCause_HANG_UP_CAUSE_TAKEN, Message: "another client is attached"}
)

// terminalQuery matches the escape sequences that make a terminal answer with its identity, status,
// modes, size, colours or capabilities. They are removed from replayed output, since the answer would
// be typed into the shell.
var terminalQuery = lazy.Regexp(`\x1b\[(?:[>=?]?[\d;]*(?:[cn]|\$p)|\?u|>0?q|1[4689]t)|\x1b\][\d;]+\?(?:\a|\x1b\\)|\x1bP[+$]q[^\x1b]*\x1b\\`)

// console is the stdin and output of an interactive task. One stream has it at a time. The first stream
// exists before its client comes, so that the client misses nothing.
type console struct {
	attempt *attempt
	input   *input
	stream  string // the name of that stream; empty until a client has come
	end     *duplex.End
	feeding sync.Mutex // makes a stream's input go before that of its successor
}

// openConsole returns the descriptors of an interactive task.
func (a *attempt) openConsole(launch *wire.Launch) (files stdio, err error) {
	c := &console{attempt: a}
	if launch.Terminal {
		var size *allotv1.TerminalSize
		size, a.command.env = takeSize(a.command.env)
		c.input, files, err = openTerminal(size, &a.output.pumps)
	} else {
		c.input, files, err = openPipes(func() (stdio, error) { return a.output.open(launch.Dir, launch.Output) })
	}
	if err != nil {
		return stdio{}, err
	}
	a.streams.console = c
	c.begin()
	return files, nil
}

// open returns the end of the named stream. A new client takes a terminal over, but is refused a pipe
// while another client is attached.
func (c *console) open(opening *allotv1.Opening) (*duplex.End, error) {
	switch {
	case opening.Stream == c.stream:
	case opening.Resume:
		return nil, errTaken
	case c.stream == "":
	case c.input.slave == nil && c.end.Err() == nil && c.end.Unlinked() == 0:
		return nil, errBusy
	default:
		former := c.end
		c.begin()
		former.Close(errTaken)
	}
	if c.stream != "" {
		c.input.redraw()
	}
	c.stream = opening.Stream
	return c.end, nil
}

// begin gives the console to a new stream, which starts with the recent output.
func (c *console) begin() {
	o := c.attempt.output
	o.mu.Lock()
	defer o.mu.Unlock()
	recent, start := lastOutput(c.attempt.spool, job.AttemptID(c.attempt.id), o.offset), o.offset
	for i := range recent {
		if c.input.slave != nil {
			recent[i].Data = terminalQuery().ReplaceAll(recent[i].Data, nil)
		}
		start -= int64(len(recent[i].Data))
	}
	end := duplex.New(start)
	end.OnResize = c.input.resize
	for _, chunk := range recent {
		end.Put(chunk.Stderr, chunk.Data)
	}
	c.end, o.reader = end, end
	go func() {
		c.feeding.Lock()
		defer c.feeding.Unlock()
		c.input.feed(end)
	}()
}

// lastOutput returns the last part of a log, without gaps. It begins at the start of a line if it can.
func lastOutput(spool tasklog.Folder, id job.AttemptID, end int64) (chunks []tasklog.Chunk) {
	log := spool.Reader(id, max(end-recentOutput, 0))
	defer log.Close()
	for chunk, err := log.Next(); err == nil; chunk, err = log.Next() {
		if len(chunks) > 0 && chunks[len(chunks)-1].End() != chunk.Offset {
			chunks = nil
		}
		chunks = append(chunks, chunk)
	}
	if len(chunks) == 0 || chunks[len(chunks)-1].End() != end {
		return nil
	}
	if first := &chunks[0]; first.Offset > 0 {
		skipped := bytes.IndexByte(first.Data, '\n') + 1
		first.Offset, first.Data = first.Offset+int64(skipped), first.Data[skipped:]
	}
	return chunks
}

// logged returns how many of the output's last bytes the log is sure to keep, so that a client can read
// them there. In the worst case a byte of output takes eighteen in the log, and the log gives its end
// less than half of its limit.
func (a *attempt) logged() int64 {
	a.output.mu.Lock()
	defer a.output.mu.Unlock()
	if a.output.dropped != nil {
		return 0
	}
	return a.spool.Limit / 64
}
