package history

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/compat/yarn"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/queue"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/sched"
	"github.com/allot/allot/internal/sim"
)

const cluster = `
queues: [a, b, default]
queue_mappings: [{group: insiders, queue: b}]
nodes: [{name: n, resources: {cpus: 64, memory: 1Ti, gpu: 8}, gpu_memory: 40Gi}]
`

// scenario returns the file for the past from a minute on, on the cluster that text describes.
func (p *past) scenario(text string, since float64, private bool) (file string, warnings []string) {
	today, period := load(p, text), Period{at(since), at(nowMinute)}
	var nodes []state.NodeSpec
	for _, node := range today.Nodes {
		nodes = append(nodes, node.NodeSpec)
	}
	s := expect.Value(NewScenario(period, today.Sched, nodes, private))
	p.walk(period, s)
	warnings = expect.Value(s.Close())
	return s.Take(), warnings
}

// replay returns a line for each attempt of a file's simulation.
func replay(t *testing.T, file string) (lines []string) {
	result := expect.Value(sim.Run(load(t, file), sim.Options{Attempts: true}))
	same(t, "refused", nil, result.Refused)
	for _, a := range result.Attempts {
		j := result.Jobs[a.JobID-1]
		lines = append(lines, fmt.Sprintf("%s.%s.%d of %s in %s %s..%s %s", a.Job, a.Stage, a.Task, j.User, j.Queue, a.Start, a.End, a.Outcome))
	}
	return lines
}

func TestAScenarioReplaysThePast(t *testing.T) {
	p := newPast(t)
	p.job("{name: gone}", "root.a", 0, 5)
	p.ran(0, 0, 0, 5)
	p.job("{name: old, stages: [{name: a}, {name: b, after: [a], resources: {gpu: 8}}]}", "root.a", 0, 20)
	p.ran(0, 0, 0, 5)
	p.ran(1, 0, 5, 20)
	sweep := p.job(`{name: "3", user: "007", queue: b, time: 2m, tasks: 4, resources: {gpu_memory: 10Gi}}`, "root.b", 12, 40)
	sweep.Spec.AfterJobs = []job.ID{1}
	p.ran(0, 0, 20, 21)
	p.ran(0, 1, 20, 22).Outcome = job.OutcomeFailed
	p.ran(0, 3, 20, 21).Outcome = job.OutcomeEvicted
	p.ran(0, 1, 22, 24).Number = 2
	p.ran(0, 3, 22, 24).Number = 2
	p.job("{name: gang, roles: [{name: m}, {name: w, tasks: 2, resources: {gpu: 4}}]}", "root.default", 13, running).Spec.AfterJobs = []job.ID{3}
	p.ran(0, 0, 24, 25)
	p.ran(0, 1, 24, 34)
	p.ran(0, 2, 590, running)
	p.job("{name: waits}", "root.a", 14, running)
	p.Stages[len(p.Stages)-1] = state.StageRecord{Job: 5, Counts: job.Counts{Waiting: 1}}
	p.save()

	file, warnings := p.scenario(cluster, 10, true)
	same(t, "replay", []string{
		"old.b.0 of user in root.a 0s..10m succeeded",
		"3.main.0 of 007 in root.b 10m..11m succeeded",
		"3.main.1 of 007 in root.b 10m..14m succeeded",
		"3.main.2 of 007 in root.b 10m..12m succeeded",
		"gang.main.0 of user in root.default 14m..15m succeeded",
		"gang.main.1 of user in root.default 14m..24m succeeded",
		"gang.main.2 of user in root.default 14m..24m succeeded",
	}, replay(t, file))
	same(t, "warnings", []string{
		"left out, for want of a run time: 1 task still waiting", "given the time that they have run so far: 1 task still running",
	}, warnings)
}

func TestAScenarioKeepsRequestsAndNoSecrets(t *testing.T) {
	const keys = `name: "null: \e[2J #", priority: -4, partition: "1e3", require: {"<<": "~", zone: "no"}, gpu_model: [A100, "4090"],
		preemptible: false, wait_for_nodes: true, grace: 1s, time: 1h, array: "0-1%1", resources: {cpus: 0, memory: 3Gi, gpu: 1/3, fpga: 2}`
	p := newPast(t)
	j := p.job("{"+keys+", command: [secret], env: {secret: secret}, cwd: secret, output: secret}", "root.b", 0, 2)
	j.Spec.Environ, j.Spec.Dir, j.Owner.Groups = []string{"A=secret"}, "/secret", []string{"insiders"}
	p.ran(0, 0, 0, 1)
	p.ran(0, 1, 1, 2)
	p.save()
	for private, wantQueue := range map[bool]string{true: "", false: "root.b"} {
		file, _ := p.scenario(cluster, 0, private)
		if strings.ContainsAny(file, "\x1b") || strings.Contains(file, "secret") || strings.Contains(file, "insiders") != private {
			t.Errorf("private is %t, and the file is\n%s", private, file)
		}
		want := load(t, "jobs: [{"+keys+"}]").Jobs[0].Spec
		want.Queue = wantQueue
		same(t, "the job", want, load(t, file).Jobs[0].Spec)
	}
}

