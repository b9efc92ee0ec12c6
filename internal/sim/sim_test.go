package sim

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/sim/play"
	"github.com/allot/allot/internal/sim/scenario"
)

func load(tb testing.TB, text string, traces ...string) *scenario.Scenario {
	tb.Helper()
	input, err := scenario.Load(append([]string{"-"}, traces...), &scenario.Flags{Stdin: strings.NewReader(text)})
	if err != nil {
		tb.Fatal(err)
	}
	return input
}

func run(tb testing.TB, input *scenario.Scenario, options Options) *Result {
	tb.Helper()
	result, err := Run(input, options)
	if err != nil {
		tb.Fatal(err)
	}
	return result
}

func simulate(t *testing.T, text string) *Result {
	t.Helper()
	return run(t, load(t, text), Options{Attempts: true})
}

// story returns a line for each attempt.
func story(result *Result) []string {
	var lines []string
	for _, a := range result.Attempts {
		end := ""
		if a.End != nil {
			end = a.End.String()
		}
		lines = append(lines, fmt.Sprintf("%s.%s.%d on %s %s..%s %s", a.Job, a.Stage, a.Task, a.Node, a.Start, end, a.Outcome))
	}
	return lines
}

func TestScenarios(t *testing.T) {
	for _, c := range []struct {
		name, scenario string
		end            time.Duration
		want           []string
	}{
		{"jobs of one instant are all submitted before any is placed", `
nodes: [{name: n, resources: {cpus: 1}}]
jobs: [{name: low, runs: 1s}, {name: high, priority: 1, runs: 1s}]`,
			2 * time.Second, []string{"high.main.0 on n 0s..1s succeeded", "low.main.0 on n 1s..2s succeeded"}},
		{"jobs need not be listed in order of time", `
nodes: [{name: n}]
jobs: [{name: b, at: 2s, runs: 1s}, {name: a, at: 1s, runs: 1s}]`,
			3 * time.Second, []string{"a.main.0 on n 1s..2s succeeded", "b.main.0 on n 2s..3s succeeded"}},
		{"endings and nodes come before submissions", `
nodes: [{name: n, resources: {cpus: 1}}, {name: g, at: 5s, resources: {gpu: 1, cpus: 1}}]
jobs: [{name: a, runs: 5s}, {name: b, at: 5s, resources: {gpu: 1}}, {name: c, at: 5s, immediate: true}]`,
			5 * time.Second, []string{"a.main.0 on n 0s..5s succeeded", "b.main.0 on g 5s.. running", "c.main.0 on n 5s.. running"}},
		{"an instant has as many rounds as it needs", `
nodes: [{name: n, resources: {cpus: 1}}]
jobs: [{name: a, tasks: 2, runs: 0s}]`,
			0, []string{"a.main.0 on n 0s..0s succeeded", "a.main.1 on n 0s..0s succeeded"}},
		{"until 0s is the first round only", `
until: 0s
nodes: [{name: n, resources: {cpus: 1}}]
jobs: [{name: a, tasks: 2, runs: 0s}]`,
			0, []string{"a.main.0 on n 0s.. running"}},
		{"what happens at until counts", `
until: 10s
nodes: [{name: n, resources: {cpus: 1}}]
jobs: [{name: a, array: "5-9:2", runs: 10s}, {name: late, at: 11s}]`,
			10 * time.Second, []string{"a.main.5 on n 0s..10s succeeded", "a.main.7 on n 10s.. running"}},
		{"until may be past the last event", `
until: 1h
nodes: [{name: n}]
jobs: [{name: a, runs: 1s}]`,
			time.Hour, []string{"a.main.0 on n 0s..1s succeeded"}},
		{"an endless task does not hang it", `
hold_after: never
nodes: [{name: n, resources: {gpu: 1}}]
jobs: [{name: a, at: 1s, tasks: 2, resources: {gpu: 1}}]`,
			time.Second, []string{"a.main.0 on n 1s.. running"}},
		{"time stops after 100 years", `
nodes: [{name: n, resources: {cpus: 1}}]
jobs: [{name: a, tasks: 9, runs: 30000d}]`,
			play.Horizon, []string{"a.main.0 on n 0s..30000d succeeded", "a.main.1 on n 30000d.. running"}},
		{"time limits", `
nodes: [{name: n}]
jobs: [{name: over, time: 5s}, {name: just, time: 6s, runs: 6s}]`,
			6 * time.Second, []string{"over.main.0 on n 0s..5s failed", "just.main.0 on n 0s..6s succeeded"}},
		{"a node that leaves loses its attempts at once, and may come back", `
nodes: [{name: n, until: 5s}, {name: n, at: 7s}]
jobs: [{name: a, runs: 10s}]`,
			17 * time.Second, []string{"a.main.0 on n 0s..5s lost", "a.main.0 on n 7s..17s succeeded"}},
		{"stages and jobs wait for others", `
nodes: [{name: n}]
jobs:
  - {name: a, runs: 1s, stages: [{name: x}, {name: y, after: x, runs: 2s}]}
  - {name: b, after_job: a, runs: 1s}
  - {name: c, after_job: 1, at: 9s, runs: 1s}`,
			10 * time.Second, []string{
				"a.x.0 on n 0s..1s succeeded", "a.y.0 on n 1s..3s succeeded", "b.main.0 on n 3s..4s succeeded", "c.main.0 on n 9s..10s succeeded",
			}},
		{"a leader's end stops its gang", `
nodes: [{name: n}]
jobs: [{name: g, roles: [{name: worker}, {name: head, leader: true, runs: 3s}]}]`,
			3 * time.Second, []string{"g.main.0 on n 0s..3s cancelled", "g.main.1 on n 0s..3s succeeded"}},
		{"an evicted task exits at once and starts again from the beginning", `
queues: [{name: a, capacity: "[gpu=1]"}, {name: b, capacity: "[gpu=0]"}]
nodes: [{name: n, resources: {gpu: 1}}]
jobs:
  - {name: borrower, queue: b, runs: 1m, resources: {gpu: 1}}
  - {name: owner, queue: a, at: 10s, runs: 5s, resources: {gpu: 1}}`,
			75 * time.Second, []string{
				"borrower.main.0 on n 0s..10s evicted", "owner.main.0 on n 10s..15s succeeded", "borrower.main.0 on n 15s..1m15s succeeded",
			}},
		{"users have the scenario's groups", `
groups: {research: [u1]}
queues: [{name: r, capacity: 100%, submitters: ["@research"]}]
nodes: [{name: n}]
jobs: [{name: in, user: u1, queue: r}, {name: out, user: u2, queue: r}]`,
			0, []string{"in.main.0 on n 0s.. running"}},
	} {
		t.Run(c.name, func(t *testing.T) {
			result := simulate(t, c.scenario)
			expect.Equal(t, "attempts", story(result), c.want)
			expect.Equal(t, "end", time.Duration(result.Summary.End), c.end)
		})
	}
}

