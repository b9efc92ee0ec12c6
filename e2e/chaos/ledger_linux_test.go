//go:build integration

package chaos

import (
	"bufio"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/allot/allot/e2e/harness"
)

// linger is how long a task stays after its work, so that tasks meet on a GPU.
const linger = 30 * time.Millisecond

// A check is one way in which a promise can be broken.
type check string

const (
	overlap       check = "overlap"
	startedTwice  check = "attempt started twice"
	overGiven     check = "GPU over-given"
	jobLost       check = "job lost"
	jobDoubled    check = "job doubled"
	jobFailed     check = "job failed"
	wrongAttempts check = "wrong attempts"
	workUndone    check = "work undone"
	outputLost    check = "output lost"
	fileLost      check = "file lost"
	clientFailed  check = "client failed"
	daemonExited  check = "daemon exited"
	processLeft   check = "process left"
)

// A violation is a check that has failed for a job or a daemon.
type violation struct {
	check           check
	subject, detail string
}

// A run is one process of task.sh. The exported fields are what it has said of itself.
type run struct {
	Job, Step, Node, GPUs string
	ID, Task, Attempt     int
	Share                 float64
	Pid, Supervisor       int

	conn   net.Conn
	token  string // what it is to print, which no other run knows
	worked bool
	closed bool
}

func (r *run) String() string {
	return fmt.Sprintf("%d.%d attempt %d (pid %d on %s)", r.ID, r.Task, r.Attempt, r.Pid, r.Node)
}

// tell gives a run an order. It may have been killed, and then does not obey.
func (r *run) tell(words ...string) { fmt.Fprintln(r.conn, strings.Join(words, " ")) }

// release lets a run do its work, and end.
func (r *run) release() { r.tell("work", r.token) }

// exists reports whether the process is there, even if it is paused or exiting.
func (r *run) exists() bool { return !r.closed && harness.Alive(r.Pid) }

// A ledger learns what runs from the tasks and the kernel, and never from allot. None of its checks reads a
// clock, so a slow machine can hide a violation but cannot invent one.
type ledger struct {
	address string // as bash wants it, HOST/PORT

	mu   sync.Mutex // guards jobs and open, and the fields of jobs and runs that change
	jobs map[string]*job
	open []*run // the runs whose connections have not closed

	violating  sync.Mutex
	violations []violation
}

func newLedger(s *harness.Sandbox) *ledger {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	s.Check(err)
	s.Cleanup(func() { _ = listener.Close() })
	l := &ledger{address: strings.Replace(listener.Addr().String(), ":", "/", 1), jobs: map[string]*job{}}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go l.serve(conn)
		}
	}()
	return l
}

// locked calls f with the lock held.
func (l *ledger) locked(f func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	f()
}

func (l *ledger) violate(check check, subject, format string, args ...any) {
	l.violating.Lock()
	defer l.violating.Unlock()
	l.violations = append(l.violations, violation{check, subject, fmt.Sprintf(format, args...)})
}

func (l *ledger) found() []violation {
	l.violating.Lock()
	defer l.violating.Unlock()
	return slices.Clone(l.violations)
}

// serve follows one run to its end.
func (l *ledger) serve(conn net.Conn) {
	defer conn.Close()
	lines, r := bufio.NewScanner(conn), &run{conn: conn, token: rand.Text()}
	if !lines.Scan() || json.Unmarshal(lines.Bytes(), r) != nil {
		return // it was killed before it had reported
	}
	l.locked(func() { l.begin(r) })
	for lines.Scan() {
		l.locked(func() {
			switch lines.Text() {
			case "pong":
				l.violate(overlap, r.Job, "%v ran after a later attempt had begun", r)
			case "worked":
				r.worked = true
				time.AfterFunc(linger, func() { r.tell("exit") })
			}
		})
	}
	l.locked(func() {
		r.closed = true
		l.open = slices.DeleteFunc(l.open, func(other *run) bool { return other == r })
	})
}

// begin enters a run, which waits meanwhile.
func (l *ledger) begin(r *run) {
	j := l.jobs[r.Job]
	l.open = append(l.open, r)
	l.checkGPUs(r)
	l.checkAttempts(j, r)
	j.runs = append(j.runs, r)
	if len(j.runs) == j.holdAt {
		j.held <- r
	} else {
		r.release()
	}
}

// checkGPUs adds up the shares of the processes that exist on each GPU of a new run.
func (l *ledger) checkGPUs(r *run) {
	for gpu := range strings.SplitSeq(r.GPUs, ",") {
		var holders []*run
		given := 0.0 // sums of halves and quarters are exact
		for _, other := range l.open {
			if slices.Contains(strings.Split(other.GPUs, ","), gpu) && other.exists() {
				holders, given = append(holders, other), given+other.Share
			}
		}
		if given > 1 {
			l.violate(overGiven, r.Job, "%v of GPU %s is held by %v", given, gpu, holders)
		}
	}
}

// checkAttempts compares a new run with the others of its task. An attempt that has been replaced may
// exist, as long as it is paused for good. So it is pinged, and an answer at any time proves an overlap.
func (l *ledger) checkAttempts(j *job, r *run) {
	for _, other := range j.runs {
		switch {
		case other.ID != r.ID || other.Task != r.Task:
		case other.Attempt < r.Attempt:
			other.tell("ping")
		case other.Attempt > r.Attempt:
			r.tell("ping")
		case other.Step == r.Step:
			l.violate(startedTwice, r.Job, "%v repeats %v", r, other)
		}
	}
}
