package supervise

import (
	"fmt"
	"testing"
	"time"

	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/protocol/wire"
)

func failureLine(code int, pid string) string {
	return fmt.Sprintf("E0101 api.py:1] failed (exitcode: %d) local_rank: 0 (pid: %s) of binary: python", code, pid)
}

// reporting returns a script that reports failures as torchrun does, of its own process.
func reporting(codes ...int) (script string) {
	for _, code := range codes {
		script += fmt.Sprintf("echo %q >&2; ", failureLine(code, "$$"))
	}
	return script
}

func TestAScriptsExitCodeIsSeenThroughTorchrun(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	for _, c := range []struct {
		elastic        bool
		output, script string
		want           int32
	}{
		{script: reporting(93) + "exit 1", want: 93},
		{script: reporting(-11) + "exit 1", want: 139},
		{script: reporting(7) + "exit 1", want: 1},
		{script: reporting(93, 7) + "exit 1", want: 1},
		{script: reporting(93) + "sleep 0.3; exit 0", want: 0},
		{script: reporting(93) + "exit 2", want: 2},
		{elastic: true, script: reporting(93) + "exec sleep 600", want: 93},
		{elastic: true, script: reporting(1, 1) + "sleep 0.3", want: 0},
		{elastic: true, script: reporting(1, 1, 7) + "exec sleep 600", want: 7},
		{elastic: true, output: "log", script: reporting(93) + "exec sleep 600", want: 93},
		{elastic: true, output: "log", script: fmt.Sprintf("echo %q; sleep 0.3; exit 1", failureLine(93, "1")), want: 1},
	} {
		order := r.script(c.script)
		order.Launch.ChosenExitCodes, order.Launch.Output = []int32{1, 93, 139}, c.output
		order.Launch.Rendezvous = &wire.Rendezvous{Port: 1, Elastic: c.elastic}
		r.start(order)
		result := r.until(func(s *wire.Status) bool { return len(s.Ended) > 0 && s.Ended[0].Result.Attempt == r.attempt })
		r.want(result.Ended[0].Result, exited, c.want)
	}
}

func TestAnOrderToStopDoesNotHideAScriptsExitCode(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	order := r.script(fmt.Sprintf("echo %q; exec sleep 600", failureLine(93, "1")))
	order.Launch.ChosenExitCodes = []int32{93}
	r.start(order)
	r.lines(1)
	r.stop(time.Hour)
	r.want(r.result(), exited, 93)
}

func TestFailuresFarApartAreNoCrashLoop(t *testing.T) {
	w, now := newTorchrunWatch(&wire.Launch{ChosenExitCodes: []int32{9}}), time.Now()
	for i, after := range []time.Duration{0, time.Second, time.Hour} {
		w.scan(true, []byte(failureLine(1, "5")), now.Add(after))
		expect.Equal(t, "in a row", w.lastFailure().inARow, []int{1, 2, 1}[i])
	}
}

func TestTheLossOfPeersIsNoCrashLoop(t *testing.T) {
	w := newTorchrunWatch(&wire.Launch{ChosenExitCodes: []int32{9}})
	for i, before := range []string{"ImportError", "Connection closed by peer", "DistBackendError: NCCL error", "ImportError"} {
		w.scan(true, []byte(before+"\n"), time.Now())
		w.scan(true, []byte(failureLine(1, "5")), time.Now())
		expect.Equal(t, before, w.lastFailure().inARow, []int{1, 0, 0, 1}[i])
	}
}

// FuzzTorchrunReports checks that it makes no difference where the output is cut.
func FuzzTorchrunReports(f *testing.F) {
	for cut := range uint(200) {
		f.Add([]byte("reset by peer"+failureLine(1, "5")+failureLine(-127, "123456789")), cut)
	}
	f.Fuzz(func(t *testing.T, text []byte, cut uint) {
		launch, now := &wire.Launch{ChosenExitCodes: []int32{9}}, time.Now()
		whole, parts := newTorchrunWatch(launch), newTorchrunWatch(launch)
		cut %= uint(len(text) + 1)
		whole.scan(true, text, now)
		parts.scan(true, text[:cut], now)
		parts.scan(true, text[cut:], now)
		if got, want := parts.lastFailure(), whole.lastFailure(); got != want {
			t.Errorf("got %#v, want %#v", got, want)
		}
	})
}
