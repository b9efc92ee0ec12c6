package scenario

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/spf13/pflag"

	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/config/yamlkeys/yamltest"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/sched"
	"github.com/allot/allot/internal/sched/place"
)

func loadScenarioWith(args string) (*Scenario, error) {
	set := pflag.NewFlagSet("simulate", pflag.ContinueOnError)
	flags := BindFlags(set)
	if err := set.Parse(strings.Fields(args)); err != nil {
		return nil, err
	}
	return Load(set.Args(), flags)
}

func mustLoadScenario(t *testing.T, files map[string]string, args string) *Scenario {
	t.Helper()
	yamltest.InFolder(t, files)
	scenario, err := loadScenarioWith(args)
	if err != nil {
		t.Fatal(err)
	}
	return scenario
}

func describeTime(d time.Duration) string {
	if d == Never {
		return "never"
	}
	return job.FormatDuration(d)
}

func describeNodes(scenario *Scenario) []string {
	var lines []string
	for _, n := range scenario.Nodes {
		words := []string{fmt.Sprintf("%s %s..%s %s %s", n.Name, describeTime(n.At), describeTime(n.Until), n.Capacity.CPUs, n.Capacity.Memory)}
		for _, d := range n.Capacity.Devices {
			words = append(words, fmt.Sprintf("%s:%s:%s", d.Name, d.Address, d.Model))
		}
		lines = append(lines, strings.Join(words, " "))
	}
	return lines
}

func describeJobs(scenario *Scenario) []string {
	var lines []string
	for _, j := range scenario.Jobs {
		words := []string{fmt.Sprintf("%s by %s at %s after %v:", j.Spec.Name, j.User, describeTime(j.At), j.After)}
		for i, stage := range j.Spec.Stages {
			if stage.Gang {
				words = append(words, "gang")
			}
			for r, role := range stage.AllRoles() {
				words = append(words, fmt.Sprintf("%dx(%s)%v for %s", role.Tasks, role.Resources, stage.GPUModels, describeTime(j.Runs[i][r][0])))
			}
		}
		lines = append(lines, strings.Join(words, " "))
	}
	return lines
}

const scenarioFile = `
placement: round-robin
until: 2h
nodes:
  - {name: a, count: 2, resources: {cpus: 64, memory: 512Gi, gpu: 2}, gpu_model: A100, partition: p, labels: {rack: 1}}
  - {name: b, resources: {gpu: ["3", 1], fpga: [f1]}, gpu_model: T4, at: 10m, until: 1h}
  - {name: b, at: 1h, resources: {gpu: null, fpga: ~}}
jobs:
  - {name: j, at: 5s, runs: 10m, user: u1, tasks: 100, resources: {gpu: 0.25}}
  - {at: 0s}
  - at: 5s
    after_job: [j, 2, last]
    runs: 1m
    stages:
      - {name: a, command: [bin/prepare]}
      - {name: b, runs: 2m, roles: [{name: x, runs: forever}, {name: y, tasks: 2}]}
`

func TestScenarioFile(t *testing.T) {
	scenario := mustLoadScenario(t, map[string]string{"s.yaml": scenarioFile}, "s.yaml")
	expect.Equal(t, "placement", scenario.Sched.Placement, place.RoundRobin)
	expect.Equal(t, "until", scenario.Until, 2*time.Hour)
	expect.Equal(t, "nodes", describeNodes(scenario), []string{
		"a-0 0s..never 64 512Gi gpu:0:A100 gpu:1:A100",
		"a-1 0s..never 64 512Gi gpu:0:A100 gpu:1:A100",
		"b 10m..1h 10000 1Pi gpu:3:T4 gpu:1:T4 fpga:f1:",
		"b 1h..never 10000 1Pi",
	})

	expect.Equal(t, "partition and labels", fmt.Sprint(scenario.Nodes[1].Partition, scenario.Nodes[1].Labels), "pmap[rack:1]")
	expect.Equal(t, "jobs", describeJobs(scenario), []string{
		"j by u1 at 5s after []: 100x(cpus=1 gpu=0.25)[] for 10m",
		"job2 by user at 0s after []: 1x(cpus=1)[] for never",
		"prepare by user at 5s after [0 1 1]: 1x(cpus=1)[] for 1m gang 1x(cpus=1)[] for never 2x(cpus=1)[] for 2m",
	})

}

