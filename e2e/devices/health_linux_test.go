package devices

import (
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/allot/allot/e2e/harness"
	"github.com/allot/allot/internal/worker/device/smitest"
)

func TestXidsExplainFailures(t *testing.T) {
	h := harness.NewGPUHost(t, smitest.Cards(1)...)
	log := smitest.InstallKernelLog(t, h.Path("sysroot"))
	h.Allot("up", "--declare", "cpus=8")
	h.Allot("run", "-d", "--gpu", "0.5", "sh", "-c", harness.UntilReleased)
	h.Allot("run", "-d", "--gpu", "0.5", "sh", "-c", "echo $$ > pid$ALLOT_ATTEMPT; "+harness.UntilReleased)

	// An error that the card has contained costs its victim no retry, and its neighbour nothing.
	victim := h.AwaitPid("pid1")
	log(0, "94, Contained: SM (0x1). RST: No, D-RST: No")
	h.Crash(victim)
	awaitAttempts(h.Sandbox, "2", "lost [0:0.5]", "running [0:0.5]")

	culprit := h.AwaitPid("pid2")
	log(0, "31, Ch 00000008, intr 00000000. MMU Fault: ENGINE GRAPHICS")
	h.Crash(culprit)
	awaitAttempts(h.Sandbox, "2", "lost [0:0.5]", "failed [0:0.5]")
	h.WantShown("2", `Xid 31 \(an access to a bad address\)`)
	awaitAttempts(h.Sandbox, "1", "running [0:0.5]")

	log(0, "119, pid='<unknown>', name=<unknown>, Timeout waiting for RPC from GSP!")
	awaitAttempts(h.Sandbox, "1", "lost [0:0.5]")
	h.Start("nodes").Says("is faulty: the kernel's log has Xid 119")
}

func TestGangSpendsNoRetryIfTheSickCardsMemberFailsFirst(t *testing.T) {
	h := harness.NewGPUHost(t, smitest.Cards(3)...)
	log := smitest.InstallKernelLog(t, h.Path("sysroot"))
	h.Allot("up", "--declare", "cpus=8")
	// Its peer then fails too, as one does that loses its connection.
	h.Allot("run", "-d", "--gang", "--tasks", "2", "--gpu", "1", "sh", "-c", `trap 'exit 1' TERM; echo $$ > pid$ALLOT_GPU; `+harness.UntilReleased)
	h.AwaitPid("pid0")
	victim := h.AwaitPid("pid1")
	log(1, "79, pid='<unknown>', name=<unknown>, GPU has fallen off the bus.")
	_ = syscall.Kill(victim, syscall.SIGKILL) // unless a look at the log was quicker
	h.AwaitPid("pid2")
	awaitGPUs(h.Sandbox, "ready faulty ready")
	h.Release()
	h.Allot("wait", "1")
}

func TestGangSpendsNoRetryIfAHealthyMemberFailsFirst(t *testing.T) {
	h := harness.NewGPUHost(t, smitest.Cards(3)...)
	h.Allot("up", "--declare", "cpus=8")
	// The sick card's member does not fail. The card shows its fault only as that member is stopped.
	h.Allot("run", "-d", "--gang", "--tasks", "2", "--gpu", "1", "sh", "-c",
		`trap 'echo $$ > stopped; until [ -e sick ]; do sleep 0.02; done; exit 143' TERM; echo $$ > pid$ALLOT_GPU; `+harness.UntilReleased)
	h.AwaitPid("pid1")
	h.Check(syscall.Kill(h.AwaitPid("pid0"), syscall.SIGKILL))
	h.AwaitPid("stopped")
	h.SMI.Change(func(s *smitest.State) { s.Cards[1].Recovery = "Reset" })
	h.Write("sick", "")
	awaitGPUs(h.Sandbox, "ready faulty ready")
	h.Release()
	h.Allot("wait", "1")
}

func TestCardThatIsToBeResetFinishesItsWork(t *testing.T) {
	h := harness.NewGPUHost(t, smitest.Cards(1)...)
	h.Allot("up", "--declare", "cpus=8")
	h.Allot("run", "-d", "--gpu", "0.5", "sh", "-c", harness.UntilReleased)
	awaitAttempts(h.Sandbox, "1", "running [0:0.5]")
	h.SMI.Change(func(s *smitest.State) { s.Cards[0].Recovery, s.Cards[0].Uncorrected = "Drain and Reset", 1 })
	awaitGPUs(h.Sandbox, "draining")
	h.Allot("run", "-d", "--gpu", "0.5", "true")
	h.Release()
	awaitAttempts(h.Sandbox, "1", "succeeded [0:0.5]")
	awaitGPUs(h.Sandbox, "drained")
	awaitAttempts(h.Sandbox, "2")
}

func TestExclusiveCardTakesOneTask(t *testing.T) {
	cards := smitest.Cards(1)
	cards[0].Says = map[string]string{"compute_mode": "Exclusive_Process"}
	h := harness.NewGPUHost(t, cards...)
	h.Allot("run", "--local", "--declare", "cpus=8", "--tasks", "3", "--gpu", "0.25", "sh", "-c", "mkdir taken && sleep 0.2 && rmdir taken")
}

func TestDrainedCardIsLeftAlone(t *testing.T) {
	cards := smitest.Cards(2)
	h := harness.NewGPUHost(t, cards...)
	h.Allot("up", "--node-name", "n")
	h.Allot("node", "drain", "n", "--device", "0")
	h.Await("a look at the other card alone", func() bool {
		runs := h.SMI.Runs()
		return len(runs) > 0 && !slices.ContainsFunc(runs, func(run string) bool { return !strings.HasSuffix(run, cards[1].UUID) })
	})
}

func TestGangMayUseItsOwnCards(t *testing.T) {
	h := harness.NewGPUHost(t, smitest.Cards(3)...)
	h.Allot("up", "--declare", "cpus=8")
	h.Allot("run", "-d", "--gang", "--tasks", "2", "--gpu", "1", "sh", "-c", "echo $$ > pid$ALLOT_GPU; "+harness.UntilReleased)
	member := h.AwaitPid("pid1")
	h.Allot("run", "-d", "--gpu", "1", "sh", "-c", "echo $$ > other; "+harness.UntilReleased)
	other := h.AwaitPid("other")
	h.Crash(h.Daemon()) // a worker that has only adopted the gang knows it too
	h.SMI.Change(func(s *smitest.State) {
		s.Cards[0].Processes = []smitest.Process{{PID: member, MiB: 9000}, {PID: other, MiB: 4096}}
	})
	h.Allot("up")
	h.Measured("2", func(a harness.MeasuredAttempt) bool { return strings.Contains(a.Warning, "not given") })
	if gpus := gpusOf(h.Sandbox); gpus[0].Foreign != 0.1 {
		t.Errorf("the GPUs are %+v", gpus)
	}
	h.Release()
	h.Allot("wait", "1")
	if shown := h.Allot("show", "1"); strings.Contains(shown, "not given") {
		t.Errorf("the gang was blamed: %s", shown)
	}
}
