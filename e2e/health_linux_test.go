package e2e

import (
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/allot/allot/internal/worker/device/smitest"
)

func TestXidsExplainFailures(t *testing.T) {
	h := newGPUHost(t, smitest.Cards(1)...)
	log := smitest.InstallKernelLog(t, h.path("sysroot"))
	h.allot("up", "--declare", "cpus=8")
	h.allot("run", "-d", "--gpu", "0.5", "sh", "-c", hold)
	h.allot("run", "-d", "--gpu", "0.5", "sh", "-c", "echo $$ > pid$ALLOT_ATTEMPT; "+hold)

	// An error that the card has contained costs its victim no retry, and its neighbour nothing.
	victim := h.awaitPid("pid1")
	log(0, "94, Contained: SM (0x1). RST: No, D-RST: No")
	h.crash(victim)
	h.awaitHistory("2", "lost [0:0.5]", "running [0:0.5]")

	culprit := h.awaitPid("pid2")
	log(0, "31, Ch 00000008, intr 00000000. MMU Fault: ENGINE GRAPHICS")
	h.crash(culprit)
	h.awaitHistory("2", "lost [0:0.5]", "failed [0:0.5]")
	h.wantShown("2", `Xid 31 \(an access to a bad address\)`)
	h.awaitHistory("1", "running [0:0.5]")

	log(0, "119, pid='<unknown>', name=<unknown>, Timeout waiting for RPC from GSP!")
	h.awaitHistory("1", "lost [0:0.5]")
	h.start("nodes").says("is faulty: the kernel's log has Xid 119")
}

func TestGangSpendsNoRetryIfTheSickCardsMemberFailsFirst(t *testing.T) {
	h := newGPUHost(t, smitest.Cards(3)...)
	log := smitest.InstallKernelLog(t, h.path("sysroot"))
	h.allot("up", "--declare", "cpus=8")
	// Its peer then fails too, as one does that loses its connection.
	h.allot("run", "-d", "--gang", "--tasks", "2", "--gpu", "1", "sh", "-c", `trap 'exit 1' TERM; echo $$ > pid$ALLOT_GPU; `+hold)
	h.awaitPid("pid0")
	victim := h.awaitPid("pid1")
	log(1, "79, pid='<unknown>', name=<unknown>, GPU has fallen off the bus.")
	_ = syscall.Kill(victim, syscall.SIGKILL) // unless a look at the log was quicker
	h.awaitPid("pid2")
	h.awaitGPUs("ready faulty ready")
	h.release()
	h.allot("wait", "1")
}

func TestGangSpendsNoRetryIfAHealthyMemberFailsFirst(t *testing.T) {
	h := newGPUHost(t, smitest.Cards(3)...)
	h.allot("up", "--declare", "cpus=8")
	// The sick card's member does not fail. The card shows its fault only as that member is stopped.
	h.allot("run", "-d", "--gang", "--tasks", "2", "--gpu", "1", "sh", "-c",
		`trap 'echo $$ > stopped; until [ -e sick ]; do sleep 0.02; done; exit 143' TERM; echo $$ > pid$ALLOT_GPU; `+hold)
	h.awaitPid("pid1")
	h.check(syscall.Kill(h.awaitPid("pid0"), syscall.SIGKILL))
	h.awaitPid("stopped")
	h.smi.Change(func(s *smitest.State) { s.Cards[1].Recovery = "Reset" })
	h.write("sick", "")
	h.awaitGPUs("ready faulty ready")
	h.release()
	h.allot("wait", "1")
}

func TestCardThatIsToBeResetFinishesItsWork(t *testing.T) {
	h := newGPUHost(t, smitest.Cards(1)...)
	h.allot("up", "--declare", "cpus=8")
	h.allot("run", "-d", "--gpu", "0.5", "sh", "-c", hold)
	h.awaitHistory("1", "running [0:0.5]")
	h.smi.Change(func(s *smitest.State) { s.Cards[0].Recovery, s.Cards[0].Uncorrected = "Drain and Reset", 1 })
	h.awaitGPUs("draining")
	h.allot("run", "-d", "--gpu", "0.5", "true")
	h.release()
	h.awaitHistory("1", "succeeded [0:0.5]")
	h.awaitGPUs("drained")
	h.awaitHistory("2")
}

func TestExclusiveCardTakesOneTask(t *testing.T) {
	cards := smitest.Cards(1)
	cards[0].Says = map[string]string{"compute_mode": "Exclusive_Process"}
	h := newGPUHost(t, cards...)
	h.allot("run", "--local", "--declare", "cpus=8", "--tasks", "3", "--gpu", "0.25", "sh", "-c", "mkdir taken && sleep 0.2 && rmdir taken")
}

func TestDrainedCardIsLeftAlone(t *testing.T) {
	cards := smitest.Cards(2)
	h := newGPUHost(t, cards...)
	h.allot("up", "--node-name", "n")
	h.allot("node", "drain", "n", "--device", "0")
	h.await("a look at the other card alone", func() bool {
		runs := h.smi.Runs()
		return len(runs) > 0 && !slices.ContainsFunc(runs, func(run string) bool { return !strings.HasSuffix(run, cards[1].UUID) })
	})
}

func TestGangMayUseItsOwnCards(t *testing.T) {
	h := newGPUHost(t, smitest.Cards(3)...)
	h.allot("up", "--declare", "cpus=8")
	h.allot("run", "-d", "--gang", "--tasks", "2", "--gpu", "1", "sh", "-c", "echo $$ > pid$ALLOT_GPU; "+hold)
	member := h.awaitPid("pid1")
	h.allot("run", "-d", "--gpu", "1", "sh", "-c", "echo $$ > other; "+hold)
	other := h.awaitPid("other")
	h.crash(h.daemon()) // a worker that has only adopted the gang knows it too
	h.smi.Change(func(s *smitest.State) {
		s.Cards[0].Processes = []smitest.Process{{PID: member, MiB: 9000}, {PID: other, MiB: 4096}}
	})
	h.allot("up")
	h.measured("2", func(a measuredAttempt) bool { return strings.Contains(a.Warning, "not given") })
	if gpus := h.gpus(); gpus[0].Foreign != 0.1 {
		t.Errorf("the GPUs are %+v", gpus)
	}
	h.release()
	h.allot("wait", "1")
	if shown := h.allot("show", "1"); strings.Contains(shown, "not given") {
		t.Errorf("the gang was blamed: %s", shown)
	}
}