func TestScenarioFlags(t *testing.T) {
	scenario := mustLoadScenario(t, map[string]string{"s.yaml": scenarioFile},
		"s.yaml --placement pack --hold-after never --until 0s --nodes 2 --declare gpu=1 --declare cpus=4 --declare fpga=f1,f2")
	expect.Equal(t, "placement", scenario.Sched.Placement, place.Pack)
	expect.Equal(t, "hold_after", scenario.Sched.HoldAfter, sched.NoHolds)
	expect.Equal(t, "until", scenario.Until, 0)
	expect.Equal(t, "added nodes", describeNodes(scenario)[4:], []string{
		"node-0 0s..never 4 1Pi gpu:0: fpga:f1: fpga:f2:", "node-1 0s..never 4 1Pi gpu:0: fpga:f1: fpga:f2:",
	})

}

func TestMistakesInScenarios(t *testing.T) {
	for text, want := range map[string]string{
		"":                                            "s.yaml has neither nodes nor jobs",
		"node: []":                                    `s.yaml:1: unknown key "node": did you mean "nodes"?`,
		"nodes: [{name: a}, {name: a}]":               "s.yaml:1: two nodes are named a",
		"nodes: [{at: 1h, until: 1h}]":                "s.yaml:1: node node1 must leave after it comes",
		"nodes: [{resources: {gpu: 0.5}}]":            "s.yaml:1: gpu: write a whole number of devices",
		"nodes: [{resources: {gpu: 0-3}}]":            "s.yaml:1: gpu: write a whole number of devices",
		"nodes: [{resources: {gpu: none}}]":           "s.yaml:1: gpu: write a whole number of devices",
		"nodes: [{resources: {gpu: 0 1}}]":            `s.yaml:1: gpu: "0 1" is not one address`,
		"nodes: [{resources: {gpu: -1}}]":             `s.yaml:1: gpu: "-1" is not a whole number`,
		"nodes: [{resources: {gpu: [a, a]}}]":         `s.yaml:1: gpu has the address "a" twice`,
		"nodes: [{count: 999, resources: {x: 4000}}]": "s.yaml:1: the cluster is past the limit",
		"jobs:\n  - {runs: 10}":                       "s.yaml:2: runs: the time 10 has no unit",
		"jobs:\n  - {}\n  - {after: [x]}":             `s.yaml:3: stage main comes after "x"`,
		"jobs: [{after_job: x}]":                      `s.yaml:1: after_job: "x" is neither the name of a job nor its position`,
		"jobs: [{after_job: 1}]":                      "s.yaml:1: after_job: job 1 must be submitted before",
		"jobs: [{name: a, at: 1s}, {after_job: a}]":   "s.yaml:1: after_job: job a must be submitted before",
		"jobs: [{name: a}, {name: a, after_job: a}]":  "s.yaml:1: after_job: 2 jobs are named a",
		"jobs: [{each_line: '-'}]":                    "s.yaml:1: each_line: stdin is not free",
	} {
		yamltest.InFolder(t, map[string]string{"s.yaml": text})
		_, err := loadScenarioWith("s.yaml")
		yamltest.ExpectMistakes(t, err, want)
	}
}

func TestAScenarioHasAllOfAPoolsWorkers(t *testing.T) {
	const poolFile = "pools: [{name: shared, engine: slurm, max_workers: 10, worker: {gpu: 2}}]"
	scenario, err := parseScenario([]input{{path: "s.yaml", text: []byte(poolFile)}}, new(Flags))
	if err != nil {
		t.Fatal(err)
	}
	if last := scenario.Nodes[len(scenario.Nodes)-1]; last.Name != "shared-9" || last.Pool != "shared" || len(last.Capacity.Devices) != 2 {
		t.Errorf("the last node is %+v", last)
	}
	expect.Equal(t, "warnings", scenario.Warnings, []string{"pool shared is simulated at its max_workers of 10 throughout, with no wait for its engine"})
}
