//go:build hardware

package e2e

import (
	"os"
	"path/filepath"
	"testing"
)

// TestHardware needs python3, and a first NVIDIA card that is idle, in the default
// compute mode and not split by MIG.
func TestHardware(t *testing.T) {
	s := newSandbox(t)
	program, err := filepath.Abs("testdata/take_gpu_memory.py")
	s.check(err)
	s.showGPUs()
	// MPS would refuse the memory, and leave the watch nothing to end.
	s.env = append(s.env, "CUDA_MPS_PIPE_DIRECTORY="+s.path("tmp"))
	if library, set := os.LookupEnv("LD_LIBRARY_PATH"); set {
		s.env = append(s.env, "LD_LIBRARY_PATH="+library)
	}
	gpuBench{s, []string{"python3", program}, func(int, int) {}}.checkShares()
}
