//go:build hardware

package e2e

import (
	"os"
	"path/filepath"
	"strconv"
	"testing"
)

// These tests need python3, and a first NVIDIA card that is idle, in the default compute
// mode and not split by MIG.

// hardwareBench has an MPS folder of its own, so that no daemon of the machine's takes part.
func hardwareBench(t *testing.T) gpuBench {
	s := newSandbox(t)
	program, err := filepath.Abs("testdata/take_gpu_memory.py")
	s.check(err)
	s.showGPUs()
	s.env = append(s.env, "CUDA_MPS_PIPE_DIRECTORY="+s.path("tmp"), "CUDA_MPS_LOG_DIRECTORY="+s.path("tmp"))
	if library, set := os.LookupEnv("LD_LIBRARY_PATH"); set {
		s.env = append(s.env, "LD_LIBRARY_PATH="+library)
	}
	return gpuBench{s, []string{"python3", program}, func(int, int) {}}
}

func TestHardwareShares(t *testing.T) { hardwareBench(t).checkShares() }

func TestHardwareCardThatWasNotGiven(t *testing.T) { hardwareBench(t).checkIntruder() }

// TestHardwareMPSLimit also needs nvidia-cuda-mps-control, and a card of Volta or later.
func TestHardwareMPSLimit(t *testing.T) {
	b := hardwareBench(t)
	_, _, _, total := b.useFirstCard()
	// Its output goes to a file, since the daemon would keep a pipe open.
	b.launch(b.peer("nvidia-cuda-mps-control", "-d")).exits(0)
	defer func() {
		b.release()
		b.allot("down")
		b.launch(b.peer("sh", "-c", "echo quit | nvidia-cuda-mps-control")).exits(0)
	}()
	b.allot("up", "--declare", "cpus=2")

	modest := b.take("modest", total/4)
	b.await("the modest task's memory", func() bool { return modest.stdout() != "" })
	const outOfMemory = 2 // CUDA_ERROR_OUT_OF_MEMORY, though the card has that much free
	b.take("greedy", total*6/10).says("cuMemAlloc_v2 failed with CUDA error " + strconv.Itoa(outOfMemory)).exits(1)
	if greedy := b.measured("2", hasEnded); greedy.Limits.GPU != "enforced" {
		t.Errorf("the driver held the task to its share, which allot calls %q", greedy.Limits.GPU)
	}
	b.release()
	modest.exits(0)
}
