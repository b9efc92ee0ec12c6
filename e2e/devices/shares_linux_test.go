package devices

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/allot/allot/e2e/harness"
	"github.com/allot/allot/internal/worker/device/smitest"
	"github.com/allot/allot/internal/worker/gpushare"
)

// gpuBench is a machine whose first NVIDIA card is idle, be it real or a stand-in.
type gpuBench struct {
	*harness.Sandbox
	// program takes as many MiB of its GPU as its argument says, and keeps them until
	// the test has called release.
	program []string
	// took hears of each process that runs it.
	took func(pid, mib int)
}

// take starts a task with half of the GPU, which takes so many MiB.
func (b gpuBench) take(name string, mib int) *harness.Process {
	args := []string{"run", "--gpu", "0.5", "sh", "-c", `"$@" & echo $! > $0; wait $!`, name}
	run := b.Start(slices.Concat(args, b.program, []string{strconv.Itoa(mib)})...)
	b.took(b.AwaitPid(name), mib)
	return run
}

// useFirstCard keeps allot to that card.
func (b gpuBench) useFirstCard() (index, model, uuid string, total int) {
	listed, err := b.Program("sh", "-c", "nvidia-smi --query-gpu=index,name,uuid,memory.total --format=csv,noheader,nounits").CombinedOutput()
	if err != nil {
		b.Fatalf("nvidia-smi: %v: %s", err, listed)
	}
	first, _, _ := strings.Cut(string(listed), "\n")
	index, model, uuid, total = splitCard(b.Sandbox, first)
	b.Env = append(b.Env, "CUDA_VISIBLE_DEVICES="+uuid)
	return index, model, uuid, total
}

// checkIntruder covers a task that takes most of a card that it was not given.
func (b gpuBench) checkIntruder() {
	_, _, uuid, total := b.useFirstCard()
	b.Allot("up", "--declare", "cpus=2")
	much := total * 7 / 10
	args := []string{"run", "sh", "-c", "CUDA_VISIBLE_DEVICES=" + uuid + ` "$@" & echo $! > $0; wait $!`, "intruder"}
	intruder := b.Start(slices.Concat(args, b.program, []string{strconv.Itoa(much)})...)
	b.took(b.AwaitPid("intruder"), much)
	intruder.Says("warning: the task is on a GPU that it was not given")
	b.Allot("run", "-d", "--gpu", "0.5", "true")
	intruder.Exits(143).Says("ended for using a GPU that it was not given")
	b.Allot("wait", "2")
	times := func(job string) (attempt struct{ Started, Ended time.Time }) {
		return harness.Query[struct {
			Attempts []struct{ Started, Ended time.Time }
		}](b.Sandbox, "show", job).Attempts[0]
	}
	if first, second := times("1"), times("2"); !second.Started.After(first.Started.Add(gpushare.Patience)) {
		b.Errorf("half of the card was given out at %v, while the intruder ran: %+v", second.Started, first)
	}
	b.Allot("down")
}

// checkShares covers discovery, two halves of one GPU, and the ending of the half that
// takes too much.
func (b gpuBench) checkShares() {
	index, model, uuid, total := b.useFirstCard()
	found := harness.Query[struct {
		Devices map[string][]struct {
			Address, Model, UUID string
			MiB                  int `json:"memory_mib"`
		}
	}](b.Sandbox, "discover").Devices["gpu"]
	if len(found) != 1 || found[0].Address != index || found[0].Model != model || found[0].UUID != uuid || found[0].MiB > total || found[0].MiB < total*9/10 {
		b.Fatalf("nvidia-smi lists %s, %s, %s and %d MiB, and allot %+v", index, model, uuid, total, found)
	}

	b.Allot("up", "--declare", "cpus=2")
	little, much := total/8, total*6/10
	modest := b.take("modest", little)
	within := b.Measured("1", func(a harness.MeasuredAttempt) bool {
		return a.Use.PeakGPUMemory >= little || a.Limits.GPU == "advisory"
	})
	if within.Use.PeakGPUMemory < little {
		b.Fatal("discovery is right, but the driver's pids match no task, so no share is watched: give a container the host's pid namespace")
	}
	greedy := b.take("greedy", much)
	greedy.Says("warning: the task is over its GPU share").Exits(143).Says("ended for staying over its GPU share")
	over := b.Measured("2", harness.HasEnded)
	if half := map[string]float64{index: 0.5}; !maps.Equal(within.Devices["gpu"], half) || !maps.Equal(over.Devices["gpu"], half) {
		b.Errorf("the halves are %v and %v", within.Devices, over.Devices)
	}
	if over.Outcome != "failed" || over.Limits.GPU != "watched" || over.Use.PeakGPUMemory < much || over.Warning == "" || over.Request.GPUMemory > total/2+1 {
		b.Errorf("the greedy task: %+v, with %+v", over, over.Use)
	}

	b.WantShown("2", "warning for task 2.0: it went over its GPU share")

	b.Release()
	modest.Exits(0)
	if strings.Contains(modest.Stderr(), "GPU share") {
		b.Errorf("the neighbour was blamed: %s", modest)
	}
	b.WantShown("1", `of a card\), watched(?s:.*)--gpu 0\.\d+ would have done`)
	b.Allot("down")
}

