package supervise

import (
	"crypto/rand"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/protocol/presence"
	"github.com/allot/allot/internal/protocol/wire"
)

// startPausable starts a script that prints the pids of its n processes, and returns those.
func (r *rig) startPausable(n int, script string) []int {
	order := r.leased(script)
	order.Launch.PauseOnDisconnect = true
	r.leaseEndsIn(time.Hour)
	r.start(order)
	return r.pids(n)
}

func (r *rig) awaitPause(pids []int) {
	r.Helper()
	expect.Eventually(r.T, "every process is stopped", func() bool {
		return !slices.ContainsFunc(pids, func(pid int) bool {
			p, _ := readProcess(pid)
			return !p.stopped()
		})
	})
}

func TestPauseReachesEveryProcessAndEndsWithARenewal(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	expect.OK(t, unix.Mkfifo(filepath.Join(r.dir, "gate"), 0o600))
	pids := r.startPausable(2, "echo $$; setsid -w cat gate & echo $!; wait $!")
	r.leaseEndsIn(0)
	r.awaitPause(pids)
	expect.OK(t, unix.Kill(pids[1], unix.SIGCONT))
	r.awaitPause(pids)

	r.leaseEndsIn(time.Hour)
	expect.OK(t, os.WriteFile(filepath.Join(r.dir, "gate"), nil, 0o600))
	r.want(r.result(), exited, 0)
}

func TestStoppedSupervisorWakesToPauseItsTask(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	pids := r.startPausable(1, "echo $$; exec sleep 600")
	r.leaseEndsIn(0)
	r.awaitPause(pids)
	for range 2 {
		expect.OK(t, unix.Kill(r.pid, unix.SIGSTOP))
		expect.OK(t, unix.Kill(pids[0], unix.SIGCONT))
		r.awaitPause(pids)
	}
}

func TestWrappersGoOnAfterAPause(t *testing.T) {
	t.Parallel()
	for name, wrapper := range map[string]string{
		"with job control":            `set -m; sh -c "$0"; exit $?`,
		"that stops when it is woken": `trap 'trap - CONT; kill -STOP $$' CONT; sh -c "$0" & wait; wait`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			gate := filepath.Join(r.dir, "gate")
			expect.OK(t, unix.Mkfifo(gate, 0o600))
			expect.OK(t, os.WriteFile(filepath.Join(r.dir, "wrapper"), []byte(wrapper), 0o600))
			pids := r.startPausable(2, `echo $$; exec bash -c "$(cat wrapper)" 'echo $$; exec cat gate' 2>/dev/null`)
			r.leaseEndsIn(0)
			r.awaitPause(pids)
			r.leaseEndsIn(time.Hour)
			go func() { _ = os.WriteFile(gate, nil, 0o600) }() // it blocks if the reader was given up
			r.want(r.result(), exited, 0)
		})
	}
}

func TestFailureJustAfterAPauseIsNotTheTasks(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		code       int32
		resumedAgo time.Duration
		want       wire.Ending
	}{{124, 0, wire.Ending_ENDING_ABANDONED}, {0, 0, exited}, {124, time.Hour, exited}} {
		a := &attempt{blamePauseUntil: time.Now().Add(maxAftermath - c.resumedAgo), result: &wire.Result{ExitCode: &c.code}}
		if got, _ := a.ownEnding(); got != c.want {
			t.Errorf("%+v: it is %v", c, got)
		}
	}
}

func TestGangMemberBesideAServerThatIsDownBlamesThePauseOnceOthersArePaused(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		gang    bool
		granted time.Duration
		blamed  bool
	}{{true, -time.Second, true}, {true, time.Hour, false}, {false, -time.Second, false}} {
		s := &supervisor{lease: lease{alarm: stoppedTimer()}}
		s.terms = &wire.Terms{Lease: durationpb.New(10 * time.Hour), Presence: string(presence.Of(rand.Text()))}
		s.lease.end, s.lease.granted = Uptime()+time.Hour, Uptime()+c.granted
		s.attempt = &attempt{gang: c.gang, onDisconnect: job.PauseOnDisconnect, result: &wire.Result{ExitCode: new(int32(1))}}
		s.enforceLease()
		if s.attempt.failedOfPause() != c.blamed {
			t.Errorf("%+v: it blames the pause until %v", c, s.attempt.blamePauseUntil)
		}
	}
}

func TestPausedAttemptThatWasReplacedNeverRunsAgain(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	pids := r.startPausable(1, "trap 'echo >woke' CONT TERM; echo $$; while :; do sleep 600 & wait; done")
	r.leaseEndsIn(0)
	r.awaitPause(pids)
	r.link.Send(&wire.Directive{Amend: &wire.Order{Attempt: r.attempt}, LeaseEnd: durationpb.New(Uptime() + time.Hour)})
	r.want(r.result(), wire.Ending_ENDING_STOPPED, 137)
	if _, err := os.Stat(filepath.Join(r.dir, "woke")); err == nil {
		t.Error("it ran before it was killed")
	}
}

func TestAttemptThatIsStoppedWhilePausedGetsItsGraceAfterwards(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	pids := r.startPausable(1, "trap 'exit 7' TERM; echo $$; while :; do sleep 600 & wait; done")
	r.leaseEndsIn(0)
	r.awaitPause(pids)
	r.stop(time.Hour)
	r.leaseEndsIn(time.Hour)
	r.want(r.result(), wire.Ending_ENDING_STOPPED, 7)
}

func TestTimeLimitStandsStillInAPause(t *testing.T) {
	t.Parallel()
	now := time.Now()
	a := &attempt{began: now.Add(-10 * time.Hour), pausedFor: 2 * time.Hour, pausedAt: now.Add(-5 * time.Hour)}
	if got := a.runTime(); got != 3*time.Hour {
		t.Errorf("it has run for %v", got)
	}
}

func TestLeaseIsRenewedOnlyWhileItLastsAndTheServerIsDown(t *testing.T) {
	t.Parallel()
	up, down := presence.Of(rand.Text()), presence.Of(rand.Text())
	defer expect.Value(up.Announce()).Close()
	for _, c := range []struct {
		server  presence.Address
		left    time.Duration
		renewed bool
	}{{down, time.Hour, true}, {down, -time.Second, false}, {up, time.Hour, false}, {"", time.Hour, false}} {
		l := lease{end: Uptime() + c.left}
		l.renewIfServerIsDown(&wire.Terms{Lease: durationpb.New(10 * time.Hour), Presence: string(c.server)})
		if renewed := l.left() > 9*time.Hour; renewed != c.renewed {
			t.Errorf("%+v: %v is left", c, l.left())
		}
	}
}
