package supervise

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/protocol/taskenv"
	"github.com/allot/allot/internal/protocol/wire"
)

const (
	stopped  = wire.Ending_ENDING_STOPPED
	timedOut = wire.Ending_ENDING_TIMED_OUT
	// stubborn leaves two daemons that ignore SIGTERM, in sessions of their own
	// and with empty environments. Each prints its pid.
	stubborn = `for i in 1 2; do (setsid env -i sh -c 'trap "" TERM; echo $$; exec sleep 600' &); done; `
	awaitGo  = `until [ -e go ]; do sleep 0.01; done; `
)

func TestEveryDescendantIsGoneBeforeTheResult(t *testing.T) {
	t.Parallel()
	const grace = time.Second // a busy machine must have time to send SIGTERM
	for name, test := range map[string]struct {
		end    func(*rig)
		ending wire.Ending
		code   int32
	}{
		"stop":        {func(r *rig) { r.stop(grace) }, stopped, 143},
		"forced stop": {func(r *rig) { r.stop(time.Hour); r.stop(0) }, stopped, -1},
		"exit":        {func(r *rig) { r.write("go", "", 0o644) }, exited, 3},
		"new time limit": {func(r *rig) {
			r.link.Send(&wire.Directive{Amend: &wire.Order{Attempt: 1, Launch: &wire.Launch{}, TimeLimit: durationpb.New(1), Grace: durationpb.New(grace)}})
		}, timedOut, 143},
		"SIGTERM to the supervisor": {func(r *rig) { expect.OK(r.T, unix.Kill(r.pid, unix.SIGTERM)) }, wire.Ending_ENDING_ABANDONED, 143},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			order := r.script(stubborn + awaitGo + "exit 3")
			order.Grace = durationpb.New(grace)
			r.start(order)
			pids := r.pids(2)
			test.end(r)
			result := r.result()
			wantGone(t, pids)
			if test.code < 0 { // either signal may have ended it
				test.code = result.GetExitCode()
			}
			r.want(result, test.ending, test.code)
		})
	}
}

func TestSweepAfterTheSupervisorIsKilled(t *testing.T) {
	t.Parallel()
	r, neighbour := newRig(t), newRig(t)
	neighbour.start(neighbour.script("echo $$; sleep 600"))
	r.start(r.script(stubborn + "echo $$; sleep 600"))
	pids, spared := r.pids(3), neighbour.pids(1)[0]
	expect.OK(t, unix.Kill(r.pid, unix.SIGKILL))
	r.awaitExit()
	if _, complete := r.folder.SavedResults(r.link.ID); complete {
		t.Error("a killed supervisor passes for one that exited")
	}
	expect.OK(t, r.folder.Sweep(t.Context(), r.link.ID, func(err error) { t.Log(err) }))
	wantGone(t, pids)
	if !alive(spared) {
		t.Error("another supervisor's task was killed")
	}
}

func TestWithoutPrivileges(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("the other tests already run without privileges")
	}
	t.Parallel()
	// /proc/self/exe leads to this program without passing through its private folder.
	cmd := exec.CommandContext(t.Context(), "/proc/self/exe", "-test.v", "-test.run=^(TestEveryDescendant|TestSweep|TestTaskDies|TestLaunch|TestForking)")
	cmd.Dir, cmd.Env = "/", []string{"PATH=" + taskenv.DefaultPath}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	if out, err := cmd.CombinedOutput(); err != nil || !strings.Contains(string(out), "--- PASS: TestEveryDescendant") {
		t.Errorf("%v\n%s", err, out)
	}
}

func TestForkingTaskIsCaught(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	// Each process lives just long enough to start the next, for as long as the folder lasts.
	r.write("hop", "#!/bin/sh\ntrap '' TERM\nif [ $1 = 20 ]; then echo ready; fi\nsetsid ./hop $(($1 + 1)) &\n", 0o755)
	r.start(r.script("./hop 0; sleep 600"))
	r.lines(1)
	r.stop(0)
	if result := r.result(); result.Ending != stopped {
		t.Errorf("got %v", result)
	}
}

func TestGraceLetsEachProcessCleanUp(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.write("saver", "#!/bin/sh\ntrap 'sleep 0.1 && echo saved; exit 5' TERM\necho $$\nwhile :; do sleep 0.01; done", 0o755)
	r.start(r.script("setsid ./saver & exec ./saver"))
	expect.OK(t, unix.Kill(r.pids(2)[0], unix.SIGSTOP))
	r.link.Send(&wire.Directive{Amend: &wire.Order{Attempt: 1, Grace: durationpb.New(time.Hour), Note: "evicted"}})
	r.want(r.result(), stopped, 5)
	if stdout, stderr := r.output(); strings.Count(stdout, "saved") != 2 || !strings.Contains(stderr, "allot: evicted\n") {
		t.Errorf("stdout %q, stderr %q", stdout, stderr)
	}
}

func TestDaemonStartedAtExitGetsSIGTERM(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	for range 30 {
		r.want(r.run(r.script("(setsid sleep 600 &) &")), exited, 0) // well within the hour of grace
	}
}

func TestTimeLimit(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	order := r.order("sleep", "600")
	order.TimeLimit = durationpb.New(20 * time.Millisecond)
	r.want(r.run(order), timedOut, 143)
	if _, stderr := r.output(); stderr != "allot: the time limit of 20ms was reached\n" {
		t.Errorf("stderr: %q", stderr)
	}

	order = r.order("sleep", "0.3")
	order.TimeLimit = durationpb.New(20 * time.Millisecond)
	r.link.Send(&wire.Directive{Start: order, Amend: &wire.Order{Attempt: r.attempt, Launch: order.Launch}})
	r.want(r.result(), exited, 0)
}

func TestUnkillableProcessWithholdsTheResult(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("needs root, to start a process of another user")
	}
	t.Parallel()
	runtime.LockOSThread() // for good, so that the thread goes with its capabilities
	if err := unix.Prctl(unix.PR_CAPBSET_DROP, unix.CAP_KILL, 0, 0, 0); err != nil {
		t.Skipf("cannot start a supervisor without CAP_KILL: %v", err)
	}
	r := newRig(t)
	self, err := os.Executable()
	expect.OK(t, err)
	file, held := claim(t)
	r.start(r.order(self, "become-nobody"), file)
	pid := r.pids(1)[0]
	file.Close()
	for _, group := range r.cgroups() { // through which it could be killed after all
		expect.OK(t, os.WriteFile(filepath.Join(filepath.Dir(group), "cgroup.procs"), []byte(strconv.Itoa(pid)), 0))
	}
	r.stop(0)
	status := r.until(func(s *wire.Status) bool { return s.Trouble != "" || len(s.Ended) > 0 })
	if !strings.Contains(status.Trouble, "may not be killed") || !held() {
		t.Fatalf("got %v; the claim is held: %v", status, held())
	}
	full, claims := r.adopt()
	CloseAll(claims)
	expect.Equal(t, "what the next worker is told", full.Trouble, status.Trouble)
	expect.OK(t, unix.Kill(pid, unix.SIGKILL))
	r.want(r.result(), stopped, 137)
	expect.Eventually(t, "the claim is freed", func() bool { return !held() })
}
