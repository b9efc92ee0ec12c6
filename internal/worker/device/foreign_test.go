package device

import (
	"testing"

	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/resource"
)

func TestStrangers(t *testing.T) {
	const colleague, task, outside = 1, 2, 3
	type sample struct {
		halves    int // attempts, numbered from 1
		processes []Process
		unlisted  resource.MiB
		want      resource.MiB
	}
	own := func(size resource.MiB) Process { return Process{PID: task, Memory: size, Attempt: 1} }
	for name, samples := range map[string][]sample{
		"a colleague":                      {{0, []Process{{PID: colleague, Memory: 9000}}, 0, 9000}},
		"beside a task that has not begun": {{1, []Process{{PID: colleague, Memory: 3000}}, 0, 3000}},
		"our own, even beyond its share":   {{1, []Process{own(9000)}, 0, 0}},
		"a gang's other member":            {{1, []Process{{PID: task, Memory: 900, Attempt: 7, Host: 1}}, 0, 0}},
		"a member, past its peer's share":  {{1, []Process{{PID: task, Memory: 3000, Attempt: 7, Host: 1}, own(4000)}, 0, 2000}},
		"a task that was given another":    {{1, []Process{{PID: task, Memory: 3000, Attempt: 7}}, 0, 3000}},
		"a desktop":                        {{0, []Process{{PID: colleague, Memory: 400}}, 1500, 0}},
		"the MPS server":                   {{0, []Process{{PID: colleague, Name: "/usr/bin/" + mpsServer, Memory: 600}}, 0, 0}},
		"of unknown size":                  {{0, []Process{{PID: colleague, Memory: Unknown}}, 6000, 6000}},
		"ours under a host's pid":          {{1, []Process{{PID: outside, Memory: 4800}}, 0, 0}},
		"more than ours could be":          {{1, []Process{{PID: outside, Memory: 8000}}, 0, 3000}},
		"not ours, which is known":         {{1, []Process{own(1000), {PID: outside, Memory: 3000}}, 0, 3000}},
		"ours, and not listed":             {{2, nil, 9900, 0}},
		"ours, listed with no size":        {{1, []Process{own(Unknown)}, 4900, 0}},
		"a host's pid that came first": {
			{0, []Process{{PID: outside, Memory: 4000}}, 0, 4000},
			{1, []Process{{PID: outside, Memory: 4500}, {PID: outside + 1, Memory: 5000}}, 0, 4500},
			{1, []Process{{PID: outside + 1, Memory: 5000}}, 0, 0},
		},
		"unlisted, and there first": {{0, nil, 4000, 4000}, {1, nil, 4000, 4000}, {1, nil, 9000, 4000}, {1, nil, 100, 0}, {1, nil, 5000, 0}},
	} {
		var tracker foreignTracker
		device := resource.Device{Memory: 10_000}
		allowed, _ := parseAllowance("")
		for i, l := range samples {
			card, shares := Card{Device: device, Used: l.unlisted, Processes: l.processes}, map[job.AttemptID]resource.Amount{}
			for _, p := range l.processes {
				card.Used += max(p.Memory, 0)
			}
			for id := range l.halves {
				shares[job.AttemptID(id+1)] = resource.One / 2
			}
			if got := tracker.assess(card, shares, map[int]bool{colleague: true, task: true}, allowed.of(device)); got.total != l.want {
				t.Errorf("%s, sample %d: %+v, want %d", name, i+1, got, l.want)
			}
		}
	}
}

// A GPU that always has work is never seen idle.
func TestPidThatOutlastsTheAttemptsIsForeign(t *testing.T) {
	for pid, want := range map[int]resource.MiB{4242: 9000, 1: 0} {
		var tracker foreignTracker
		card := Card{Device: resource.Device{Memory: 10_000}, Used: 9000, Processes: []Process{{PID: pid, Memory: 9000}}}
		sample := func(id job.AttemptID) resource.MiB {
			return tracker.assess(card, map[job.AttemptID]resource.Amount{id: resource.One}, nil, allowance{}).total
		}
		wantEqual(t, []resource.MiB{0, 0, want, want}, []resource.MiB{sample(1), sample(1), sample(2), sample(3)})
	}
}

func TestAllowance(t *testing.T) {
	card := Card{Device: resource.Device{Memory: 8000}, Used: 3000}
	for text, want := range map[string]resource.Amount{"": resource.One * 3 / 8, "0": resource.One * 3 / 8, "3Gi": 0} {
		allowed, err := parseAllowance(text)
		expect.OK(t, err)
		if got := new(foreignTracker).assess(card, nil, nil, allowed.of(card.Device)).share(card.Device); got != want {
			t.Errorf("with %q the foreign use is %s, want %s", text, got, want)
		}
	}
}
