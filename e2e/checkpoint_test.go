//go:build integration

package e2e

import (
	"os"
	"strconv"
	"strings"
	"testing"
)

// training is job 1, which runs testdata/train.py on both GPUs of node n, in a queue that
// only borrows them. It needs PyTorch's python and torchrun on PATH.
type training struct {
	*sandbox
	events string // what the script must have noted so far
}

func startTraining(t *testing.T, args ...string) *training {
	t.Helper()
	s := newSandbox(t)
	script, err := os.ReadFile("testdata/train.py")
	s.check(err)
	s.write("train.py", string(script))
	s.write("script.sh", "python train.py\necho the script went on >> events\n")
	s.write("server.yaml", `queues: [{name: owner, capacity: "[gpu=2]"}, {name: borrower, capacity: "[cpus=1]", max_grace: 4m}]`)
	s.env = append(s.env, "GLOO_SOCKET_IFNAME=lo", "OMP_NUM_THREADS=1")
	s.startServer("--config", "server.yaml")
	s.startWorker("n", "--declare", "gpu=2", "--declare", "cpus=4")
	// Half the grace is longer than the tests' patience, so nothing may wait for a late signal.
	s.allot(append([]string{"run", "-d", "--queue", "borrower", "--gpu", "2", "--grace", "4m", "--time", "1h", "--on-timeout", "requeue"}, args...)...)
	tr := &training{sandbox: s}
	tr.notes("began")
	return tr
}

// notes waits for the script's next event, which must be that one.
func (tr *training) notes(event string) {
	tr.Helper()
	await(func() bool { return strings.Count(tr.read("events"), "\n") > strings.Count(tr.events, "\n") })
	tr.events += event + "\n"
	if !strings.HasPrefix(tr.read("events"), tr.events) {
		tr.Fatalf("the script noted %q, want %q\n%s", tr.read("events"), tr.events, tr.start("logs", "1").exits(0))
	}
}

func (tr *training) evict() { tr.allot("run", "--queue", "owner", "--gpu", "2", "true") }

// expire shortens the time limit for the running attempt alone, and leaves the node drained.
func (tr *training) expire(limit string) {
	tr.Helper()
	drain := tr.start("node", "drain", "n").says("waiting for")
	tr.allot("update", "1", "--time", limit)
	drain.exits(0)
	tr.allot("update", "1", "--time", "1h")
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
			tr.allot("node", "drain", "n", "--evict")
			tr.notes("saved on SIGTERM")

			tr.allot("node", "resume", "n")
			tr.notes("resumed")
			tr.expire("1s")
			tr.notes("saved on SIGTERM")

			tr.allot("node", "resume", "n")
			tr.notes("resumed")
			tr.allot("cancel", "1")
			tr.notes("saved on SIGTERM")

			tr.await("the job's end", func() bool { return tr.show("1").State == "cancelled" })
			tr.wantHistory("1", "n:evicted", "n:evicted", "n:requeued", "n:cancelled")
			if events, logged := tr.read("events"), tr.allot("logs", "1"); events != tr.events || !strings.HasSuffix(logged, "saved on SIGTERM\n") {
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

	saved, err := strconv.Atoi(tr.read("saved-step"))
	tr.check(err)
	tr.write("steps", strconv.Itoa(saved+10))
	tr.allot("node", "resume", "n")
	tr.allot("wait", "1")
	tr.wantHistory("1", "n:evicted", "n:requeued", "n:succeeded")

	sliced := tr.read("weights")
	tr.check(os.Remove(tr.path("checkpoint")))
	tr.check(os.Remove(tr.path("weights")))
	tr.launch(tr.peer("python", "train.py")).exits(0).says("began")
	if unbroken := tr.read("weights"); sliced == "" || sliced != unbroken {
		t.Errorf("the weights are %s after three slices, and %s unbroken", sliced, unbroken)
	}
}
