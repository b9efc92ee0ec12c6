//go:build integration

package e2e

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"

	"github.com/allot/allot/internal/server/store/pgtest"
)

const (
	kills       = 100
	tasksPerJob = 200
	// Each task records its own start and end. Some stay a while, to be running at a kill.
	recordedTask = `me="$ALLOT_JOB.$ALLOT_TASK $ALLOT_GPU $ALLOT_GPU_SHARE"; echo "start $me" >> record; ` +
		`[ $((ALLOT_TASK % 50)) != 7 ] || sleep 0.05; echo "end $me" >> record`
)

func TestAHundredKillsDuringTwentyThousandTasks(t *testing.T) {
	t.Run("SQLite", func(t *testing.T) { killAtRandom(newSite(newSandbox(t), 1, "", "")) })
	t.Run("PostgreSQL", func(t *testing.T) {
		killAtRandom(newSite(newSandbox(t), 2, pgtest.Start(t).NewDatabase(), "log_dir: logs"))
	})
}

// killAtRandom submits a job before each kill, while the job before it is part-way through.
func killAtRandom(f *site) {
	random := rand.New(rand.NewPCG(1, 2))
	names, gpus := []string{"a", "b"}, []string{"0,1", "2,3"}
	workers := []*process{f.startWorker(names[0], gpus[0]).says("joined"), f.startWorker(names[1], gpus[1]).says("joined")}
	var acknowledged []string
	for round := range kills {
		due := (round-1)*tasksPerJob + random.IntN(tasksPerJob/2)
		f.await("tasks to run", func() bool { return strings.Count(f.read("record"), "end") >= due })
		leader := f.leader()
		share := []string{"0.25", "0.5", "1"}[round%3]
		id := f.allot("run", "-d", "--gpu", share, "--tasks", strconv.Itoa(tasksPerJob), "sh", "-c", recordedTask)
		acknowledged = append(acknowledged, strings.TrimSpace(id))

		// Either a server, a worker, or both at once.
		victims, w := 1+random.IntN(3), random.IntN(len(workers))
		if victims&1 != 0 {
			f.servers[leader].crash()
		}
		if victims&2 != 0 {
			workers[w].crash()
			workers[w] = f.startWorker(names[w], gpus[w])
		}
		if victims&1 != 0 {
			f.startServer(leader)
		}
	}
	f.leader()
	f.allot(append([]string{"wait"}, acknowledged...)...)

	if jobs := query[[]shownJob](f.sandbox, "jobs", "--all"); len(jobs) != kills {
		f.Errorf("there are %d jobs", len(jobs))
	}
	runs := auditRecord(f.sandbox)
	for _, id := range acknowledged {
		shown, outcomes := f.show(id), map[int][]string{}
		for _, attempt := range shown.Attempts {
			outcomes[attempt.Task] = append(outcomes[attempt.Task], attempt.Outcome)
		}
		for task := range tasksPerJob {
			if name := fmt.Sprint(id, ".", task); runs[name] != 1 || fmt.Sprint(outcomes[task]) != "[succeeded]" || shown.Counts.Succeeded != tasksPerJob {
				f.Fatalf("task %s ran %d times, with outcomes %v; its job has %+v", name, runs[name], outcomes[task], shown.Counts)
			}
		}
	}
}

// auditRecord checks that no device was overcommitted, and returns how often each task ran to its end.
func auditRecord(s *sandbox) map[string]int {
	runs, used, fullest := map[string]int{}, map[string]float64{}, 0.0
	for line := range strings.Lines(s.read("record")) {
		var event, task, device string
		var share float64
		_, err := fmt.Sscan(line, &event, &task, &device, &share)
		s.check(err)
		if event == "end" {
			runs[task]++
			share = -share
		}
		used[device] += share
		if used[device] > 1 {
			s.Fatalf("GPU %s was used %v times over as %s began", device, used[device], task)
		}
		if share < 1 {
			fullest = max(fullest, used[device])
		}
	}
	if fullest != 1 {
		s.Errorf("fractions never filled a GPU beyond %v, so the record proves little", fullest)
	}
	return runs
}
