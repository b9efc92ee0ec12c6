package supervise

import (
	"errors"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/protocol/wire"
)

func attempts(status *wire.Status) (ids []int64) {
	for _, ended := range status.Ended {
		ids = append(ids, ended.Result.Attempt)
	}
	return ids
}

func TestAdoptionReturnsResultsAndClaims(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.run(r.order("true"))
	r.run(r.order("true"))
	r.link.Send(&wire.Directive{Forget: []int64{1}})
	file, held := claim(t)
	const devices = 2*maxRights + 1
	r.start(r.script("echo up; "+awaitGo+"exit 4"), slices.Repeat([]*os.File{file}, devices)...)
	r.lines(1)
	file.Close()

	status, claims := r.adopt()
	CloseAll(claims)
	if status.Running != 3 || !status.Printed || !slices.Equal(attempts(status), []int64{2}) || len(claims) != devices || !held() {
		t.Errorf("got %v with %d claims; held: %v", status, len(claims), held())
	}
	r.write("go", "", 0o644)
	r.want(r.result(), exited, 4)
	expect.Eventually(t, "the claim is freed", func() bool { return !held() })
}

func TestLaunchInFlightIsReported(t *testing.T) {
	t.Parallel()
	for range 10 {
		r := newRig(t)
		expect.OK(t, unix.Kill(r.pid, unix.SIGSTOP))
		r.start(r.order("sleep", "600"))
		time.AfterFunc(5*time.Millisecond, func() { _ = unix.Kill(r.pid, unix.SIGCONT) })
		if status, _ := r.adopt(); status.Running != 1 {
			t.Fatalf("got %v", status)
		}
	}
}

func TestAdoptionRacesWithExit(t *testing.T) {
	t.Parallel()
	for i := range 30 {
		r := newRig(t)
		r.start(r.order("true"))
		r.link.conn.close()
		time.Sleep(time.Duration(i) * 100 * time.Microsecond)
		link, status, _, err := r.folder.Adopt(t.Context(), r.link.ID)
		complete := true
		if errors.Is(err, ErrGone) {
			status, complete = r.folder.SavedResults(r.link.ID)
		} else {
			expect.OK(t, err)
			link.conn.close()
		}
		if !complete || status.Running != 1 && len(status.Ended) != 1 {
			t.Fatalf("got %v; complete: %v", status, complete)
		}
	}
}

func TestSupervisorWithoutAWorker(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		terms  *wire.Terms
		script string
		left   []wire.Ending
	}{
		"finishes":  {&wire.Terms{Lease: durationpb.New(time.Hour)}, "sleep 0.1", []wire.Ending{exited}},
		"gives up":  {&wire.Terms{Lease: durationpb.New(time.Millisecond)}, "sleep 600", []wire.Ending{wire.Ending_ENDING_ABANDONED}},
		"ephemeral": {&wire.Terms{Lease: durationpb.New(time.Hour), Ephemeral: true}, "trap '' TERM; sleep 600", nil},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			file, held := claim(t)
			r.link.Send(&wire.Directive{Terms: test.terms, Start: r.script("echo $$; " + test.script)}, file)
			pids := r.pids(1)
			file.Close()
			r.link.conn.close()
			r.awaitExit()
			wantGone(t, pids)
			expect.Eventually(t, "the claim is freed", func() bool { return !held() })
			status, complete := r.folder.SavedResults(r.link.ID)
			var left []wire.Ending
			for _, ended := range status.Ended {
				left = append(left, ended.Result.Ending)
			}
			if !complete || !slices.Equal(left, test.left) {
				t.Errorf("left %v; complete: %v", status, complete)
			}
		})
	}
}

func TestIdleSupervisorWithoutAWorkerLeavesNothing(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.link.Release()
	r.awaitExit()
	if ids, err := r.folder.List(); len(ids) > 0 || err != nil {
		t.Errorf("left %v, %v", ids, err)
	}
}

func TestSupervisorKeepsResultsThatItCannotWrite(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	expect.OK(t, os.Mkdir(r.folder.draft(r.link.ID), 0o700))
	r.run(r.order("true"))
	r.link.Release()
	if status, err := r.link.Receive(); err == nil {
		t.Fatalf("got %v", status)
	}
	if status, _ := r.adopt(); !slices.Equal(attempts(status), []int64{1}) {
		t.Errorf("got %v", status)
	}
}

func TestLargeLaunchDoesNotWaitForTheSupervisor(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	expect.OK(t, unix.Kill(r.pid, unix.SIGSTOP))
	r.start(r.order(append([]string{"sh", "-c", "echo $#; sleep 600", "sh"}, slices.Repeat([]string{strings.Repeat("x", 1000)}, 900)...)...))
	r.link.Release()
	expect.OK(t, unix.Kill(r.pid, unix.SIGCONT))
	if got := r.lines(1)[0]; got != "900" {
		t.Errorf("the task has %s arguments", got)
	}
}
