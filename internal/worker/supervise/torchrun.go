package supervise

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/allot/allot/internal/base/lazy"
	"github.com/allot/allot/internal/protocol/wire"
)

// torchrun exits with 1 whatever its processes exit with, and in an elastic gang it starts them again, since
// they also fail when a peer goes. It tells their exit code only in its log, so that is read here.

// torchrunReport matches the line that torchrun logs each time its processes fail, about the first to do so.
var torchrunReport = lazy.Regexp(`failed \(exitcode: (-?[1-9]\d{0,2})\) local_rank: \d{1,6} \(pid: (\d{1,9})\)`)

const (
	maxReportLength = 64
	// maxSearched is how much of the end of an output file is searched at a time. Little follows a report.
	maxSearched = 1 << 20
	// A script is broken if it fails crashLoop times, each within recentFailure of the last. That is as long as
	// the core puts a failure down to a change of size, so a run of such changes spends no retry.
	crashLoop     = 3
	recentFailure = time.Minute
)

// peerLossCodes are what a process exits with when a collective fails: by an exception, or by NCCL's abort.
var peerLossCodes = []int32{1, 128 + int32(unix.SIGABRT)}

// peerLossWords are in the errors of gloo, NCCL and the store. A failure that follows one is no sign of a
// broken script, however often the gang changes.
var peerLossWords = []string{"gloo/transport", " by peer", "DistBackendError", "DistNetworkError", "DistStoreError"}

func tellsOfPeerLoss(text []byte) bool {
	return slices.ContainsFunc(peerLossWords, func(word string) bool { return bytes.Contains(text, []byte(word)) })
}

// torchrunWatch follows the failures that torchrun reports in an attempt's output. A nil one sees none.
type torchrunWatch struct {
	chosen   []int32 // the codes of no_retry_on and requeue_on
	restarts bool    // torchrun starts failed processes again
	verdict  int32   // the code for which the attempt was stopped, if it was

	// Others may append to an output file too, so a report there counts only if its process was seen here.
	file   *os.File
	offset int64
	groups map[int]time.Time // when each process group was last seen; torchrun gives each process its own

	mu       sync.Mutex
	tails    map[bool][]byte // by whether it is stderr, the last bytes, where a report may have begun
	last     torchrunFailure
	lostPeer bool // the output has told of that since the last report
}

type torchrunFailure struct {
	code   int32 // as a shell gives it
	at     time.Time
	inARow int
}

func (f torchrunFailure) String() string {
	if f.inARow >= crashLoop {
		return fmt.Sprintf("torchrun's processes failed %d times in a row, the last time with exit code %d", f.inARow, f.code)
	}
	return fmt.Sprintf("a process of torchrun's failed with exit code %d", f.code)
}

// newTorchrunWatch returns nil if no report could change what becomes of the attempt.
func newTorchrunWatch(launch *wire.Launch) *torchrunWatch {
	chosen, restarts := launch.GetChosenExitCodes(), launch.GetRendezvous().GetElastic()
	if len(chosen) == 0 && !restarts {
		return nil
	}
	return &torchrunWatch{chosen: chosen, restarts: restarts, groups: map[int]time.Time{}, tails: map[bool][]byte{}}
}

// follow has w read what is added to an output file from now on, if that can be read.
func (w *torchrunWatch) follow(path string) {
	if w == nil {
		return
	}
	file, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return
	}
	w.file = file
	if info, err := file.Stat(); err == nil {
		w.offset = info.Size()
	}
}

// scan takes the next bytes of stdout or stderr.
func (w *torchrunWatch) scan(stderr bool, data []byte, now time.Time) {
	if w == nil {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.tails[stderr] = append(w.tails[stderr], data...)
	text, rest := w.tails[stderr], 0
	for _, at := range torchrunReport().FindAllSubmatchIndex(text, -1) {
		w.lostPeer, rest = w.lostPeer || tellsOfPeerLoss(text[rest:at[0]]), at[1]
		code, _ := strconv.ParseInt(string(text[at[2]:at[3]]), 10, 32) // the pattern admits only small numbers
		pid, _ := strconv.Atoi(string(text[at[4]:at[5]]))
		if _, own := w.groups[pid]; w.file != nil && !own {
			continue
		}
		if code < 0 {
			code = 128 - code
		}
		if now.Sub(w.last.at) >= recentFailure {
			w.last.inARow = 0
		}
		w.last = torchrunFailure{int32(code), now, w.last.inARow + 1}
		if w.lostPeer {
			w.last.inARow, w.lostPeer = 0, false
		}
	}
	w.lostPeer = w.lostPeer || tellsOfPeerLoss(text[rest:])
	w.tails[stderr] = append(text[:0], text[max(rest, len(text)-maxReportLength):]...)
}

// lastFailure returns the latest failure that torchrun has reported, or the zero value.
func (w *torchrunWatch) lastFailure() torchrunFailure {
	if w.file != nil {
		if info, err := w.file.Stat(); err == nil {
			from := min(max(w.offset, info.Size()-maxSearched), info.Size())
			data := make([]byte, info.Size()-from)
			n, _ := w.file.ReadAt(data, from) // the rest is tried again
			w.offset = from + int64(n)
			w.scan(false, data[:n], time.Now())
		}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.last
}

// isOwnChoice reports whether f is recent, has a chosen code, and cannot be the echo of a peer's end.
func (w *torchrunWatch) isOwnChoice(f torchrunFailure) bool {
	return time.Since(f.at) < recentFailure && slices.Contains(w.chosen, f.code) && !slices.Contains(peerLossCodes, f.code)
}

// watchTorchrun follows a sample of the attempt's process groups. It ends the attempt if torchrun is starting
// a script again in vain.
func (a *attempt) watchTorchrun(groups []int) {
	w := a.output.torchrun
	if w == nil || a.killer != nil {
		return
	}
	if w.file != nil {
		now := time.Now()
		maps.DeleteFunc(w.groups, func(_ int, seen time.Time) bool { return now.Sub(seen) > recentFailure })
		for _, group := range groups {
			w.groups[group] = now
		}
	}
	if f := w.lastFailure(); w.restarts && (w.isOwnChoice(f) || f.inARow >= crashLoop) {
		a.stopForScript(f)
	}
}

// preferScriptsEnd comes before an order to stop. torchrun is slow to exit, so the members that a script's
// end has brought down often report first, and the order would hide the script's code.
func (a *attempt) preferScriptsEnd() {
	if w := a.output.torchrun; w != nil && a.killer == nil {
		if f := w.lastFailure(); w.isOwnChoice(f) {
			a.stopForScript(f)
		}
	}
}

func (a *attempt) stopForScript(f torchrunFailure) {
	a.output.torchrun.verdict, a.result.ExitCode = f.code, &f.code
	ending, why := a.ownEnding()
	a.stop(ending, cmp.Or(why, f.String()))
}

// close puts the script's exit code in place of torchrun's. All output must have been scanned.
func (w *torchrunWatch) close(result *wire.Result) {
	if w == nil {
		return
	}
	defer w.file.Close() // does nothing if it is nil
	switch f := w.lastFailure(); {
	case result.Ending != wire.Ending_ENDING_EXITED:
	case w.verdict != 0:
		result.ExitCode = &w.verdict
	case result.GetExitCode() == 1 && slices.Contains(w.chosen, f.code):
		result.ExitCode, result.Note = &f.code, cmp.Or(result.Note, f.String())
	}
}
