package devices

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/allot/allot/e2e/harness"
	"github.com/allot/allot/internal/worker/device/smitest"
)

type shownGPU struct {
	Address, UUID, State, Reason, Holder string
	Free, Foreign                        float64
	Jobs                                 []int
}

// gpusOf returns those of the only node.
func gpusOf(s *harness.Sandbox) []shownGPU {
	s.Helper()
	return harness.Query[[]struct{ Devices struct{ GPU []shownGPU } }](s, "nodes")[0].Devices.GPU
}

func awaitGPUs(s *harness.Sandbox, states string) {
	s.Helper()
	var got []string
	if !harness.Await(func() bool {
		got = nil
		for _, gpu := range gpusOf(s) {
			got = append(got, gpu.State)
		}
		return strings.Join(got, " ") == states
	}) {
		s.Fatalf("the GPUs are %q, want %q", got, states)
	}
}

func awaitWhy(s *harness.Sandbox, job, reason string, parts ...string) {
	s.Helper()
	var why struct{ Reason, Message string }
	if !harness.Await(func() bool {
		why = harness.Query[struct{ Reason, Message string }](s, "why", job)
		return why.Reason == reason && !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(why.Message, part) })
	}) {
		s.Fatalf("job %s waits with %+v, want %s and %q", job, why, reason, parts)
	}
}

// awaitAttempts waits until a job's attempts, each as its outcome and GPUs, are these.
func awaitAttempts(s *harness.Sandbox, job string, want ...string) {
	s.Helper()
	var got []string
	if !harness.Await(func() bool {
		got = nil
		for _, a := range s.Show(job).Attempts {
			got = append(got, fmt.Sprint(a.Outcome, " ", strings.TrimPrefix(fmt.Sprint(a.Devices["gpu"]), "map")))
		}
		return slices.Equal(got, want)
	}) {
		s.Fatalf("the attempts of job %s are %q, want %q", job, got, want)
	}
}

func TestForeignUseIsRespectedAndLeftAlone(t *testing.T) {
	h := harness.NewGPUHost(t, smitest.Cards(2)...)
	colleague := h.Launch(&exec.Cmd{Path: "/bin/sh", Args: []string{"sh", "-c", "exec sleep 600"}, Env: h.Env})
	pid := colleague.Pid
	h.SMI.Change(func(s *smitest.State) {
		s.Cards[0].Processes, s.Cards[1].Unlisted = []smitest.Process{{PID: pid, MiB: 36864}}, 1000
	})
	h.Allot("up", "--declare", "cpus=8")
	h.Allot("run", "-d", "--gpu", "0.75", "sh", "-c", "echo $$ > pid; "+harness.UntilReleased)
	h.Allot("run", "-d", "--gpu", "0.75", "true")
	awaitAttempts(h.Sandbox, "1", "running [1:0.75]")
	awaitWhy(h.Sandbox, "2", "foreign-use", fmt.Sprintf("pid %d (python)", pid))
	h.Start("nodes").Says(fmt.Sprintf("has 0.9 in foreign use, by pid %d", pid)).Says("too small to count, by a display")
	h.Allot("run", "--gpu", "0.1", "true")

	// The task's memory is not foreign, even to a worker that has only adopted it.
	task := h.AwaitPid("pid")
	h.SMI.Change(func(s *smitest.State) { s.Cards[1].Processes = []smitest.Process{{PID: task, MiB: 30000}} })
	h.Crash(h.Daemon())
	h.Allot("up")
	if gpus := gpusOf(h.Sandbox); gpus[0].Foreign != 0.9 || gpus[1].Foreign != 0 || gpus[1].Free != 0.25 || !harness.Alive(pid) {
		t.Errorf("the GPUs are %+v, and the colleague's process is alive: %v", gpus, harness.Alive(pid))
	}
	colleague.Crash()
	awaitAttempts(h.Sandbox, "2", "succeeded [0:0.75]")
}

