package queues

import (
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/allot/allot/e2e/harness"
)

type replayed struct {
	Summary struct{ GPUs int }
	Jobs    []struct{ Name, User, Queue, State string }

	Attempts []struct {
		Job, Stage string
		Task       int
		Start      float64 `json:"start_s"`
		End        float64 `json:"end_s"`
	}
}

type attempt struct {
	Stage          string
	Task           int
	Devices        map[string]map[string]float64
	Started, Ended time.Time
}

// runThreeJobs returns their attempts by job name, stage and task, and the GPU-hours of all.
func runThreeJobs(t *testing.T) (*harness.Sandbox, map[string]attempt, float64) {
	s := harness.New(t)
	s.Write("server.yaml", "queues: [default, research]")
	s.Write("job.yaml", `
name: pipeline
queue: research
env: {KEY: hunter2}
stages:
  - {name: sweep, command: [sleep, "{t}"], matrix: {t: [0.1, 0.4]}, resources: {gpu: 0.5}}
  - {name: fit, after: [sweep], gang: true, tasks: 2, command: [sleep, "0.2"], resources: {gpu: 1}}
`)
	s.StartServer("--config", "server.yaml")
	s.StartWorker("n", "--declare", "gpu=2", "--declare", "cpus=8")
	s.Allot("run", "-d", "--name", "first", "--gpu", "2", "--", "sh", "-c", "until [ -e released ]; do sleep 0.02; done")
	s.Allot("run", "-d", "-f", "job.yaml")
	s.Allot("run", "-d", "--name", "urgent", "--priority", "5", "--after-job", "2", "--gpu", "2", "--", "sleep", "0.1")
	s.Release()
	s.Allot("wait", "1-3")

	gpuHours, ran := 0.0, map[string]attempt{}
	for _, id := range []string{"1", "2", "3"} {
		j := harness.Query[struct {
			Name     string
			Attempts []attempt
		}](s, "show", id)
		for _, a := range j.Attempts {
			ran[fmt.Sprint(j.Name, a.Stage, a.Task)] = a
			for _, share := range a.Devices["gpu"] {
				gpuHours += share * a.Ended.Sub(a.Started).Hours()
			}
		}
	}
	return s, ran, gpuHours
}

func TestUsageSumsTheAttemptsOfAPeriod(t *testing.T) {
	s, _, gpuHours := runThreeJobs(t)
	type sum struct {
		Jobs, Attempts, Waits int
		GPUHours              float64 `json:"gpu_hours"`
	}
	usage := harness.Query[struct {
		Rows  []sum
		Total sum
	}](s, "usage", "--since", "1h")
	if total := usage.Total; len(usage.Rows) != 2 || total.Jobs != 3 || total.Attempts != 6 || total.Waits != 5 || math.Abs(total.GPUHours-gpuHours) > 1e-9 {
		t.Errorf("usage is %+v, where the attempts had %g GPU-hours", usage, gpuHours)
	}
	s.Start("usage").Says("GPU-HOURS").Says("(all)")
	s.Start("usage", "--csv", "--by", "queue").Says("queue,jobs,attempts,gpu_hours,").Says("\nroot.research,1,4,")
	s.Start("usage", "--until", "1h").Exits(0).Says("Nothing ran")
	s.Start("usage", "--since", "0001-01-01", "--until", "9999-12").Exits(0).Says("(all)").Says("more than 90d ago may have been removed")
	s.Start("usage", "--since", "1h", "--until", "2h").Exits(1).Says("the period is empty")
}

func TestThePastIsReplayedAsItRan(t *testing.T) {
	s, ran, _ := runThreeJobs(t)
	scenario := s.Allot("usage", "--scenario")
	if strings.Contains(scenario, "hunter2") || strings.Contains(scenario, "sleep") {
		t.Errorf("a command or a value is in\n%s", scenario)
	}
	s.Write("past.yaml", scenario)
	replay := harness.Query[replayed](s, "simulate", "past.yaml")
	if j := replay.Jobs; len(j) != 3 || len(replay.Attempts) != 6 || j[1].Name != "pipeline" || j[1].Queue != "root.research" || j[2].State != "succeeded" {
		t.Fatalf("replayed %+v from\n%s", replay, scenario)
	}
	var order []string
	for _, a := range replay.Attempts {
		actual := ran[fmt.Sprint(a.Job, a.Stage, a.Task)]
		order = append(order, a.Job+"."+a.Stage)
		if math.Abs(a.End-a.Start-actual.Ended.Sub(actual.Started).Seconds()) > 0.001 {
			t.Errorf("replayed %+v as %+v", actual, a)
		}
	}
	if got := strings.Join(order, " "); got != "first.main pipeline.sweep pipeline.sweep pipeline.fit pipeline.fit urgent.main" {
		t.Errorf("replayed in the order %s", got)
	}
}

func TestAReplayComparesThePastWithAChange(t *testing.T) {
	s, _, _ := runThreeJobs(t)
	s.Write("past.yaml", s.Allot("usage", "--scenario"))
	more := harness.Query[struct{ Before, After replayed }](s, "simulate", "past.yaml", "--add-gpus", "8")
	if more.Before.Summary.GPUs != 2 || more.After.Summary.GPUs != 10 || more.After.Attempts[1].Start >= more.Before.Attempts[1].Start {
		t.Errorf("with more GPUs: %+v", more)
	}
	s.Write("new.yaml", "queues: [default, {name: research, limit: '[gpu=1]'}]")
	s.Start("simulate", "past.yaml", "--with", "new.yaml").Exits(0).Says("REFUSED ONLY AFTER").Says("the limit of queue root.research is 1")
}

func TestAUserSeesUsageButNoGroups(t *testing.T) {
	s := harness.New(t)
	c := s.StartRemoteCluster("")
	c.Laptop.Allot("run", "--", "true")
	other := c.WithToken(c.NewToken("--user", "u1"))
	other.Start("usage").Exits(0).Says(c.Self)
	if theirs, own := other.Allot("usage", "--scenario"), s.Allot("usage", "--scenario"); strings.Contains(theirs, "groups:") || !strings.Contains(own, "groups:") {
		t.Errorf("a user gets\n%s\nand an administrator\n%s", theirs, own)
	}
	c.WithToken(c.NodeToken).Start("usage").Exits(1).Says("a worker token can only join")
}
