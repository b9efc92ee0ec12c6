//go:build integration

package recovery

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"

	"github.com/allot/allot/e2e/harness"
	"github.com/allot/allot/internal/server/store/pgtest"
)

const (
	kills       = 100
	tasksPerJob = 200
	// Each task records its own start and end. Some stay a while, to be running at a kill.
	recordedTask = `me="$ALLOT_JOB.$ALLOT_TASK $ALLOT_GPU $ALLOT_GPU_SHARE"; echo "start $me" >> record; ` +
		`[ $((ALLOT_TASK % 50)) != 7 ] || sleep 0.05; echo "end $me" >> record`
)

func TestEachTaskRunsOnceThroughAHundredKills(t *testing.T) {
	t.Run("SQLite", func(t *testing.T) { killAtRandom(harness.NewServerGroup(harness.New(t), 1, "", "")) })
	t.Run("PostgreSQL", func(t *testing.T) {
		killAtRandom(harness.NewServerGroup(harness.New(t), 2, pgtest.Start(t).NewDatabase(), "log_dir: logs"))
	})
}

// killAtRandom submits a job before each kill, while the job before it is part-way through.
func killAtRandom(f *harness.ServerGroup) {
	random := rand.New(rand.NewPCG(1, 2))
	names, gpus := []string{"a", "b"}, []string{"0,1", "2,3"}
	workers := []*harness.Process{f.StartWorker(names[0], gpus[0]).Says("joined"), f.StartWorker(names[1], gpus[1]).Says("joined")}
	var acknowledged []string
	for round := range kills {
		due := (round-1)*tasksPerJob + random.IntN(tasksPerJob/2)
		f.Await("tasks to run", func() bool { return strings.Count(f.Read("record"), "end") >= due })
		leader := f.Leader()
		share := []string{"0.25", "0.5", "1"}[round%3]
		id := f.Allot("run", "-d", "--gpu", share, "--tasks", strconv.Itoa(tasksPerJob), "sh", "-c", recordedTask)
		acknowledged = append(acknowledged, strings.TrimSpace(id))

		// Either a server, a worker, or both at once.
		victims, w := 1+random.IntN(3), random.IntN(len(workers))
		if victims&1 != 0 {
			f.Servers[leader].Crash()
		}
		if victims&2 != 0 {
			workers[w].Crash()
			workers[w] = f.StartWorker(names[w], gpus[w])
		}
		if victims&1 != 0 {
			f.StartServer(leader)
		}
	}
	f.Leader()
	f.Allot(append([]string{"wait"}, acknowledged...)...)

	if jobs := harness.Query[[]harness.Job](f.Sandbox, "jobs", "--all"); len(jobs) != kills {
		f.Errorf("there are %d jobs", len(jobs))
	}
	runs := auditRecord(f.Sandbox)
	for _, id := range acknowledged {
		shown, outcomes := f.Show(id), map[int][]string{}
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
func auditRecord(s *harness.Sandbox) map[string]int {
	runs, used, fullest := map[string]int{}, map[string]float64{}, 0.0
	for line := range strings.Lines(s.Read("record")) {
		var event, task, device string
		var share float64
		_, err := fmt.Sscan(line, &event, &task, &device, &share)
		s.Check(err)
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