func TestSickGPUIsWithdrawnAloneAndCostsNoRetry(t *testing.T) {
	cards := smitest.Cards(4)
	h := harness.NewGPUHost(t, cards...)
	h.Allot("up", "--declare", "cpus=8")
	const task = `echo $$ > pid$ALLOT_GPU; ` + harness.UntilReleased
	for i := range 4 {
		h.Allot("run", "-d", "--gpu", "1", "sh", "-c", task)
		awaitAttempts(h.Sandbox, fmt.Sprint(i+1), fmt.Sprintf("running [%d:1]", i))
	}

	// The task dies of the fault before any poll can have seen it.
	victim := h.AwaitPid("pid2")
	h.SMI.Change(func(s *smitest.State) { s.Cards[2].Lost = true })
	_ = syscall.Kill(victim, syscall.SIGABRT) // unless a poll was quicker
	awaitAttempts(h.Sandbox, "3", "lost [2:1]")
	awaitGPUs(h.Sandbox, "ready ready faulty ready")
	h.Start("nodes").Says("is faulty: it is lost").Says("gpu 2 of")
	awaitWhy(h.Sandbox, "3", "insufficient", "GPU 2", "faulty")

	// Xid 31 is a bad address in the task itself. It dies, and the card shows nothing.
	h.Crash(h.AwaitPid("pid0"))
	awaitAttempts(h.Sandbox, "1", "failed [0:1]")
	awaitAttempts(h.Sandbox, "3", "lost [2:1]", "running [0:1]")

	h.SMI.Change(func(s *smitest.State) { s.Cards[2].Lost, s.Cards[3].Recovery = false, "Reset" })
	awaitAttempts(h.Sandbox, "4", "lost [3:1]", "running [2:1]")
	awaitGPUs(h.Sandbox, "ready ready ready faulty")
	awaitAttempts(h.Sandbox, "2", "running [1:1]")
	for i, gpu := range gpusOf(h.Sandbox) {
		if gpu.UUID != cards[i].UUID {
			t.Errorf("GPU %d is %+v", i, gpu)
		}
	}
}

func TestGPUsThatAnswerLateAreTakenIn(t *testing.T) {
	h := harness.NewGPUHost(t, smitest.Cards(2)...)
	h.SMI.Change(func(s *smitest.State) { s.Cards[0].Lost = true })
	h.Start("up", "--declare", "cpus=8").Exits(0)
	awaitGPUs(h.Sandbox, "faulty ready")
	h.Allot("run", "-d", "--gpu", "1", "sh", "-c", "echo $CUDA_VISIBLE_DEVICES > seen; "+harness.UntilReleased)
	h.Await("the task to see its card by UUID", func() bool { return strings.HasPrefix(h.Read("seen"), "GPU-a1") })
	h.SMI.Change(func(s *smitest.State) { s.Cards[0].Lost = false })
	h.WantOutput("0\n", "run", "--gpu", "1", "--gpu-model", "A100", "--wait-for-nodes", "printenv", "CUDA_VISIBLE_DEVICES")
	awaitAttempts(h.Sandbox, "1", "running [1:1]")
}

func TestRecordsFollowACardThatIsRenumbered(t *testing.T) {
	cards := smitest.Cards(2)
	cards[0].Model, cards[0].MiB = "Tesla T4", 15360
	h := harness.NewGPUHost(t, cards...)
	h.StartServer()
	worker := h.StartWorker("mixed", "--declare", "cpus=8")
	fast := []string{"run", "--gpu", "0.5", "--gpu-model", "A100", "printenv", "CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER"}
	h.WantOutput("1\nPCI_BUS_ID\n", fast...)
	h.Allot("run", "-d", "--gpu", "0.5", "--gpu-model", "A100", "sh", "-c", "echo $$ > pid; "+harness.UntilReleased)
	h.AwaitPid("pid")
	h.Allot("node", "drain", "mixed", "--device", "0", "--reason", "slow")

	h.CrashWorker("mixed", worker)
	h.SMI.Change(func(s *smitest.State) { slices.Reverse(s.Cards) })
	h.StartWorker("mixed", "--declare", "cpus=8")
	h.WantOutput("0\nPCI_BUS_ID\n", fast...)
	if gpus := gpusOf(h.Sandbox); !slices.Equal(gpus[0].Jobs, []int{2}) || gpus[0].Free != 0.5 || gpus[1].State != "drained" || gpus[1].Reason != "slow" {
		t.Errorf("the GPUs are %+v", gpus)
	}
}

