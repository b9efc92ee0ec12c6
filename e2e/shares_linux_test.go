package e2e

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/allot/allot/internal/worker/device/smitest"
	"github.com/allot/allot/internal/worker/gpushare"
)

// gpuBench is a machine whose first NVIDIA card is idle, be it real or a stand-in.
type gpuBench struct {
	*sandbox
	// program takes as many MiB of its GPU as its argument says, and keeps them until
	// the test has called release.
	program []string
	// took hears of each process that runs it.
	took func(pid, mib int)
}

// take starts a task with half of the GPU, which takes so many MiB.
func (b gpuBench) take(name string, mib int) *process {
	args := []string{"run", "--gpu", "0.5", "sh", "-c", `"$@" & echo $! > $0; wait $!`, name}
	run := b.start(slices.Concat(args, b.program, []string{strconv.Itoa(mib)})...)
	b.took(b.awaitPid(name), mib)
	return run
}

// useFirstCard keeps allot to that card.
func (b gpuBench) useFirstCard() (index, model, uuid string, total int) {
	listed, err := b.peer("sh", "-c", "nvidia-smi --query-gpu=index,name,uuid,memory.total --format=csv,noheader,nounits").CombinedOutput()
	if err != nil {
		b.Fatalf("nvidia-smi: %v: %s", err, listed)
	}
	first, _, _ := strings.Cut(string(listed), "\n")
	index, model, uuid, total = splitCard(b.sandbox, first)
	b.env = append(b.env, "CUDA_VISIBLE_DEVICES="+uuid)
	return index, model, uuid, total
}

// checkIntruder covers a task that takes most of a card that it was not given.
func (b gpuBench) checkIntruder() {
	_, _, uuid, total := b.useFirstCard()
	b.allot("up", "--declare", "cpus=2")
	much := total * 7 / 10
	args := []string{"run", "sh", "-c", "CUDA_VISIBLE_DEVICES=" + uuid + ` "$@" & echo $! > $0; wait $!`, "intruder"}
	intruder := b.start(slices.Concat(args, b.program, []string{strconv.Itoa(much)})...)
	b.took(b.awaitPid("intruder"), much)
	intruder.says("warning: the task is on a GPU that it was not given")
	b.allot("run", "-d", "--gpu", "0.5", "true")
	intruder.exits(143).says("ended for using a GPU that it was not given")
	b.allot("wait", "2")
	times := func(job string) (attempt struct{ Started, Ended time.Time }) {
		return query[struct {
			Attempts []struct{ Started, Ended time.Time }
		}](b.sandbox, "show", job).Attempts[0]
	}
	if first, second := times("1"), times("2"); !second.Started.After(first.Started.Add(gpushare.Patience)) {
		b.Errorf("half of the card was given out at %v, while the intruder ran: %+v", second.Started, first)
	}
	b.allot("down")
}

// checkShares covers discovery, two halves of one GPU, and the ending of the half that
// takes too much.
func (b gpuBench) checkShares() {
	index, model, uuid, total := b.useFirstCard()
	found := query[struct {
		Devices map[string][]struct {
			Address, Model, UUID string
			MiB                  int `json:"memory_mib"`
		}
	}](b.sandbox, "discover").Devices["gpu"]
	if len(found) != 1 || found[0].Address != index || found[0].Model != model || found[0].UUID != uuid || found[0].MiB > total || found[0].MiB < total*9/10 {
		b.Fatalf("nvidia-smi lists %s, %s, %s and %d MiB, and allot %+v", index, model, uuid, total, found)
	}

	b.allot("up", "--declare", "cpus=2")
	little, much := total/8, total*6/10
	modest := b.take("modest", little)
	within := b.measured("1", func(a measuredAttempt) bool { return a.Use.PeakGPUMemory >= little || a.Limits.GPU == "advisory" })
	if within.Use.PeakGPUMemory < little {
		b.Fatal("discovery is right, but the driver's pids match no task, so no share is watched: give a container the host's pid namespace")
	}
	greedy := b.take("greedy", much)
	greedy.says("warning: the task is over its GPU share").exits(143).says("ended for staying over its GPU share")
	over := b.measured("2", hasEnded)
	if half := map[string]float64{index: 0.5}; !maps.Equal(within.Devices["gpu"], half) || !maps.Equal(over.Devices["gpu"], half) {
		b.Errorf("the halves are %v and %v", within.Devices, over.Devices)
	}
	if over.Outcome != "failed" || over.Limits.GPU != "watched" || over.Use.PeakGPUMemory < much || over.Warning == "" || over.Request.GPUMemory > total/2+1 {
		b.Errorf("the greedy task: %+v, with %+v", over, over.Use)
	}

	b.wantShown("2", "warning for task 2.0: it went over its GPU share")

	b.release()
	modest.exits(0)
	if strings.Contains(modest.stderr(), "GPU share") {
		b.Errorf("the neighbour was blamed: %s", modest)
	}
	b.wantShown("1", `of a card\), watched(?s:.*)--gpu 0\.\d+ would have done`)
	b.allot("down")
}

