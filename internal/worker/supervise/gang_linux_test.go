package supervise

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/protocol/taskenv"
	"github.com/allot/allot/internal/protocol/wire"
)

func (r *rig) startMember(port int32) {
	order := r.script("echo $MASTER_PORT $PET_MASTER_PORT $JAX_COORDINATOR_ADDRESS; sleep 600")
	order.Launch.Rendezvous = &wire.Rendezvous{Host: "::1", Port: port}
	r.start(order)
	r.lines(1)
}

func TestRendezvousPort(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.startMember(0)
	port := r.until(func(s *wire.Status) bool { return s.Port != 0 }).Port
	if got, want := r.lines(1)[0], fmt.Sprintf("%d %[1]d [::1]:%[1]d", port); got != want {
		t.Errorf("the member has %q, want %q", got, want)
	}
	if _, err := reserve(int(port)); !errors.Is(err, unix.EADDRINUSE) {
		t.Errorf("reserving the gang's port: %v", err)
	}
	listener, err := net.Listen("tcp", fmt.Sprintf("127.0.0.1:%d", port))
	expect.OK(t, err)
	defer listener.Close()
	if status, _ := r.adopt(); status.Port != port {
		t.Errorf("a new worker is told %v", status)
	}
	r.stop(0)
	if ended := r.until(func(s *wire.Status) bool { return len(s.Ended) > 0 }).Ended[0]; ended.Port != port {
		t.Errorf("got %v", ended)
	}
	if _, err := reserve(int(port)); !errors.Is(err, unix.EADDRINUSE) {
		t.Errorf("reserving a port that is in use: %v", err)
	}

	r.startMember(1234)
	if got := r.lines(1)[0]; got != "1234 1234 [::1]:1234" {
		t.Errorf("a later member has %q", got)
	}
}

func TestAPortInUseInEitherFamilyIsNotReserved(t *testing.T) {
	t.Parallel()
	for _, address := range []string{"127.0.0.1:0", "[::1]:0"} {
		listener, err := net.Listen("tcp", address)
		if err != nil && address == "[::1]:0" {
			t.Skipf("this host has no IPv6: %v", err)
		}
		expect.OK(t, err)
		if _, err := reserve(listener.Addr().(*net.TCPAddr).Port); !errors.Is(err, unix.EADDRINUSE) {
			t.Errorf("reserving the port of %s: %v", listener.Addr(), err)
		}
		expect.OK(t, listener.Close())
	}
}

func TestReservedPortsDiffer(t *testing.T) {
	t.Parallel()
	seen := map[int32]bool{}
	for range 500 { // enough for chance alone to repeat one
		port, reservation, err := reservePort()
		expect.OK(t, err)
		t.Cleanup(func() { reservation.Close() })
		if seen[port] {
			t.Fatalf("port %d came twice", port)
		}
		seen[port] = true
	}
}

type passage struct {
	values []string
	err    error
}

// call is a task's call of Barrier.
func (r *rig) call(ctx context.Context, attempt int64, value string) <-chan passage {
	passed, supervisor := make(chan passage, 1), address{attempt, r.folder.socket(r.link.ID)}
	go func() {
		values, err := supervisor.barrier(ctx, value)
		passed <- passage{values, err}
	}()
	return passed
}

func (r *rig) wantCall(number int32, value string, withdrawn bool) {
	r.Helper()
	call := r.until(func(s *wire.Status) bool { return s.Call != nil }).Call
	if call.Attempt != r.attempt || call.Call != number || call.Value != value || call.Withdrawn != withdrawn {
		r.Fatalf("got the call %v", call)
	}
}

func (r *rig) answer(number int32, failure string, values ...string) {
	r.link.Send(&wire.Directive{Answer: &wire.BarrierAnswer{Attempt: r.attempt, Call: number, Values: values, Failure: failure}})
}

func (r *rig) wantPassage(got passage, failure string, values ...string) {
	r.Helper()
	if !slices.Equal(got.values, values) || (got.err == nil) != (failure == "") || !strings.Contains(fmt.Sprint(got.err), failure) {
		r.Fatalf("got %.20q, %v", got.values, got.err)
	}
}

func TestBarrier(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.start(r.script("echo up; sleep 600"))
	r.lines(1)
	r.wantPassage(<-r.call(t.Context(), 1, ""), "not inside a gang")
	r.stop(0)
	r.result()
	r.startMember(1)
	r.wantPassage(<-r.call(t.Context(), 1, ""), "attempt has ended")

	first := r.call(t.Context(), 2, "a")
	r.wantCall(1, "a", false)
	r.wantPassage(<-r.call(t.Context(), 2, "b"), "already waiting")
	if status, _ := r.adopt(); status.GetCall().GetValue() != "a" {
		t.Errorf("a new worker is told %v", status)
	}
	large := slices.Repeat([]string{strings.Repeat("v", 64<<10)}, 100)
	r.answer(1, "", large...)
	r.wantPassage(<-first, "", large...)

	second := r.call(t.Context(), 2, "c")
	r.wantCall(2, "c", false)
	r.answer(1, "", "repeated")
	r.answer(2, "rank 1 has exited")
	r.wantPassage(<-second, "rank 1 has exited")
}

func TestBarrierTimeout(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.startMember(1)
	giveUp := func(number int32) <-chan passage {
		ctx, cancel := context.WithCancelCause(t.Context())
		passed := r.call(ctx, 1, "v")
		r.wantCall(number, "v", false)
		cancel(errors.New("out of time"))
		r.wantCall(number, "v", true)
		return passed
	}

	passed := giveUp(1)
	r.answer(1, "rank 3 is missing")
	r.wantPassage(<-passed, "out of time: rank 3 is missing")

	passed = giveUp(2)
	r.answer(2, "", "just", "made it")
	r.wantPassage(<-passed, "", "just", "made it")

	// With the server away, the next call waits behind the withdrawal.
	r.wantPassage(<-giveUp(3), "out of time")
	passed = r.call(t.Context(), 1, "again")
	r.answer(3, "withdrawn")
	r.wantCall(4, "again", false)
	r.answer(4, "", "again")
	r.wantPassage(<-passed, "", "again")
}

func TestBarrierOutsideATask(t *testing.T) {
	t.Setenv(taskenv.Supervisor, "")
	if _, err := Barrier(t.Context(), ""); !errors.Is(err, errNoGang) {
		t.Errorf("got %v", err)
	}
}
