package e2e

import (
	"fmt"
	"math"
	"strings"
	"testing"
	"time"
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

func TestThePastIsSummedAndReplayed(t *testing.T) {
	s := newSandbox(t)
	s.write("server.yaml", "queues: [default, research]")
	s.write("job.yaml", `
name: pipeline
queue: research
env: {KEY: hunter2}
stages:
  - {name: sweep, command: [sleep, "{t}"], matrix: {t: [0.1, 0.4]}, resources: {gpu: 0.5}}
  - {name: fit, after: [sweep], gang: true, tasks: 2, command: [sleep, "0.2"], resources: {gpu: 1}}
`)
	s.startServer("--config", "server.yaml")
	s.startWorker("n", "--declare", "gpu=2", "--declare", "cpus=8")
	s.allot("run", "-d", "--name", "first", "--gpu", "2", "--", "sh", "-c", "until [ -e released ]; do sleep 0.02; done")
	s.allot("run", "-d", "-f", "job.yaml")
	s.allot("run", "-d", "--name", "urgent", "--priority", "5", "--after-job", "2", "--gpu", "2", "--", "sleep", "0.1")
	s.release()
	s.allot("wait", "1-3")

	type attempt struct {
		Stage          string
		Task           int
		Devices        map[string]map[string]float64
		Started, Ended time.Time
	}
	gpuHours, ran := 0.0, map[string]attempt{}
	for _, id := range []string{"1", "2", "3"} {
		j := query[struct {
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
	type sum struct {
		Jobs, Attempts, Waits int
		GPUHours              float64 `json:"gpu_hours"`
	}
	usage := query[struct {
		Rows  []sum
		Total sum
	}](s, "usage", "--since", "1h")
	if total := usage.Total; len(usage.Rows) != 2 || total.Jobs != 3 || total.Attempts != 6 || total.Waits != 5 || math.Abs(total.GPUHours-gpuHours) > 1e-9 {
		t.Errorf("usage is %+v, where the attempts had %g GPU-hours", usage, gpuHours)
	}
	s.start("usage").says("GPU-HOURS").says("(all)")
	s.start("usage", "--csv", "--by", "queue").says("queue,jobs,attempts,gpu_hours,").says("\nroot.research,1,4,")
	s.start("usage", "--until", "1h").exits(0).says("Nothing ran")
	s.start("usage", "--since", "0001-01-01", "--until", "9999-12").exits(0).says("(all)").says("more than 90d ago may have been removed")
	s.start("usage", "--since", "1h", "--until", "2h").exits(1).says("the period is empty")

	scenario := s.allot("usage", "--scenario")
	if strings.Contains(scenario, "hunter2") || strings.Contains(scenario, "sleep") {
		t.Errorf("a command or a value is in\n%s", scenario)
	}
	s.write("past.yaml", scenario)
	replay := query[replayed](s, "simulate", "past.yaml")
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

	more := query[struct{ Before, After replayed }](s, "simulate", "past.yaml", "--add-gpus", "8")
	if more.Before.Summary.GPUs != 2 || more.After.Summary.GPUs != 10 || more.After.Attempts[1].Start >= more.Before.Attempts[1].Start {
		t.Errorf("with more GPUs: %+v", more)
	}
	s.write("new.yaml", "queues: [default, {name: research, limit: '[gpu=1]'}]")
	s.start("simulate", "past.yaml", "--with", "new.yaml").exits(0).says("REFUSED ONLY AFTER").says("the limit of queue root.research is 1")
}

func TestAUserSeesUsageButNoGroups(t *testing.T) {
	s := newSandbox(t)
	c := s.farCluster("")
	c.laptop.allot("run", "--", "true")
	other := c.holding(c.newToken("--user", "u1"))
	other.start("usage").exits(0).says(c.self)
	if theirs, own := other.allot("usage", "--scenario"), s.allot("usage", "--scenario"); strings.Contains(theirs, "groups:") || !strings.Contains(own, "groups:") {
		t.Errorf("a user gets\n%s\nand an administrator\n%s", theirs, own)
	}
	c.holding(c.nodeToken).start("usage").exits(1).says("a worker token can only join")
}
