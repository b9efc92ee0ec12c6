//go:build integration

package frameworks

import (
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/allot/allot/e2e/harness"
)

// training is job 1, which runs testdata/train.py on both GPUs of node n, in a queue that
// only borrows them. It needs PyTorch's python and torchrun on PATH.
type training struct {
	*harness.Sandbox
	events string // what the script must have noted so far
}

func startTraining(t *testing.T, args ...string) *training {
	t.Helper()
	s := harness.New(t)
	script, err := os.ReadFile("testdata/train.py")
	s.Check(err)
	s.Write("train.py", string(script))
	s.Write("script.sh", "python train.py\necho the script went on >> events\n")
	s.Write("server.yaml", `queues: [{name: owner, capacity: "[gpu=2]"}, {name: borrower, capacity: "[cpus=1]", max_grace: 4m}]`)
	s.Env = append(s.Env, "GLOO_SOCKET_IFNAME=lo", "OMP_NUM_THREADS=1")
	s.StartServer("--config", "server.yaml")
	s.StartWorker("n", "--declare", "gpu=2", "--declare", "cpus=4")
	// Half the grace is longer than the tests' patience, so nothing may wait for a late signal.
	s.Allot(append([]string{"run", "-d", "--queue", "borrower", "--gpu", "2", "--grace", "4m", "--time", "1h", "--on-timeout", "requeue"}, args...)...)
	tr := &training{Sandbox: s}
	tr.notes("began")
	return tr
}

// notes waits for the script's next event, which must be that one.
func (tr *training) notes(event string) {
	tr.Helper()
	harness.Await(func() bool { return strings.Count(tr.Read("events"), "\n") > strings.Count(tr.events, "\n") })
	tr.events += event + "\n"
	if !strings.HasPrefix(tr.Read("events"), tr.events) {
		tr.Fatalf("the script noted %q, want %q\n%s", tr.Read("events"), tr.events, tr.Start("logs", "1").Exits(0))
	}
}

func (tr *training) evict() { tr.Allot("run", "--queue", "owner", "--gpu", "2", "true") }

// expire shortens the time limit for the running attempt alone, and leaves the node drained.
func (tr *training) expire(limit string) {
	tr.Helper()
	drain := tr.Start("node", "drain", "n").Says("waiting for")
	tr.Allot("update", "1", "--time", limit)
	drain.Exits(0)
	tr.Allot("update", "1", "--time", "1h")
}

func TestPyTorchSavesHoweverItIsStopped(t *testing.T) {
	for name, command := range map[string][]string{
		"directly":       {"python", "train.py"},
		"from a script":  {"bash", "script.sh"},
		"through tee":    {"bash", "-c", "python train.py 2>&1 | tee log"},
		"under torchrun": {"torchrun", "train.py"},
	} {
		t.Run(name, func(t *testing.T) {
			tr := startTraining(t, append([]string{"--"}, command...)...)
			tr.evict()
			tr.notes("saved on SIGTERM")

			tr.notes("resumed")
			tr.Allot("node", "drain", "n", "--evict")
			tr.notes("saved on SIGTERM")

			tr.Allot("node", "resume", "n")
			tr.notes("resumed")
			tr.expire("1s")
			tr.notes("saved on SIGTERM")

			tr.Allot("node", "resume", "n")
			tr.notes("resumed")
			tr.Allot("cancel", "1")
			tr.notes("saved on SIGTERM")

			tr.Await("the job's end", func() bool { return tr.Show("1").State == "cancelled" })
			tr.WantAttempts("1", "n:evicted", "n:evicted", "n:requeued", "n:cancelled")
			if events, logged := tr.Read("events"), tr.Allot("logs", "1"); events != tr.events || !strings.HasSuffix(logged, "saved on SIGTERM\n") {
				t.Errorf("the script noted %q, and its log is %q", events, logged)
			}
		})
	}
}

func TestRequeuedPyTorchEndsWithTheWeightsOfAnUnbrokenRun(t *testing.T) {
	tr := startTraining(t, "--signal", "USR1@30m", "--", "bash", "-c", "python train.py | tee log")
	tr.evict()
	tr.notes("saved on SIGUSR1")
	tr.notes("resumed")
	tr.expire("30m1s")
	tr.notes("saved on SIGUSR1")

	saved, err := strconv.Atoi(tr.Read("saved-step"))
	tr.Check(err)
	tr.Write("steps", strconv.Itoa(saved+10))
	tr.Allot("node", "resume", "n")
	tr.Allot("wait", "1")
	tr.WantAttempts("1", "n:evicted", "n:requeued", "n:succeeded")

	sliced := tr.Read("weights")
	tr.Check(os.Remove(tr.Path("checkpoint")))
	tr.Check(os.Remove(tr.Path("weights")))
	tr.Launch(tr.Program("python", "train.py")).Exits(0).Says("began")
	if unbroken := tr.Read("weights"); sliced == "" || sliced != unbroken {
		t.Errorf("the weights are %s after three slices, and %s unbroken", sliced, unbroken)
	}
}