func TestALargeStageKeepsItsTotalTime(t *testing.T) {
	r := runs{tasks: 25_000}
	for ordinal := range r.tasks {
		r.add(ordinal, job.OutcomeSucceeded, time.Duration(ordinal)*time.Second)
	}
	tasks, times := r.times(false)
	same(t, "tasks and times", []int{25_000, maxRuns}, []int{tasks, len(times)})
	spread := load(t, "jobs: [{runs: ["+strings.Join(formatAll(times, job.FormatDuration), ",")+"]}]").Jobs[0].Runs[0][0]
	var total time.Duration
	for ordinal := range tasks {
		total += spread.Of(ordinal, tasks)
	}
	same(t, "total", 25_000*24_999/2*time.Second, total)
}

func TestAScenarioHasTodaysCluster(t *testing.T) {
	const text = `
placement: round-robin
hold_after: never
half_life: 3d
max_running_jobs_per_user: {"*": 3, ada: none}
queue_mappings_override: true
queue_mappings: [{job: a b, refuse: true}, {group: g, default: z}, {user: "*", queue: "%user", create: false, otherwise: next}]
queues:
  - name: root
    max_jobs: 9
    max_running_jobs: 5
    queues:
      - name: "007"
        capacity: "[memory=50%, gpu=6w]"
        limit: "[gpu=3]"
        order: fifo
        preempt_by_priority: true
        disable_preemption: true
        default_priority: -2
        default_partition: p
        max_jobs_per_user: 2
        min_user_percent: 25
        user_limit_factor: 1.5
        max_grace: 5s
        lifetime: 2d
        priority: 2
        max_priority: 4
        default_time: 1h
        max_time: 3h
        rebalance_after: 2h
        idle_timeout: 20m
        user_limit: [gpu=2, memory=1Gi]
        max_task: [gpu=0]
        user_weights: {"007": 0.5}
        partitions: {p: {capacity: 20%, limit: 50%}}
        queues: [{name: x, order: fair, max_jobs: none, lifetime: none, priority: 2, user_weights: none, user_limit: none, max_priority: none, default_partition: "", allowed_partitions: []}, y]
      - {name: z, capacity: 1w, max_running_jobs: 5}
      - {name: made, capacity: 1w, max_queues: 3, template: {order: fifo}, parent_template: {capacity: 2w, template: {limit: 50%}}}
nodes:
  - {name: mixed, resources: {cpus: 0.5, memory: 0, gpu: 2, fpga: 1}, gpu_model: [A100, ""], gpu_memory: [40Gi, 0], users: [ada]}
  - {name: "1", resources: {cpus: 2, memory: 1Gi}, partition: p, labels: {rack: "01"}}
`
	file, _ := newPast(t).scenario(text, 0, true)
	want, got := load(t, text), load(t, file)
	for i := range want.Nodes {
		same(t, "node", want.Nodes[i].Capacity.Vector(), got.Nodes[i].Capacity.Vector())
		want.Nodes[i].Capacity.Devices, got.Nodes[i].Capacity.Devices = gpusOf(want.Nodes[i].Capacity), gpusOf(got.Nodes[i].Capacity)
	}
	same(t, "nodes", want.Nodes, got.Nodes)
	sameTree(t, "queues", want.Sched.Queues, got.Sched.Queues)
	want.Sched.Queues, got.Sched.Queues = nil, nil
	same(t, "settings", want.Sched, got.Sched)
}

func gpusOf(c resource.Capacity) (gpus []resource.Device) {
	for _, d := range c.Devices {
		if d.Name == resource.GPU {
			gpus = append(gpus, d)
		}
	}
	return gpus
}

func sameTree(t *testing.T, what string, want, got *queue.Tree) {
	t.Helper()
	facts := func(tree *queue.Tree) (all []string) {
		total := resource.Vector{resource.CPUs: resource.Whole(101), resource.Memory: 256_001, resource.GPU: resource.Whole(37)}
		for _, partition := range append(want.Partitions(), "", "other") {
			tree := tree.With([]string{"root.made.leaf", "root.made.parent.leaf"})
			for i, share := range tree.Divide(partition, total) {
				q := tree.Queues[i]
				all = append(all, fmt.Sprint(q.Path, q.MaxCreated, partition, string(expect.Value(json.Marshal(q.Policy))), share, tree.MayUse(q, partition)))
			}
		}
		options := tree.Options()
		for _, m := range options.Mappings {
			m.Where = ""
			all = append(all, fmt.Sprintf("%+v", m))
		}
		return append(all, fmt.Sprint(tree.HasGuarantees(), options.MappingsOverride, options.MaxRunningJobs))
	}
	same(t, what, facts(want), facts(got))
}

func TestQueuesFromXMLDivideAlike(t *testing.T) {
	var file struct {
		Cases []struct {
			Name       string
			Properties map[string]string
		}
	}
	expect.OK(t, json.Unmarshal(expect.Value(os.ReadFile("../../compat/yarn/testdata/effective.json")), &file))
	compared := 0
	for _, c := range file.Cases {
		var xml strings.Builder
		for name, value := range c.Properties {
			fmt.Fprintf(&xml, "<property><name>%s</name><value>%s</value></property>", name, value)
		}
		parsed, err := yarn.Parse("queues.xml", []byte("<configuration>"+xml.String()+"</configuration>"))
		if err != nil {
			continue
		}
		settings := sched.DefaultConfig()
		settings.Queues = parsed.Tree
		s := expect.Value(NewScenario(Period{}, settings, []state.NodeSpec{{Name: "n"}}, true))
		sameTree(t, c.Name, parsed.Tree, load(t, s.Take()).Sched.Queues)
		compared++
	}
	if compared < 50 {
		t.Errorf("compared only %d trees", compared)
	}
}
