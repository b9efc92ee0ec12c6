package sim

import (
	"fmt"
	"strings"
	"testing"

	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/sim/scenario"
)

func playText(t *testing.T, text string) *Result {
	t.Helper()
	input, err := scenario.Load([]string{"-"}, &scenario.Flags{Stdin: strings.NewReader(text)})
	expect.OK(t, err)
	return expect.Value(Run(input, Options{Attempts: true}))
}

func TestHistoryEvensOutHours(t *testing.T) {
	const text = `
until: 28d
nodes: [{resources: {gpu: 8}}]
jobs:
  - {user: long, tasks: 1000, runs: 10h, resources: {gpu: 8}}
  - {user: short, tasks: 1000, runs: 1h, resources: {gpu: 8}}
`
	expect.Equal(t, "without history", playText(t, text+"half_life: off").Summary.GPUHours.ByUser, map[string]float64{"long": 4888, "short": 488})
	hours := playText(t, text).Summary.GPUHours
	if long, short := hours.ByUser["long"], hours.ByUser["short"]; max(long, short) > 1.15*min(long, short) {
		t.Errorf("with history, the hours are %v", hours.ByUser)
	}
	expect.Equal(t, "by queue", hours.ByQueue, map[string]float64{"root.default": 28 * 24 * 8})
}

func TestANewcomerGetsMostOfTheNextDay(t *testing.T) {
	for _, task := range []string{"runs: 1h, resources: {gpu: 8}", "runs: 1h, resources: {gpu: 1}", "runs: 4h, resources: {gpu: 2}"} {
		hours := playText(t, fmt.Sprintf(`
until: 4d
nodes: [{resources: {gpu: 8}}]
jobs: [{user: old, tasks: 5000, %s}, {user: new, at: 3d, tasks: 5000, %[1]s}]`, task)).Summary.GPUHours.ByUser
		if hours["new"] < 24*8*2/3 {
			t.Errorf("with %s, the hours are %v", task, hours)
		}
	}
}

func TestBookingsRebalancingAndIdleTasks(t *testing.T) {
	for _, c := range []struct {
		name, text string
		want       []string
	}{
		{"a booking", `
groups: {vision: [v]}
bookings: [{from: 2h, for: 1h, gpu: 2, users: "@vision"}, {at: 1h, for: 5h, gpu: 1, users: w}]
jobs: [{name: other, runs: 4h, grace: 1m, resources: {gpu: 2}}, {name: member, user: v, at: 150m, runs: 10m, resources: {gpu: 2}}]`,
			[]string{"other 0s evicted", "member 2h30m succeeded", "other 3h succeeded", "(booking 2 of the file)"}},
		{"a booking for a member of a queue's group", `
groups: {vision: [v]}
queues: [{name: vision, capacity: 1w, submitters: "@vision"}, {name: default, capacity: 0}]
bookings: [{from: 2h, until: 3h, gpu: 2, users: v}]
jobs: [{name: other, at: 150m, runs: 1h, resources: {gpu: 2}}]`,
			[]string{"other 3h succeeded"}},
		{"an idle task", `
queues: [{name: q, idle_timeout: 1h}]
jobs: [{name: notebook, idle_after: 10m, resources: {gpu: 2}}, {name: next, at: 5h, runs: 1h, resources: {gpu: 1}}]`,
			[]string{"notebook 0s cancelled", "next 5h succeeded"}},
		{"rebalancing", `
queues: [{name: q, rebalance_after: 2h}]
jobs: [{name: hog, tasks: 2, runs: 9h, resources: {gpu: 1}}, {name: late, user: b, at: 1h, runs: 1h, resources: {gpu: 1}}]`,
			[]string{"hog 0s succeeded", "hog 0s evicted", "late 2h succeeded", "hog 3h succeeded"}},
	} {
		result := playText(t, "nodes: [{resources: {gpu: 2}}]"+c.text)
		var got []string
		for _, a := range result.Attempts {
			got = append(got, fmt.Sprint(a.Job, " ", a.Start, " ", a.Outcome))
		}
		for _, refusal := range result.Refused {
			got = append(got, refusal.Job)
		}
		expect.Equal(t, c.name, got, c.want)
	}
}
