package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/allot/allot/internal/worker/device/smitest"
)

// gpuHost is a sandbox whose GPUs are those of a stand-in nvidia-smi.
type gpuHost struct {
	*sandbox
	smi *smitest.Host
}

func newGPUHost(t *testing.T, cards ...smitest.Card) *gpuHost {
	h := &gpuHost{sandbox: newSandbox(t), smi: smitest.Install(t, cards...)}
	h.env = slices.DeleteFunc(h.env, func(entry string) bool { return strings.HasPrefix(entry, "CUDA_VISIBLE_DEVICES=") })
	h.env = append(h.env, "PATH="+strings.Join([]string{h.smi.Dir, filepath.Dir(binary), os.Getenv("PATH")}, ":"))
	return h
}

type shownGPU struct {
	Address, UUID, State, Reason, Holder string
	Free, Foreign                        float64
	Jobs                                 []int
}

// gpus returns those of the only node.
func (s *sandbox) gpus() []shownGPU {
	s.Helper()
	return query[[]struct{ Devices struct{ GPU []shownGPU } }](s, "nodes")[0].Devices.GPU
}

func (s *sandbox) awaitGPUs(states string) {
	s.Helper()
	var got []string
	if !await(func() bool {
		got = nil
		for _, gpu := range s.gpus() {
			got = append(got, gpu.State)
		}
		return strings.Join(got, " ") == states
	}) {
		s.Fatalf("the GPUs are %q, want %q", got, states)
	}
}

func (s *sandbox) awaitWhy(job, reason string, parts ...string) {
	s.Helper()
	var why struct{ Reason, Message string }
	if !await(func() bool {
		why = query[struct{ Reason, Message string }](s, "why", job)
		return why.Reason == reason && !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(why.Message, part) })
	}) {
		s.Fatalf("job %s waits with %+v, want %s and %q", job, why, reason, parts)
	}
}

// awaitHistory waits until a job's attempts, each as its outcome and GPUs, are these.
func (s *sandbox) awaitHistory(job string, want ...string) {
	s.Helper()
	var got []string
	if !await(func() bool {
		got = nil
		for _, a := range s.show(job).Attempts {
			got = append(got, fmt.Sprint(a.Outcome, " ", strings.TrimPrefix(fmt.Sprint(a.Devices["gpu"]), "map")))
		}
		return slices.Equal(got, want)
	}) {
		s.Fatalf("the attempts of job %s are %q, want %q", job, got, want)
	}
}

func TestForeignUseIsRespectedAndLeftAlone(t *testing.T) {
	h := newGPUHost(t, smitest.Cards(2)...)
	colleague := h.launch(&exec.Cmd{Path: "/bin/sh", Args: []string{"sh", "-c", "exec sleep 600"}, Env: h.env})
	pid := colleague.Process.Pid
	h.smi.Change(func(s *smitest.State) {
		s.Cards[0].Processes, s.Cards[1].Unlisted = []smitest.Process{{PID: pid, MiB: 36864}}, 1000
	})
	h.allot("up", "--declare", "cpus=8")
	h.allot("run", "-d", "--gpu", "0.75", "sh", "-c", "echo $$ > pid; "+hold)
	h.allot("run", "-d", "--gpu", "0.75", "true")
	h.awaitHistory("1", "running [1:0.75]")
	h.awaitWhy("2", "foreign-use", fmt.Sprintf("pid %d (python)", pid))
	h.start("nodes").says(fmt.Sprintf("has 0.9 in foreign use, by pid %d", pid)).says("too small to count, by a display")
	h.allot("run", "--gpu", "0.1", "true")

	// The task's memory is not foreign, even to a worker that has only adopted it.
	task := h.awaitPid("pid")
	h.smi.Change(func(s *smitest.State) { s.Cards[1].Processes = []smitest.Process{{PID: task, MiB: 30000}} })
	h.crash(h.daemon())
	h.allot("up")
	if gpus := h.gpus(); gpus[0].Foreign != 0.9 || gpus[1].Foreign != 0 || gpus[1].Free != 0.25 || !alive(pid) {
		t.Errorf("the GPUs are %+v, and the colleague's process is alive: %v", gpus, alive(pid))
	}
	colleague.crash()
	h.awaitHistory("2", "succeeded [0:0.75]")
}

