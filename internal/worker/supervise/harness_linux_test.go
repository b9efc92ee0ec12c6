package supervise

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/protocol/wire"
)

const (
	deadline = time.Minute
	nobody   = 65534
)

func TestMain(m *testing.M) {
	switch append(os.Args, "")[1] {
	case Command:
		os.Exit(Main())
	case "become-nobody":
		if syscall.Setuid(nobody) == nil {
			fmt.Println(os.Getpid())
			time.Sleep(deadline)
		}
		os.Exit(1)
	}
	os.Exit(m.Run())
}

// rig plays the worker of one supervisor.
type rig struct {
	*testing.T
	folder  Folder
	dir     string // the tasks'
	link    *Link
	pid     int
	attempt int64 // the latest
}

func newRig(t *testing.T) *rig {
	r := &rig{T: t, folder: Folder(t.TempDir()), dir: t.TempDir()}
	link, err := r.folder.Spawn()
	expect.OK(t, err)
	r.link = link
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(t.Context()), deadline)
		defer cancel()
		expect.OK(t, r.folder.Sweep(ctx, link.ID, func(err error) { t.Log(err) }))
		_ = link.Wait()
		if crash, _ := os.ReadFile(filepath.Join(string(r.folder), "supervisors.log")); len(crash) > 0 {
			t.Errorf("the supervisor said: %s", crash)
		}
	})
	r.pid = int(r.next().Pid)
	r.link.Send(&wire.Directive{Terms: &wire.Terms{Lease: durationpb.New(time.Hour), Binary: "/bin/allot"}})
	return r
}

func (r *rig) next() *wire.Status {
	r.Helper()
	expect.OK(r.T, r.link.conn.socket.SetReadDeadline(time.Now().Add(deadline)))
	status, err := r.link.Receive()
	expect.OK(r.T, err)
	return status
}

func (r *rig) until(wanted func(*wire.Status) bool) *wire.Status {
	r.Helper()
	for {
		if status := r.next(); wanted(status) {
			return status
		}
	}
}

// order describes the next attempt.
func (r *rig) order(args ...string) *wire.Order {
	r.attempt++
	return &wire.Order{
		Attempt: r.attempt,
		Grace:   durationpb.New(time.Hour),
		Launch:  &wire.Launch{Args: args, Dir: r.dir, Env: []string{"PATH=" + os.Getenv("PATH")}},
	}
}

func (r *rig) script(text string) *wire.Order { return r.order("sh", "-c", text) }

func (r *rig) start(order *wire.Order, claims ...*os.File) {
	r.link.Send(&wire.Directive{Start: order}, claims...)
}

func (r *rig) stop(grace time.Duration) {
	r.link.Send(&wire.Directive{Amend: &wire.Order{Attempt: r.attempt, Grace: durationpb.New(grace)}})
}

func (r *rig) result() *wire.Result {
	r.Helper()
	return r.until(func(s *wire.Status) bool { return len(s.Ended) > 0 }).Ended[0].Result
}

func (r *rig) run(order *wire.Order) *wire.Result {
	r.Helper()
	r.start(order)
	return r.result()
}

func (r *rig) want(result *wire.Result, ending wire.Ending, code int32) {
	r.Helper()
	if result.Attempt != r.attempt || result.Ending != ending || result.ExitCode == nil || *result.ExitCode != code {
		_, stderr := r.output()
		r.Errorf("got %v, want %v with code %d; stderr: %s", result, ending, code, stderr)
	}
}

func (r *rig) output() (stdout, stderr string) {
	reader := r.folder.Spool().Reader(job.AttemptID(r.attempt), 0)
	defer reader.Close()
	streams := map[bool][]byte{}
	for {
		chunk, err := reader.Next()
		if errors.Is(err, io.EOF) {
			return string(streams[false]), string(streams[true])
		}
		expect.OK(r.T, err)
		streams[chunk.Stderr] = append(streams[chunk.Stderr], chunk.Data...)
	}
}

// lines waits until the task has printed so many.
func (r *rig) lines(n int) (lines []string) {
	r.Helper()
	expect.Eventually(r.T, "the task prints", func() bool {
		stdout, _ := r.output()
		lines = strings.Split(stdout, "\n")
		return len(lines) > n
	})
	return lines[:n]
}

func (r *rig) pids(n int) (pids []int) {
	r.Helper()
	for _, line := range r.lines(n) {
		pid, err := strconv.Atoi(line)
		expect.OK(r.T, err)
		pids = append(pids, pid)
	}
	return pids
}

func (r *rig) write(name, content string, mode os.FileMode) {
	r.Helper()
	path := filepath.Join(r.dir, name)
	expect.OK(r.T, os.MkdirAll(filepath.Dir(path), 0o777))
	// A fork by another test would hold the file open for writing, and so fail its exec.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	expect.OK(r.T, os.WriteFile(path, []byte(content), mode))
}

// adopt replaces the worker, as after kill -9.
func (r *rig) adopt() (*wire.Status, []*os.File) {
	r.Helper()
	r.link.conn.close()
	link, status, claims, err := r.folder.Adopt(r.Context(), r.link.ID)
	expect.OK(r.T, err)
	r.link = link
	return status, claims
}

func (r *rig) awaitExit() {
	r.Helper()
	expect.Eventually(r.T, "the supervisor exits", func() bool { return !alive(r.pid) })
}

func alive(pid int) bool {
	p, ok := readProcess(pid)
	return ok && !p.dead()
}

func wantGone(t *testing.T, pids []int) {
	t.Helper()
	if slices.ContainsFunc(pids, alive) {
		t.Errorf("of %v, some are alive", pids)
	}
}

// claim returns a locked file, and a test of whether any copy of it is still open.
func claim(t *testing.T) (file *os.File, held func() bool) {
	path := filepath.Join(t.TempDir(), "claim")
	file, err := os.Create(path)
	expect.OK(t, err)
	expect.OK(t, unix.Flock(int(file.Fd()), unix.LOCK_EX))
	return file, func() bool {
		other, err := os.Open(path)
		expect.OK(t, err)
		defer other.Close()
		return unix.Flock(int(other.Fd()), unix.LOCK_EX|unix.LOCK_NB) != nil
	}
}
