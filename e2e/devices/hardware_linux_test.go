//go:build hardware

package devices

import (
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/allot/allot/e2e/harness"
)

// These tests need python3, and a first NVIDIA card that is idle, in the default compute
// mode and not split by MIG.

// hardwareBench has an MPS folder of its own, so that no daemon of the machine's takes part.
func hardwareBench(t *testing.T) gpuBench {
	s := harness.New(t)
	program, err := filepath.Abs("testdata/take_gpu_memory.py")
	s.Check(err)
	showGPUs(s)
	s.Env = append(s.Env, "CUDA_MPS_PIPE_DIRECTORY="+s.Path("tmp"), "CUDA_MPS_LOG_DIRECTORY="+s.Path("tmp"))
	if library, set := os.LookupEnv("LD_LIBRARY_PATH"); set {
		s.Env = append(s.Env, "LD_LIBRARY_PATH="+library)
	}
	return gpuBench{s, []string{"python3", program}, func(int, int) {}}
}

func TestHardwareTaskOverItsShareIsEnded(t *testing.T) { hardwareBench(t).checkShares() }

func TestHardwareTaskOnACardThatItWasNotGivenIsEnded(t *testing.T) { hardwareBench(t).checkIntruder() }

// TestHardwareMPSHoldsATaskToItsShare also needs nvidia-cuda-mps-control, and a card of Volta or later.
func TestHardwareMPSHoldsATaskToItsShare(t *testing.T) {
	b := hardwareBench(t)
	_, _, _, total := b.useFirstCard()
	// Its output goes to a file, since the daemon would keep a pipe open.
	b.Launch(b.Program("nvidia-cuda-mps-control", "-d")).Exits(0)
	defer func() {
		b.Release()
		b.Allot("down")
		b.Launch(b.Program("sh", "-c", "echo quit | nvidia-cuda-mps-control")).Exits(0)
	}()
	b.Allot("up", "--declare", "cpus=2")

	modest := b.take("modest", total/4)
	b.Await("the modest task's memory", func() bool { return modest.Stdout() != "" })
	const outOfMemory = 2 // CUDA_ERROR_OUT_OF_MEMORY, though the card has that much free
	b.take("greedy", total*6/10).Says("cuMemAlloc_v2 failed with CUDA error " + strconv.Itoa(outOfMemory)).Exits(1)
	if greedy := b.Measured("2", harness.HasEnded); greedy.Limits.GPU != "enforced" {
		t.Errorf("the driver held the task to its share, which allot calls %q", greedy.Limits.GPU)
	}
	b.Release()
	modest.Exits(0)
}