func TestSickGPUIsWithdrawnAloneAndCostsNoRetry(t *testing.T) {
	cards := smitest.Cards(4)
	h := newGPUHost(t, cards...)
	h.allot("up", "--declare", "cpus=8")
	const task = `echo $$ > pid$ALLOT_GPU; ` + hold
	for i := range 4 {
		h.allot("run", "-d", "--gpu", "1", "sh", "-c", task)
		h.awaitHistory(fmt.Sprint(i+1), fmt.Sprintf("running [%d:1]", i))
	}

	// The task dies of the fault before any poll can have seen it.
	victim := h.awaitPid("pid2")
	h.smi.Change(func(s *smitest.State) { s.Cards[2].Lost = true })
	_ = syscall.Kill(victim, syscall.SIGABRT) // unless a poll was quicker
	h.awaitHistory("3", "lost [2:1]")
	h.awaitGPUs("ready ready faulty ready")
	h.start("nodes").says("is faulty: it is lost").says("gpu 2 of")
	h.awaitWhy("3", "insufficient", "GPU 2", "faulty")

	// Xid 31 is a bad address in the task itself. It dies, and the card shows nothing.
	h.crash(h.awaitPid("pid0"))
	h.awaitHistory("1", "failed [0:1]")
	h.awaitHistory("3", "lost [2:1]", "running [0:1]")

	h.smi.Change(func(s *smitest.State) { s.Cards[2].Lost, s.Cards[3].Recovery = false, "Reset" })
	h.awaitHistory("4", "lost [3:1]", "running [2:1]")
	h.awaitGPUs("ready ready ready faulty")
	h.awaitHistory("2", "running [1:1]")
	for i, gpu := range h.gpus() {
		if gpu.UUID != cards[i].UUID {
			t.Errorf("GPU %d is %+v", i, gpu)
		}
	}
}

func TestGPUsThatAnswerLateAreTakenIn(t *testing.T) {
	h := newGPUHost(t, smitest.Cards(2)...)
	h.smi.Change(func(s *smitest.State) { s.Cards[0].Lost = true })
	h.start("up", "--declare", "cpus=8").exits(0)
	h.awaitGPUs("faulty ready")
	h.allot("run", "-d", "--gpu", "1", "sh", "-c", "echo $CUDA_VISIBLE_DEVICES > seen; "+hold)
	h.await("the task to see its card by UUID", func() bool { return strings.HasPrefix(h.read("seen"), "GPU-a1") })
	h.smi.Change(func(s *smitest.State) { s.Cards[0].Lost = false })
	h.wantOutput("0\n", "run", "--gpu", "1", "--gpu-model", "A100", "--wait-for-nodes", "printenv", "CUDA_VISIBLE_DEVICES")
	h.awaitHistory("1", "running [1:1]")
}

func TestRecordsFollowACardThatIsRenumbered(t *testing.T) {
	cards := smitest.Cards(2)
	cards[0].Model, cards[0].MiB = "Tesla T4", 15360
	h := newGPUHost(t, cards...)
	h.startServer()
	worker := h.startWorker("mixed", "--declare", "cpus=8")
	fast := []string{"run", "--gpu", "0.5", "--gpu-model", "A100", "printenv", "CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER"}
	h.wantOutput("1\nPCI_BUS_ID\n", fast...)
	h.allot("run", "-d", "--gpu", "0.5", "--gpu-model", "A100", "sh", "-c", "echo $$ > pid; "+hold)
	h.awaitPid("pid")
	h.allot("node", "drain", "mixed", "--device", "0", "--reason", "slow")

	h.crashWorker("mixed", worker)
	h.smi.Change(func(s *smitest.State) { slices.Reverse(s.Cards) })
	h.startWorker("mixed", "--declare", "cpus=8")
	h.wantOutput("0\nPCI_BUS_ID\n", fast...)
	if gpus := h.gpus(); !slices.Equal(gpus[0].Jobs, []int{2}) || gpus[0].Free != 0.5 || gpus[1].State != "drained" || gpus[1].Reason != "slow" {
		t.Errorf("the GPUs are %+v", gpus)
	}
}

func TestTaskGetsTheBestLinkedGPUs(t *testing.T) {
	h := newGPUHost(t, smitest.Cards(4)...)
	h.smi.Change(func(s *smitest.State) { s.Links = map[string]string{"0-1": "PIX", "1-3": "NV4", "0-2": "NV2"} })
	h.wantOutput("1,3\n", "run", "--local", "--gpu", "2", "printenv", "CUDA_VISIBLE_DEVICES")
}

func TestCardIsNotOverfilledByMemory(t *testing.T) {
	h := newGPUHost(t, smitest.Card{UUID: "GPU-a", Model: "NVIDIA A40", MiB: 46068})
	h.allot("up", "--declare", "cpus=32")
	h.allot("run", "-d", "--tasks", "24", "--gpu-memory", "2000Mi", "sleep", "600")
	h.await("23 tasks to run", func() bool { counts := h.show("1").Counts; return counts.Running == 23 && counts.Waiting == 1 })
}

func TestGangOnSlicesSeesOneEach(t *testing.T) {
	card := smitest.Cards(1)[0]
	card.Slices = []smitest.Slice{{UUID: "MIG-a", Profile: "3g.20gb", MiB: 19968}, {UUID: "MIG-b", Profile: "3g.20gb", MiB: 19968}}
	h := newGPUHost(t, card)
	printed := h.allot("run", "--local", "--declare", "cpus=2", "--gang", "--tasks", "2", "--gpu", "1", "sh", "-c", "echo =$CUDA_VISIBLE_DEVICES $LOCAL_RANK")
	if !strings.Contains(printed, "=MIG-a 0\n") || !strings.Contains(printed, "=MIG-b 0\n") {
		t.Errorf("the members printed %q", printed)
	}
}

