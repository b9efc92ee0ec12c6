package supervise

import (
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/protocol/wire"
	"github.com/allot/allot/internal/worker/cgroup"
)

const overLimit = wire.Ending_ENDING_OVER_LIMIT

// fill is a script that takes so much memory for a moment.
func fill(size string) string {
	return "dd if=/dev/zero of=/dev/null bs=" + size + " count=1 2>/dev/null"
}

func (r *rig) within100Mi(script string) *wire.Order {
	order := r.script(script)
	order.Launch.Limits = &wire.Limits{MemoryMib: 100}
	return order
}

func (r *rig) cgroups() []string {
	return slices.DeleteFunc(cgroup.Find().Paths(r.link.ID.String()), func(path string) bool {
		_, err := os.Stat(path)
		return err != nil
	})
}

func TestUseIsEachAttemptsOwn(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	// The work is a reparented process's, which nobody but the supervisor waits for.
	large := r.run(r.script("(" + fill("200M") + " 3>&1 &) | cat")).Use
	small := r.run(r.order("true")).Use
	if large.PeakMemoryMib < 190 || large.PeakMemoryMib > 220 || small.PeakMemoryMib > 4 {
		t.Errorf("200Mi peaked at %d, and nothing at %d", large.PeakMemoryMib, small.PeakMemoryMib)
	}
	if large.CpuTime.AsDuration() < 5*time.Millisecond || small.CpuTime.AsDuration() >= large.CpuTime.AsDuration() {
		t.Errorf("the CPU times are %v and %v", large.CpuTime, small.CpuTime)
	}
	if use := r.run(r.order("/no/such/program")).Use; use != nil {
		t.Errorf("a failed launch used %v", use)
	}
}

func TestKernelEnforcesTheMemoryLimit(t *testing.T) {
	if !cgroup.Find().LimitsMemory() {
		t.Skip("needs a memory cgroup")
	}
	t.Parallel()
	r := newRig(t)
	for _, script := range []string{"exec " + fill("200M"), fill("200M") + "; true", fill("200M") + "; trap '' TERM; sleep 600"} {
		result := r.run(r.within100Mi(script))
		r.want(result, overLimit, 137)
		if !strings.Contains(result.Note, "its peak was 100Mi, and it asked for 100Mi") || result.Use.Memory != allotv1.Enforcement_ENFORCEMENT_ENFORCED {
			t.Errorf("%s: got %v", script, result)
		}
	}
	r.want(r.run(r.within100Mi(fill("40M"))), exited, 0)
	r.want(r.run(r.within100Mi("kill -9 $$")), exited, 137)
	r.want(r.run(r.script(fill("200M"))), exited, 0)
}

func TestCgroupsGoWithTheirSupervisor(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.want(r.run(r.within100Mi("true")), exited, 0)
	r.want(r.run(r.order("true")), exited, 0)
	r.link.Release()
	r.awaitExit()
	if left := r.cgroups(); len(left) > 0 {
		t.Errorf("%v is left", left)
	}
}

func TestCgroupCatchesWhatHasShedTheMark(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.start(r.within100Mi(`(setsid sh -c 'echo $$; exec sleep 600' &); exec sleep 600`))
	hidden := r.pids(1)
	if len(r.cgroups()) == 0 {
		t.Skip("needs a cgroup")
	}
	expect.OK(t, unix.Prlimit(hidden[0], unix.RLIMIT_LOCKS, &unix.Rlimit{Cur: unix.RLIM_INFINITY, Max: unix.RLIM_INFINITY}, nil))
	expect.Eventually(t, "it is known as the supervisor's child", func() bool {
		id, _ := Owner(hidden[0])
		return id == r.link.ID || foreignPids()
	})
	expect.OK(t, unix.Kill(r.pid, unix.SIGKILL))
	r.awaitExit()
	expect.OK(t, r.folder.Sweep(t.Context(), r.link.ID, func(err error) { t.Log(err) }))
	expect.Eventually(t, "it is gone", func() bool { return !alive(hidden[0]) })
	if left := r.cgroups(); len(left) > 0 {
		t.Errorf("%v is left", left)
	}
}

func TestUseSoFarOutlivesTheWorker(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	order := r.order("sleep", "600")
	order.Launch.Devices = []*wire.Device{{Name: "gpu", Address: "1"}}
	order.Launch.Limits = &wire.Limits{GpuShare: 5e8, GpuMemoryMib: 1000}
	r.start(order)
	sample := func(attempt, mib int64) {
		r.link.Send(&wire.Directive{Gpus: &wire.GPULook{Attempt: attempt, Readings: []*wire.GPUReading{{Address: "1", MemoryMib: &mib}}}})
	}
	sample(r.attempt+1, 9999)
	sample(r.attempt, 1500)
	r.until(func(s *wire.Status) bool { return s.Use.GetWarning() != "" })
	if status, _ := r.adopt(); status.Use.GetPeakGpuMemoryMib() != 1500 || status.Use.GetWarning() == "" {
		t.Errorf("the next worker is told %v", status)
	}
}
