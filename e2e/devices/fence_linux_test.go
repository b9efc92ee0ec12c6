package devices

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/allot/allot/e2e/harness"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/worker/cgroup"
	"github.com/allot/allot/internal/worker/device/smitest"
)

// opens prints the device files that the kernel lets it open. No driver is behind them, so that is
// those which fail for want of one.
const opens = `echo $(cd "$ALLOT_SYSROOT/dev"; for f in $(find . -type c | LC_ALL=C sort); do
	LC_ALL=C cat $f 2>&1 | grep -q 'No such device' && basename $f
done)`

// sees prints the UUIDs that the driver gives for the numbers in each of a task's variables.
const sees = `for list in $CUDA_VISIBLE_DEVICES $ALLOT_GPU; do
	for i in $(echo $list | tr , ' '); do nvidia-smi --query-gpu=uuid --format=csv,noheader,nounits -i $i; done
done | xargs`

// filesOf returns what opens prints behind a fence around some of n cards.
func filesOf(n int, indices ...int) string {
	var renders, cards []string
	for _, index := range indices {
		minor := (index + 1) % n
		renders, cards = append(renders, fmt.Sprint("renderD", 128+minor)), append(cards, fmt.Sprint("nvidia", minor))
	}
	slices.Sort(renders)
	slices.Sort(cards)
	return strings.Join(slices.Concat(renders, []string{"nvidia-cap1", "nvidia-cap2"}, cards, []string{"nvidiactl"}), " ") + "\n"
}

func indicesOf(a harness.Attempt) (indices []int) {
	for _, address := range slices.Sorted(maps.Keys(a.Devices["gpu"])) {
		index, _ := strconv.Atoi(address)
		indices = append(indices, index)
	}
	return indices
}

func fenceOfNode(s *harness.Sandbox) job.Fence {
	return harness.Query[[]struct{ Fence job.Fence }](s, "nodes")[0].Fence
}

func eachKindOfFence(t *testing.T, test func(*testing.T, cgroup.FenceKind)) {
	t.Parallel()
	for _, kind := range harness.FenceKinds {
		t.Run(string(kind), func(t *testing.T) { test(t, kind) })
	}
}

func TestATaskOpensOnlyItsOwnCard(t *testing.T) {
	eachKindOfFence(t, func(t *testing.T, kind cgroup.FenceKind) {
		cards := smitest.Cards(3)
		h := harness.NewFencedHost(t, cards...)
		h.StartServer()
		worker := h.StartFencedWorker(kind, "--declare", "cpus=8")
		if got := fenceOfNode(h.Sandbox); got != (job.Fence{Kind: string(kind)}) {
			t.Fatalf("the node's fence is %+v", got)
		}
		h.Allot("run", "-d", "--gpu", "1", "sh", "-c", "echo $$ >pid; "+harness.UntilReleased+"; "+opens)
		h.AwaitPid("pid")
		first := indicesOf(h.Show("1").Attempts[0])

		// One supervisor runs these in turn, and each finds the fence of the last.
		h.WantOutput(filesOf(3), "run", "sh", "-c", opens)
		printed := h.Allot("run", "--gpu", "2", "sh", "-c", opens+"; "+sees+"; echo $ALLOT_NODE_GPU")
		own := indicesOf(h.Show("3").Attempts[0])
		uuids := cards[own[0]].UUID + " " + cards[own[1]].UUID
		if want := fmt.Sprintf("%s%s %[2]s\n%d,%d\n", filesOf(3, own...), uuids, own[0], own[1]); printed != want {
			t.Errorf("with GPUs %v the task printed\n%swant\n%s", own, printed, want)
		}
		h.WantOutput(filesOf(3), "run", "--memory", "256Mi", "sh", "-c", opens)
		h.WantOutput(filesOf(3, first...), "exec", "1", "sh", "-c", opens)

		h.CrashWorker("n", worker)
		h.StartFencedWorker(kind, "--declare", "cpus=8")
		h.WantOutput(filesOf(3, first...), "exec", "1", "sh", "-c", opens)
		h.Release()
		h.Allot("wait", "1")
		h.WantOutput(filesOf(3, first...), "logs", "1")
		if shown := harness.Query[struct{ Attempts []struct{ Fence job.Fence } }](h.Sandbox, "show", "1"); shown.Attempts[0].Fence.Kind != string(kind) {
			t.Errorf("show has %+v", shown)
		}
		h.WantOutput(filesOf(3, 0, 1, 2), "run", "--gpu", "3", "sh", "-c", opens)
	})
}

func TestAGangsMembersOnANodeShareOneFence(t *testing.T) {
	cards := smitest.Cards(4)
	h := harness.NewFencedHost(t, cards...)
	h.Allot("up", "--declare", "cpus=8")
	h.Allot("run", "-d", "--gpu", "1", "sh", "-c", harness.UntilReleased)
	for id, flags := range [][]string{2: nil, 3: {"--env", "ALLOT_OWN_FENCE=1"}, 4: {"--min-tasks", "2"}} {
		if id < 2 {
			continue
		}
		script := "{ " + opens + "; " + sees + "; echo $NCCL_HOSTID; } >$ALLOT_JOB.$RANK"
		h.Allot(slices.Concat([]string{"run", "--gang", "--tasks", "2", "--gpu", "1"}, flags, []string{"sh", "-c", script})...)
		members := h.Show(strconv.Itoa(id)).Attempts
		for rank, member := range members {
			own, within := indicesOf(member), append(indicesOf(members[0]), indicesOf(members[1])...)
			var host string // NCCL must take members that cannot open each other's cards for different hosts
			if flags != nil {
				within, host = own, fmt.Sprint(member.Node, "/", own[0])
			}
			want := fmt.Sprintf("%s%s %[2]s\n%s\n", filesOf(4, within...), cards[own[0]].UUID, host)
			if got := h.Read(fmt.Sprint(id, ".", rank)); got != want {
				t.Errorf("%q: rank %d printed\n%swant\n%s", flags, rank, got, want)
			}
		}
	}
}