func splitCard(s *sandbox, line string) (index, model, uuid string, mib int) {
	fields := strings.Split(line, ", ")
	if len(fields) != 4 {
		s.Fatalf("nvidia-smi lists %q", line)
	}
	mib, err := strconv.Atoi(fields[3])
	s.check(err)
	return fields[0], fields[1], fields[2], mib
}

func (s *sandbox) showGPUs() {
	s.env = slices.DeleteFunc(s.env, func(v string) bool { return v == "CUDA_VISIBLE_DEVICES=" })
}

// standInBench also returns the stand-in, which has one card.
func standInBench(t *testing.T) (gpuBench, *smitest.Host) {
	s, host := newSandbox(t), smitest.Install(t, smitest.Cards(1)...)
	s.showGPUs()
	s.env = append(s.env, "PATH="+host.Dir+string(os.PathListSeparator)+os.Getenv("PATH"))
	return gpuBench{s, []string{"sh", "-c", hold}, func(pid, mib int) {
		host.Change(func(state *smitest.State) {
			card := &state.Cards[0]
			card.Processes, card.Utilisation = append(card.Processes, smitest.Process{PID: pid, MiB: mib}), 40
		})
	}}, host
}

func TestSharesOfAStandInGPU(t *testing.T) {
	bench, _ := standInBench(t)
	bench.checkShares()
}

func TestStandInCardThatWasNotGiven(t *testing.T) {
	bench, _ := standInBench(t)
	bench.checkIntruder()
}

func TestOnlyATasksOwnProcessesCountAgainstIt(t *testing.T) {
	b, host := standInBench(t)
	b.startServer()
	worker := b.startWorker("gpus")
	task := b.take("task", 1000)
	if a := b.measured("1", func(a measuredAttempt) bool { return a.Use.GPUPercent != nil }); *a.Use.GPUPercent != 40 {
		t.Errorf("alone on its card, it is %d%% busy", *a.Use.GPUPercent)
	}
	b.crashWorker("gpus", worker)
	colleague := b.launch(b.peer("sleep", "600"))
	host.Change(func(state *smitest.State) {
		card := &state.Cards[0]
		card.Processes[0].MiB = 2000
		card.Processes = append(card.Processes, smitest.Process{PID: colleague.Process.Pid, MiB: 21000}, smitest.Process{PID: 1 << 23, MiB: 15000, Outside: true})
	})
	b.startWorker("gpus") // one that has only adopted the task watches it too
	b.measured("1", func(a measuredAttempt) bool { return a.Use.PeakGPUMemory >= 2000 })
	b.release()
	task.exits(0)
	if a := b.measured("1", hasEnded); a.Use.PeakGPUMemory != 2000 || a.Warning != "" || !alive(colleague.Process.Pid) {
		t.Errorf("got %+v, with %+v", a, a.Use)
	}
}

func TestMPSLimitsNeedItsDaemon(t *testing.T) {
	for held, daemon := range map[string]string{"enforced": "echo 100.0", "watched": "echo Cannot find MPS control daemon process; exit 1"} {
		t.Run(held, func(t *testing.T) {
			b, host := standInBench(t)
			b.write("control", "#!/bin/sh\n"+daemon)
			b.check(os.Symlink(b.path("control"), host.Dir+"/nvidia-cuda-mps-control"))
			b.env = append(b.env, "XLA_PYTHON_CLIENT_MEM_FRACTION=.95")
			want := "0.2375  true 0  \n"
			if uuid := smitest.Cards(1)[0].UUID; held == "enforced" {
				want = fmt.Sprintf("0.2375  true %s 25 0=10240MB\n", uuid)
			}
			b.wantOutput(want, "run", "--gpu", "0.25", "sh", "-c", `echo "$XLA_CLIENT_MEM_FRACTION $XLA_PYTHON_CLIENT_MEM_FRACTION $TF_FORCE_GPU_ALLOW_GROWTH"\
				"$CUDA_VISIBLE_DEVICES $CUDA_MPS_ACTIVE_THREAD_PERCENTAGE $CUDA_MPS_PINNED_DEVICE_MEM_LIMIT"`)
			b.wantShown("1", "- of 10Gi, "+held)
		})
	}
}