func TestTaskGetsTheBestLinkedGPUs(t *testing.T) {
	h := harness.NewGPUHost(t, smitest.Cards(4)...)
	h.SMI.Change(func(s *smitest.State) { s.Links = map[string]string{"0-1": "PIX", "1-3": "NV4", "0-2": "NV2"} })
	h.WantOutput("1,3\n", "run", "--local", "--gpu", "2", "printenv", "CUDA_VISIBLE_DEVICES")
}

func TestCardIsNotOverfilledByMemory(t *testing.T) {
	h := harness.NewGPUHost(t, smitest.Card{UUID: "GPU-a", Model: "NVIDIA A40", MiB: 46068})
	h.Allot("up", "--declare", "cpus=32")
	h.Allot("run", "-d", "--tasks", "24", "--gpu-memory", "2000Mi", "sleep", "600")
	h.Await("23 tasks to run", func() bool { counts := h.Show("1").Counts; return counts.Running == 23 && counts.Waiting == 1 })
}

func TestGangOnSlicesSeesOneEach(t *testing.T) {
	card := smitest.Cards(1)[0]
	card.Slices = []smitest.Slice{{UUID: "MIG-a", Profile: "3g.20gb", MiB: 19968}, {UUID: "MIG-b", Profile: "3g.20gb", MiB: 19968}}
	h := harness.NewGPUHost(t, card)
	printed := h.Allot("run", "--local", "--declare", "cpus=2", "--gang", "--tasks", "2", "--gpu", "1", "sh", "-c", "echo =$CUDA_VISIBLE_DEVICES $LOCAL_RANK")
	if !strings.Contains(printed, "=MIG-a 0\n") || !strings.Contains(printed, "=MIG-b 0\n") {
		t.Errorf("the members printed %q", printed)
	}
}

func TestAMDTaskGetsOneFilter(t *testing.T) {
	h := harness.NewGPUHost(t)
	smitest.InstallKFD(t, h.Path("sysroot"), 2)
	h.Env = append(h.Env, "ROCR_VISIBLE_DEVICES=0,1", "HIP_VISIBLE_DEVICES=0,1", "CUDA_VISIBLE_DEVICES=0,1")
	h.Allot("up", "--declare", "cpus=2")
	h.Allot("run", "--tasks", "2", "--gpu", "1", "sh", "-c", `env | grep -e VISIBLE -e ORDINAL > seen$ALLOT_GPU; until [ -s seen0 -a -s seen1 ]; do sleep 0.05; done`)
	if got := h.Read("seen0") + h.Read("seen1"); got != "ROCR_VISIBLE_DEVICES=0\nROCR_VISIBLE_DEVICES=1\n" {
		t.Errorf("the tasks saw %q", got)
	}
	gang := h.Allot("run", "--gang", "--tasks", "2", "--gpu", "1", "printenv", "ROCR_VISIBLE_DEVICES")
	if !slices.Equal(harness.SortedLines(gang), []string{"0", "1"}) {
		t.Errorf("a gang's members saw %q", gang)
	}
}