func TestAStepsTasksCountFromTheAllocationsFence(t *testing.T) {
	cards := smitest.Cards(3)
	h := harness.NewFencedHost(t, cards...)
	h.Allot("up", "--declare", "cpus=8")
	h.Allot("run", "-d", "--gpu", "1", "sh", "-c", "echo $$ >pid; "+harness.UntilReleased)
	h.AwaitPid("pid")
	h.Write("task.sh", "{ "+opens+"; "+sees+"; echo $ALLOT_NODE_GPU; } >task.$SLURM_PROCID")
	h.Allot("sbatch", "--wait", "-n2", "--gpus-per-task=1", "--wrap", "srun sh task.sh")
	held := indicesOf(h.Show("2").Attempts[0])
	for rank, own := range held {
		want := fmt.Sprintf("%s%s %[2]s\n%d\n", filesOf(3, held...), cards[own].UUID, own)
		if got := h.Read(fmt.Sprint("task.", rank)); got != want {
			t.Errorf("with GPUs %v task %d printed\n%swant\n%s", held, rank, got, want)
		}
	}
	if len(held) != 2 {
		t.Errorf("the job had GPUs %v", held)
	}
}

func TestASliceIsFencedByItsCapabilities(t *testing.T) {
	eachKindOfFence(t, func(t *testing.T, kind cgroup.FenceKind) {
		cards := smitest.Cards(2)
		cards[0].Slices = []smitest.Slice{{UUID: "MIG-small", Profile: "1g.5gb", MiB: 4864}, {UUID: "MIG-large", Profile: "3g.20gb", MiB: 19968}}
		h := harness.NewFencedHost(t, cards...)
		h.StartServer()
		h.StartFencedWorker(kind)
		const script = opens + "; echo $CUDA_VISIBLE_DEVICES $ALLOT_GPU"
		h.WantOutput("renderD129 nvidia-cap202 nvidia-cap203 nvidia1 nvidiactl\nMIG-large MIG-large\n", "run", "--gpu", "1", "--gpu-model", "3g.20gb", "sh", "-c", script)
		h.WantOutput("renderD128 nvidia0 nvidiactl\n0 0\n", "run", "--gpu", "1", "--gpu-memory", "30Gi", "sh", "-c", script)
	})
}

func TestAnAMDCardIsFencedByItsRenderNode(t *testing.T) {
	eachKindOfFence(t, func(t *testing.T, kind cgroup.FenceKind) {
		h := harness.NewFencedHost(t)
		h.Check(os.RemoveAll(h.Path("sysroot")))
		h.Check(os.Remove(filepath.Join(h.SMI.Dir, "nvidia-smi")))
		smitest.InstallKFD(t, h.Path("sysroot"), 3)
		smitest.InstallRenderNodes(t, h.Path("sysroot"), 3)
		h.StartServer()
		h.WithEnv("ROCR_VISIBLE_DEVICES=2").StartFencedWorker(kind)
		h.WantOutput("renderD130 kfd\n0 0 2\n", "run", "--gpu", "1", "sh", "-c", opens+"; echo $ROCR_VISIBLE_DEVICES $ALLOT_GPU $ALLOT_NODE_GPU")
	})
}

func TestAFenceThatFailsItsProofIsNotUsed(t *testing.T) {
	t.Parallel()
	for lack, spoil := range map[string]func(*harness.GPUHost){
		"behind a fence around no GPU, the driver lists GPU 1": func(h *harness.GPUHost) {
			h.SMI.Change(func(s *smitest.State) { s.Cards[1].File = "" })
		},
		"behind a fence around GPU 0, the driver lists GPU 1": func(h *harness.GPUHost) {
			h.SMI.Change(func(s *smitest.State) { s.Cards[0].File, s.Cards[1].File = s.Cards[1].File, s.Cards[0].File })
		},
		"the device file of GPU 0 is not known: /proc/driver/nvidia/gpus does not give its minor number": func(h *harness.GPUHost) {
			h.Check(os.RemoveAll(h.Path("sysroot/proc")))
		},
		"the worker has --no-fence": nil,
	} {
		t.Run(lack[:20], func(t *testing.T) {
			h := harness.NewFencedHost(t, smitest.Cards(2)...)
			if spoil != nil {
				spoil(h)
			}
			h.Allot("up", "--declare", "cpus=2", fmt.Sprint("--no-fence=", spoil == nil))
			h.Allot("run", "-d", "--gpu", "1", "sh", "-c", harness.UntilReleased)
			printed := h.Allot("run", "--gpu", "1", "sh", "-c", opens+"; echo $CUDA_VISIBLE_DEVICES $ALLOT_GPU")
			if want := fmt.Sprintf("%s%d %[2]d\n", filesOf(2, 0, 1), indicesOf(h.Show("2").Attempts[0])[0]); printed != want {
				t.Errorf("the task printed\n%swant\n%s", printed, want)
			}
			for _, command := range [][]string{{"nodes"}, {"nodes", "--bars"}, {"show", "2"}, {"doctor"}} {
				if shown, _ := h.Command(command...).Output(); !strings.Contains(string(shown), lack) { // doctor may fail for the machine
					t.Errorf("%q does not say %q:\n%s", command, lack, shown)
				}
			}
		})
	}
}