func TestRefusalsAndWaits(t *testing.T) {
	result := simulate(t, `
until: 1s
nodes: [{resources: {gpu: 8}}]
jobs:
  - {name: huge, resources: {gpu: 9}}
  - {name: next, after_job: huge}
  - {name: many, tasks: 53, resources: {gpu: 0.15}}
  - {name: late, at: 2s}`)
	var states []job.State
	for _, j := range result.Jobs {
		states = append(states, j.State)
	}
	expect.Equal(t, "states", states, []job.State{Refused, Refused, job.Running, NotSubmitted})
	expect.Equal(t, "refusal", result.Refused[1], Refusal{"next", "it waits for job huge, which was refused"})
	expect.Equal(t, "attempts", len(result.Attempts), 48)
	if len(result.Waiting) != 1 || result.Waiting[0].Tasks != 5 || result.Waiting[0].Reason != state.Reason("fragmented") {
		t.Errorf("waiting: %+v", result.Waiting)
	}
}

func TestSummary(t *testing.T) {
	scenario := load(t, `
hold_after: never
nodes: [{name: n, resources: {gpu: 2}}, {name: c, at: 20s, resources: {cpus: 4}}]
jobs:
  - {name: halves, tasks: 6, runs: 10s, resources: {gpu: 0.5}}
  - {name: gang, gang: true, tasks: 2, runs: 10s, resources: {gpu: 1}}
  - {name: then, after_job: gang, runs: 10s, resources: {gpu: 1}}`)
	result := run(t, scenario, Options{})
	expect.Equal(t, "attempts kept", len(result.Attempts), 0)
	expect.Equal(t, "utilisation", result.Summary.Utilisation, map[resource.Name]Utilisation{"gpu": {Mean: 0.75, Peak: 1}, "cpus": {}})
	var text strings.Builder
	if err := result.WriteText(&text); err != nil {
		t.Fatal(err)
	}
	expect.Equal(t, "text", text.String(), `Simulated 40s on 2 nodes.
3 jobs: 3 succeeded.
9 attempts: 9 succeeded.

UTILISATION  MEAN   PEAK    AT THE END
cpus         0.0%   0.0%    0.0%
gpu          75.0%  100.0%  0.0%

WAIT TO START    COUNT  MEAN  MEDIAN  P95  MAX
all              8      5s    0s      20s  20s
up to 1 device   7      2.9s  0s      10s  10s
under 8 devices  1      20s   20s     20s  20s
`)

}

