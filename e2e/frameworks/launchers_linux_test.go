//go:build integration

package frameworks

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/allot/allot/e2e/harness"
	"github.com/allot/allot/internal/base/expect"
)

// newTrainingSandbox has the scripts of testdata/launchers at hand, and the Python of the given
// launcher first on PATH, which is its last variable. It has a network of its own, since PyTorch
// listens on every address.
func newTrainingSandbox(t *testing.T, launcher string) *harness.Sandbox {
	t.Helper()
	s := harness.New(t)
	path, err := exec.LookPath(launcher)
	s.Check(err)
	s.Check(os.CopyFS(s.Dir, os.DirFS("testdata/launchers")))
	s.Env = append(s.Env, "GLOO_SOCKET_IFNAME=lo", "OMP_NUM_THREADS=1", "PATH="+filepath.Dir(path)+":"+os.Getenv("PATH"))

	runtime.LockOSThread() // for good, so that the thread goes with its namespaces
	s.Check(os.NewSyscallError("unshare", unix.Unshare(unix.CLONE_NEWNET|unix.CLONE_NEWUTS)))
	s.Check(unix.Sethostname([]byte("localhost")))
	s.Check(s.Program("ip", "link", "set", "lo", "up").Run())
	return s
}

// newTrainingCluster starts nodes that have so many GPUs in all, in a training sandbox.
func newTrainingCluster(t *testing.T, launcher string, nodes, gpus int) *harness.Sandbox {
	t.Helper()
	s := newTrainingSandbox(t, launcher)
	s.StartServer()
	cards := strings.Split("0,1,2,3", ",")[:gpus]
	for own := range slices.Chunk(cards, gpus/nodes) {
		s.StartWorker("n"+own[0], "--declare", "cpus=4", "--declare", "gpu="+strings.Join(own, ",")+",")
	}
	return s
}

// expectTraining checks that groups of so many processes each have met, and that every
// one of the cluster's GPUs was used once, by a process of the task that had it.
func expectTraining(t *testing.T, output string, processes, gpus int) {
	t.Helper()
	var cards []int
	ranks := map[int]bool{}
	for line := range strings.Lines(output) {
		var rank, size, total, card int
		if _, err := fmt.Sscanf(line, "result %d %d %d %d own\n", &rank, &size, &total, &card); err == nil {
			expect.Equal(t, "the size and the sum", []int{size, total}, []int{processes, processes * (processes + 1) / 2})
			cards, ranks[rank] = append(cards, card), true
		}
	}
	slices.Sort(cards)
	if !slices.Equal(cards, []int{0, 1, 2, 3}[:gpus]) || len(ranks) != processes {
		t.Errorf("want %d ranks on %d cards, but they printed:\n%s", processes, gpus, output)
	}
}

// TestEachFrameworkTrainsOnEveryGPUOfItsGang needs the accelerate command on PATH, beside a Python with Lightning and JAX.
func TestEachFrameworkTrainsOnEveryGPUOfItsGang(t *testing.T) {
	for _, c := range []struct {
		name                   string
		nodes, each, processes int // each is the GPUs of a member
		command                string
	}{
		{"Lightning", 1, 1, 2, "python with_lightning.py 1 2"},
		{"Lightning", 2, 1, 2, "python with_lightning.py"},
		{"Lightning", 1, 2, 4, "python with_lightning.py"},
		{"Lightning", 2, 2, 4, "python with_lightning.py 2 2"},
		{"Fabric", 2, 1, 2, "python with_fabric.py"},
		// Where it finds two real GPUs, accelerate takes these flags by itself.
		{"accelerate", 1, 1, 2, "accelerate launch with_accelerate.py"},
		{"accelerate", 2, 1, 2, "python with_accelerate.py"},
		{"accelerate", 1, 2, 4, "accelerate launch --multi_gpu --num_processes 2 with_accelerate.py"},
		{"accelerate", 2, 2, 4, "accelerate launch --multi_gpu --num_processes 2 with_accelerate.py"},
		{"JAX", 1, 1, 2, "python with_jax.py"},
		{"JAX", 2, 1, 2, "python with_jax.py"},
		{"JAX", 1, 2, 2, "python with_jax.py"},
		{"JAX", 2, 2, 2, "python -m with_jax"},
	} {
		t.Run(fmt.Sprintf("%s/nodes=%d/gpus=%d", c.name, c.nodes, c.each), func(t *testing.T) {
			s := newTrainingCluster(t, "accelerate", c.nodes, 2*c.each)
			run := []string{"run", "--gang", "--tasks", "2", "--gpu", strconv.Itoa(c.each), "--"}
			expectTraining(t, s.Allot(append(run, strings.Fields(c.command)...)...), c.processes, 2*c.each)
		})
	}
}

func TestWhatPythonHasPrintedIsInItsLog(t *testing.T) {
	s := harness.New(t)
	s.Allot("up", "--declare", "cpus=1")
	s.Allot("run", "-d", "python", "-c", "import time; print('epoch 1'); time.sleep(600)")
	s.AwaitShown("epoch 1", "logs", "1")
}

func TestTorchrunWithoutAGangUsesItsGPUsAndAPortOfItsOwn(t *testing.T) {
	s := newTrainingCluster(t, "torchrun", 1, 4)
	expectTraining(t, s.Allot("run", "--tasks", "2", "--gpu", "2", "--", "torchrun", "with_torch.py", "4"), 2, 4)
}

func TestTorchrunHiddenInAScriptStartsOnItsMembersCard(t *testing.T) {
	s := newTrainingCluster(t, "torchrun", 1, 2)
	s.Write("train", "#!/bin/sh\ntorchrun with_torch.py\n")
	expectTraining(t, s.Allot("run", "--gang", "--tasks", "2", "--gpu", "1", "--", "./train"), 2, 2)
}
