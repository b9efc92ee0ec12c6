package supervise

import (
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/allot/allot/internal/worker/proc"
)

// pipeID is what /proc calls a pipe: "pipe:[4711]", or the path of a named one.
type pipeID string

func (id pipeID) anonymous() bool { return strings.HasPrefix(string(id), "pipe:") }

// pipeEnd is the reading or the writing end of a pipe.
type pipeEnd struct {
	pipe pipeID
	mode fs.FileMode
}

// The mode of a link in /proc/PID/fd says how the descriptor was opened.
const (
	forReading fs.FileMode = 0o400
	forWriting fs.FileMode = 0o200
)

func descriptorLink(pid, fd int) string { return fmt.Sprintf("/proc/%d/fd/%d", pid, fd) }

// pipeAt returns the pipe that a link in /proc/PID/fd leads to, if it is one.
func pipeAt(link string) (_ pipeID, ok bool) {
	target, _ := os.Readlink(link) // it may have gone
	return pipeID(target), pipeID(target).anonymous() || isFIFO(link)
}

func stdinOf(pid int) (_ pipeID, ok bool) { return pipeAt(descriptorLink(pid, 0)) }

// holders returns the processes of the task that have one end of a pipe open.
func (t *tree) holders(end pipeEnd) []int {
	if t.ends == nil {
		t.ends = map[pipeEnd][]int{}
		for _, p := range t.all {
			for _, open := range openEnds(p.PID) {
				t.ends[open] = append(t.ends[open], p.PID)
			}
		}
	}
	return t.ends[end]
}

func openEnds(pid int) (ends []pipeEnd) {
	fds, _ := proc.List(fmt.Sprintf("/proc/%d/fd", pid)) // it may have gone
	for _, fd := range fds {
		pipe, ok := pipeAt(descriptorLink(pid, fd))
		if !ok {
			continue
		}
		info, err := os.Lstat(descriptorLink(pid, fd))
		for _, mode := range []fs.FileMode{forReading, forWriting} {
			if err == nil && info.Mode()&mode != 0 {
				ends = append(ends, pipeEnd{pipe, mode})
			}
		}
	}
	return ends
}

// feeds reports whether a process of the task can write to a pipe, other than reader and its descendants.
func (t *tree) feeds(pipe pipeID, reader process) bool {
	return slices.ContainsFunc(t.holders(pipeEnd{pipe, forWriting}), func(writer int) bool { return !t.within(writer, reader.PID) })
}

func (t *tree) reads(pipe pipeID) bool { return len(t.holders(pipeEnd{pipe, forReading})) > 0 }

// keepOutputsOpen lets the processes that handle SIGTERM print while they save. A wrapper
// that captures their output dies before them, and their next write would then fail.
func (t *tree) keepOutputsOpen() {
	kept := map[pipeID]bool{}
	for _, p := range t.all {
		if !p.Caught.Has(unix.SIGTERM) {
			continue
		}
		for _, fd := range []int{unix.Stdout, unix.Stderr} {
			link := descriptorLink(p.PID, fd)
			if pipe, _ := pipeAt(link); pipe.anonymous() && !kept[pipe] && t.reads(pipe) {
				if end, err := openPipe(link, pipe); err == nil { // otherwise the process has gone
					kept[pipe] = true
					go standInForReader(end, pipe)
				}
			}
		}
	}
}

// standInForReader holds the reading end of a pipe until its writers have gone. Once the
// task has no reader of its own, it discards what comes, so that no writer blocks.
func standInForReader(end *os.File, pipe pipeID) {
	const pause = 250 * time.Millisecond
	defer end.Close()
	for {
		time.Sleep(pause)
		state := []unix.PollFd{{Fd: int32(end.Fd()), Events: unix.POLLIN}}
		_, _ = unix.Poll(state, 0) // an interrupted call reports nothing, and is repeated
		if state[0].Revents&unix.POLLHUP != 0 {
			return
		}
		if state[0].Revents&unix.POLLIN != 0 && !readTree().reads(pipe) {
			_, _ = io.Copy(io.Discard, end) // there is nobody to tell
			return
		}
	}
}