func TestEmptyListsAreNotNull(t *testing.T) {
	text, err := json.Marshal(simulate(t, "nodes: [{}]"))
	if err != nil || strings.Contains(string(text), "null") {
		t.Errorf("got %s, %v", text, err)
	}
}

func TestSharesFillFourGPUs(t *testing.T) {
	for _, policy := range []string{"pack", "round-robin"} {
		for _, nodes := range []int{1, 4} {
			for n := 1; n <= 20; n++ {
				result := simulate(t, fmt.Sprintf(`{placement: %s, until: 0s, nodes: [{count: %d, resources: {gpu: %d}}],
					jobs: [{tasks: 100, resources: {gpu: 1/%d}}]}`, policy, nodes, 4/nodes, n))
				expect.Equal(t, fmt.Sprintf("tasks of 1/%d on %d nodes under %s", n, nodes, policy), len(result.Attempts), 4*n)
			}
		}
	}
}

func TestLargeRequestsStartUnderAStreamOfSmallOnes(t *testing.T) {
	const arrival = 20 * time.Second
	// The stream's tasks end at different times, so that no node comes free by itself.
	var stream strings.Builder
	for i := range 2000 {
		fmt.Fprintf(&stream, "  - {at: %dms, runs: 5s, resources: {gpu: 1}}\n", i*100)
	}
	for _, policy := range []string{"pack", "round-robin"} {
		for _, large := range []string{"tasks: 1", "tasks: 4, gang: true"} {
			start := func(holdAfter string) *Seconds {
				return simulate(t, fmt.Sprintf(`
placement: %s
hold_after: %s
until: 3m
nodes: [{count: 4, resources: {gpu: 8}}]
jobs:
  - {at: %s, runs: 1m, resources: {gpu: 8}, %s}
%s`, policy, holdAfter, arrival, large, &stream)).Jobs[0].Start
			}
			if at := start("never"); at != nil {
				t.Errorf("%s, %s: started at %s without holds, so the stream proves nothing", policy, large, at)
			}
			if at := start("30s"); at == nil || time.Duration(*at) > arrival+40*time.Second {
				t.Errorf("%s, %s: started at %v, want within hold_after and 10s of %s", policy, large, at, arrival)
			}
		}
	}
}

func TestRequeuedTaskGoesOnFromWhereItWas(t *testing.T) {
	result := simulate(t, `
nodes: [{name: n, resources: {cpus: 1}}]
jobs: [{name: long, runs: 150m, time: 1h, on_timeout: requeue}]`)
	attempts := result.Summary.Attempts
	if attempts[job.OutcomeRequeued] != 2 || attempts[job.OutcomeSucceeded] != 1 || time.Duration(result.Summary.End) != 150*time.Minute {
		t.Errorf("got %q", story(result))
	}
}