func TestAMDTaskGetsOneFilter(t *testing.T) {
	h := newGPUHost(t)
	smitest.InstallKFD(t, h.path("sysroot"), 2)
	h.env = append(h.env, "ROCR_VISIBLE_DEVICES=0,1", "HIP_VISIBLE_DEVICES=0,1", "CUDA_VISIBLE_DEVICES=0,1")
	h.allot("up", "--declare", "cpus=2")
	h.allot("run", "--tasks", "2", "--gpu", "1", "sh", "-c", `env | grep -e VISIBLE -e ORDINAL > seen$ALLOT_GPU; until [ -s seen0 -a -s seen1 ]; do sleep 0.05; done`)
	if got := h.read("seen0") + h.read("seen1"); got != "ROCR_VISIBLE_DEVICES=0\nROCR_VISIBLE_DEVICES=1\n" {
		t.Errorf("the tasks saw %q", got)
	}
	gang := h.allot("run", "--gang", "--tasks", "2", "--gpu", "1", "printenv", "ROCR_VISIBLE_DEVICES")
	if strings.Count(gang, "0,1\n") != 2 {
		t.Errorf("a gang's members saw %q", gang)
	}
}

func TestOperatorDrainsADeviceAndAScriptWithdrawsAnother(t *testing.T) {
	s := newSandbox(t)
	s.write("health", "#!/bin/sh\ncat "+s.path("sick")+"\n")
	s.write("sick", "")
	s.allot("up", "--node-name", "n", "--declare", "gpu=2", "--health-script", "health", "--health-interval", "1s")
	s.allot("run", "-d", "--gpu", "1", "sh", "-c", hold)
	s.awaitHistory("1", "running [0:1]")
	drain := s.start("node", "drain", "n", "--device", "GPU=0", "--reason", "noisy").says("waiting for the tasks on gpu 0")
	s.awaitGPUs("draining ready")
	s.allot("node", "drain", "n", "--device", "0", "--evict")
	drain.exits(0).says("gpu 0 of node n is drained")
	s.awaitHistory("1", "evicted [0:1]", "running [1:1]")
	s.start("nodes", "--devices").says("gpu 0 of n is drained: noisy")
	s.start("node", "drain", "n", "--device", "gpu=7").exits(1).says(`no GPU "7"`)
	s.start("node", "drain", "n", "--device", "").exits(1).says("name one device")

	s.write("sick", "gpu 1 its fan has stopped\n")
	s.awaitGPUs("drained faulty")
	s.start("nodes").says("the health script says: its fan has stopped")
	s.allot("node", "resume", "n", "--device", "0")
	s.awaitHistory("1", "evicted [0:1]", "lost [1:1]", "running [0:1]")
}

func TestColleaguesShareAHostWithPersonalClusters(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("needs root, to run processes as other users")
	}
	h := newGPUHost(t, smitest.Cards(1)...)
	h.smi.Share()
	h.check(os.Chmod(h.dir, 0o777|os.ModeSticky))
	h.check(os.Chmod(h.path("tmp"), 0o777|os.ModeSticky))
	as := func(id uint32, args ...string) *process {
		cmd := h.command(args...)
		cmd.Env = append(slices.Clone(cmd.Env), fmt.Sprint("ALLOT_HOME=", h.path("home"), id))
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: id, Gid: id}}
		return h.launch(cmd)
	}
	const daemonID = 1
	as(nobodyID, "up").exits(0)
	as(daemonID, "up").exits(0)

	first := as(nobodyID, "run", "--gpu", "0.5", "sh", "-c", "echo $$ > pid; "+hold)
	h.awaitPid("pid")
	second := as(daemonID, "run", "--gpu", "1", "test", "-e", "released")
	third := as(daemonID, "run", "--local", "--gpu", "1", "test", "-e", "released")
	h.await("the wait to name the holder", func() bool {
		why := as(daemonID, "why", "last")
		<-why.exited
		return strings.Contains(why.stdout(), "(foreign-use)") && strings.Contains(why.stdout(), `user "nobody"`)
	})
	h.release()
	for _, run := range []*process{first, second, third} {
		run.exits(0)
	}

	// Each races the other for every task. No two overlap, and none fails for losing.
	const alone = "mkdir busy && sleep 0.02 && rmdir busy"
	sweeps := []*process{as(nobodyID, "run", "--tasks", "10", "--gpu", "1", "sh", "-c", alone), as(daemonID, "run", "--tasks", "10", "--gpu", "1", "sh", "-c", alone)}
	for _, sweep := range sweeps {
		sweep.exits(0)
	}
}