func TestATaskMovesOffADeviceThatIsDrainedOrThatAScriptWithdraws(t *testing.T) {
	s := harness.New(t)
	s.Write("health", "#!/bin/sh\ncat "+s.Path("sick")+"\n")
	s.Write("sick", "")
	s.Allot("up", "--node-name", "n", "--declare", "gpu=2", "--health-script", "health", "--health-interval", "1s")
	s.Allot("run", "-d", "--gpu", "1", "sh", "-c", harness.UntilReleased)
	awaitAttempts(s, "1", "running [0:1]")
	drain := s.Start("node", "drain", "n", "--device", "GPU=0", "--reason", "noisy").Says("waiting for the tasks on gpu 0")
	awaitGPUs(s, "draining ready")
	s.Allot("node", "drain", "n", "--device", "0", "--evict")
	drain.Exits(0).Says("gpu 0 of node n is drained")
	awaitAttempts(s, "1", "evicted [0:1]", "running [1:1]")
	s.Start("nodes", "--devices").Says("gpu 0 of n is drained: noisy")
	s.Start("node", "drain", "n", "--device", "gpu=7").Exits(1).Says(`no GPU "7"`)
	s.Start("node", "drain", "n", "--device", "").Exits(1).Says("name one device")

	s.Write("sick", "gpu 1 its fan has stopped\n")
	awaitGPUs(s, "drained faulty")
	s.Start("nodes").Says("the health script says: its fan has stopped")
	s.Allot("node", "resume", "n", "--device", "0")
	awaitAttempts(s, "1", "evicted [0:1]", "lost [1:1]", "running [0:1]")
}

// daemonID is the uid of the user daemon.
const daemonID = 1

// newHostOfColleagues returns a host of one GPU on which nobody and daemon each have a cluster, and a way to run allot as either.
func newHostOfColleagues(t *testing.T) (*harness.GPUHost, func(uid uint32, args ...string) *harness.Process) {
	if os.Geteuid() != 0 {
		t.Skip("needs root, to run processes as other users")
	}
	h := harness.NewGPUHost(t, smitest.Cards(1)...)
	h.SMI.Share()
	h.Check(os.Chmod(h.Dir, 0o777|os.ModeSticky))
	h.Check(os.Chmod(h.Path("tmp"), 0o777|os.ModeSticky))
	as := func(id uint32, args ...string) *harness.Process {
		cmd := h.Command(args...)
		cmd.Env = append(slices.Clone(cmd.Env), fmt.Sprint("ALLOT_HOME=", h.Path("home"), id))
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: id, Gid: id}}
		return h.Launch(cmd)
	}
	as(harness.NobodyID, "up").Exits(0)
	as(daemonID, "up").Exits(0)
	return h, as
}

func TestAPersonalClusterWaitsForAGPUThatAColleagueHolds(t *testing.T) {
	h, as := newHostOfColleagues(t)
	first := as(harness.NobodyID, "run", "--gpu", "0.5", "sh", "-c", "echo $$ > pid; "+harness.UntilReleased)
	h.AwaitPid("pid")
	second := as(daemonID, "run", "--gpu", "1", "test", "-e", "released")
	third := as(daemonID, "run", "--local", "--gpu", "1", "test", "-e", "released")
	h.Await("the wait to name the holder", func() bool {
		why := as(daemonID, "why", "last")
		<-why.Exited
		return strings.Contains(why.Stdout(), "(foreign-use)") && strings.Contains(why.Stdout(), `user "nobody"`)
	})
	h.Release()
	for _, run := range []*harness.Process{first, second, third} {
		run.Exits(0)
	}
}

func TestPersonalClustersThatRaceForAGPUNeverOverlap(t *testing.T) {
	_, as := newHostOfColleagues(t)
	// Each races the other for every task. No two overlap, and none fails for losing.
	const alone = "mkdir busy && sleep 0.02 && rmdir busy"
	sweeps := []*harness.Process{as(harness.NobodyID, "run", "--tasks", "10", "--gpu", "1", "sh", "-c", alone), as(daemonID, "run", "--tasks", "10", "--gpu", "1", "sh", "-c", alone)}
	for _, sweep := range sweeps {
		sweep.Exits(0)
	}
}