func splitCard(s *harness.Sandbox, line string) (index, model, uuid string, mib int) {
	fields := strings.Split(line, ", ")
	if len(fields) != 4 {
		s.Fatalf("nvidia-smi lists %q", line)
	}
	mib, err := strconv.Atoi(fields[3])
	s.Check(err)
	return fields[0], fields[1], fields[2], mib
}

func showGPUs(s *harness.Sandbox) {
	s.Env = slices.DeleteFunc(s.Env, func(v string) bool { return v == "CUDA_VISIBLE_DEVICES=" })
}

// standInBench also returns the stand-in, which has one card.
func standInBench(t *testing.T) (gpuBench, *smitest.Host) {
	s, host := harness.New(t), smitest.Install(t, smitest.Cards(1)...)
	showGPUs(s)
	s.Env = append(s.Env, "PATH="+host.Dir+string(os.PathListSeparator)+os.Getenv("PATH"))
	return gpuBench{s, []string{"sh", "-c", harness.UntilReleased}, func(pid, mib int) {
		host.Change(func(state *smitest.State) {
			card := &state.Cards[0]
			card.Processes, card.Utilisation = append(card.Processes, smitest.Process{PID: pid, MiB: mib}), 40
		})
	}}, host
}

func TestATaskOverItsGPUShareIsEnded(t *testing.T) {
	bench, _ := standInBench(t)
	bench.checkShares()
}

func TestATaskOnACardThatItWasNotGivenIsEnded(t *testing.T) {
	bench, _ := standInBench(t)
	bench.checkIntruder()
}

func TestOnlyATasksOwnProcessesCountAgainstIt(t *testing.T) {
	b, host := standInBench(t)
	b.StartServer()
	worker := b.StartWorker("gpus")
	task := b.take("task", 1000)
	if a := b.Measured("1", func(a harness.MeasuredAttempt) bool { return a.Use.GPUPercent != nil }); *a.Use.GPUPercent != 40 {
		t.Errorf("alone on its card, it is %d%% busy", *a.Use.GPUPercent)
	}
	b.CrashWorker("gpus", worker)
	colleague := b.Launch(b.Program("sleep", "600"))
	host.Change(func(state *smitest.State) {
		card := &state.Cards[0]
		card.Processes[0].MiB = 2000
		card.Processes = append(card.Processes, smitest.Process{PID: colleague.Pid, MiB: 21000}, smitest.Process{PID: 1 << 23, MiB: 15000, Outside: true})
	})
	b.StartWorker("gpus") // one that has only adopted the task watches it too
	b.Measured("1", func(a harness.MeasuredAttempt) bool { return a.Use.PeakGPUMemory >= 2000 })
	b.Release()
	task.Exits(0)
	if a := b.Measured("1", harness.HasEnded); a.Use.PeakGPUMemory != 2000 || a.Warning != "" || !harness.Alive(colleague.Pid) {
		t.Errorf("got %+v, with %+v", a, a.Use)
	}
}

func TestMPSLimitsNeedItsDaemon(t *testing.T) {
	for held, daemon := range map[string]string{"enforced": "echo 100.0", "watched": "echo Cannot find MPS control daemon process; exit 1"} {
		t.Run(held, func(t *testing.T) {
			b, host := standInBench(t)
			b.Write("control", "#!/bin/sh\n"+daemon)
			b.Check(os.Symlink(b.Path("control"), host.Dir+"/nvidia-cuda-mps-control"))
			b.Env = append(b.Env, "XLA_PYTHON_CLIENT_MEM_FRACTION=.95")
			want := "0.2375  true 0  \n"
			if uuid := smitest.Cards(1)[0].UUID; held == "enforced" {
				want = fmt.Sprintf("0.2375  true %s 25 0=10240MB\n", uuid)
			}
			b.WantOutput(want, "run", "--gpu", "0.25", "sh", "-c", `echo "$XLA_CLIENT_MEM_FRACTION $XLA_PYTHON_CLIENT_MEM_FRACTION $TF_FORCE_GPU_ALLOW_GROWTH"\
				"$CUDA_VISIBLE_DEVICES $CUDA_MPS_ACTIVE_THREAD_PERCENTAGE $CUDA_MPS_PINNED_DEVICE_MEM_LIMIT"`)
			b.WantShown("1", "- of 10Gi, "+held)
		})
	}
}
