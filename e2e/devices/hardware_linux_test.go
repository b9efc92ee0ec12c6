//go:build hardware

package devices

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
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

// TestHardwareCardsAreCountedFromZeroBehindAFence needs root, and two or more cards that are all as the
// first. A task holds one card, and a gang takes the others.
func TestHardwareCardsAreCountedFromZeroBehindAFence(t *testing.T) {
	b := hardwareBench(t)
	b.Env = append(b.Env, "ALLOT_SYSROOT=/")
	list, err := filepath.Abs("testdata/list_gpus.py")
	b.Check(err)
	cards := harness.Query[struct {
		Devices map[string][]struct{ UUID string }
	}](b.Sandbox, "discover").Devices["gpu"]
	if os.Geteuid() != 0 || len(cards) < 2 {
		t.Skip("needs root, and two cards")
	}
	b.Allot("up", "--declare", fmt.Sprint("cpus=", len(cards)+1))
	if fence := fenceOfNode(b.Sandbox); fence.Kind == "" {
		t.Fatalf("the worker has no fence: %s", fence.Lack)
	}
	const ask = `{ python3 "$0"; CUDA_VISIBLE_DEVICES=$ALLOT_GPU python3 "$0"; nvidia-smi -i $ALLOT_GPU --query-gpu=uuid --format=csv,noheader
		env -u CUDA_VISIBLE_DEVICES python3 "$0"; } >$ALLOT_JOB.$ALLOT_TASK`
	b.WantOutput("\n", "run", "env", "-u", "CUDA_VISIBLE_DEVICES", "python3", list)
	b.Allot("run", "-d", "--gpu", "1", "sh", "-c", ask+"; "+harness.UntilReleased, list)
	b.Allot("run", "--gang", "--tasks", strconv.Itoa(len(cards)-1), "--gpu", "1", "sh", "-c", ask, list)
	b.Release()
	b.Allot("wait", "2")
	for _, id := range []string{"2", "3"} {
		attempts := b.Show(id).Attempts
		var within []string
		for index, card := range cards {
			if slices.ContainsFunc(attempts, func(a harness.Attempt) bool { return indicesOf(a)[0] == index }) {
				within = append(within, card.UUID)
			}
		}
		for task, a := range attempts {
			want := strings.Repeat(cards[indicesOf(a)[0]].UUID+"\n", 3) + strings.Join(within, " ") + "\n"
			if got := b.Read(fmt.Sprint(id, ".", task)); got != want {
				t.Errorf("task %s.%d saw\n%swant\n%s", id, task, got, want)
			}
		}
	}
	b.Allot("down")
}
