package sim

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/sim/scenario"
)

const crowded = `
queues: [a, b]
nodes:
  - {name: odd, resources: {gpu: 2}}
  - {name: big, partition: p, resources: {gpu: 16}}
  - {name: n, count: 2, resources: {cpus: 8, memory: 8Gi, gpu: 4}, gpu_model: A100}
  - {name: lent-0, partition: lent, resources: {cpus: 1}}
jobs:
  - {name: first, user: ada, queue: a, tasks: 10, runs: 1h, resources: {gpu: 1}}
  - {name: second, user: bo, queue: b, at: 1m, tasks: 6, runs: [10m, 20m], resources: {gpu: 1}}
`

func changeFile(t *testing.T, name, text string) scenario.Change {
	t.Chdir(t.TempDir())
	if err := os.WriteFile(filepath.Clean(name), []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return scenario.Change{File: name}
}

// compare returns the text of a comparison, with one space between columns.
func compare(t *testing.T, change scenario.Change) (text string, changed *scenario.Scenario) {
	t.Helper()
	scenario := load(t, crowded)
	changed, changes, err := scenario.With(change)
	if err != nil {
		return err.Error(), nil
	}
	comparison, err := Compare(scenario, changed, changes, Options{})
	if err != nil {
		t.Fatal(err)
	}
	expect.Equal(t, "before", comparison.Before, run(t, load(t, crowded), Options{}))
	var out strings.Builder
	if err := comparison.WriteText(&out); err != nil {
		t.Fatal(err)
	}
	for line := range strings.Lines(out.String()) {
		text += strings.Join(strings.Fields(line), " ") + "\n"
	}
	return text, changed
}

func says(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("no %q in\n%s", part, text)
		}
	}
}

func TestMoreGPUs(t *testing.T) {
	text, changed := compare(t, scenario.Change{GPUs: 6})
	says(t, text, "The change: 6 more GPUs, on 2 nodes like n-1.\n", "GPUs 26 32\n", "time to the end 1h20m 1h\n",
		"user bo 6 59m -> 0s 59m -> 0s 59m -> 0s 59m -> 0s\n", "queue root.a 10 0s 0s 0s 0s\n")
	last := changed.Nodes[len(changed.Nodes)-1]
	expect.Equal(t, "the last node", fmt.Sprint(last.Name, " ", last.Capacity.Vector(), " ", last.Capacity.Devices[0].Model), "added-1 cpus=4 memory=4Gi gpu=2 A100")

	text, _ = compare(t, scenario.Change{GPUs: 1 << 40})
	says(t, text, "past the limit")
}

func TestAnotherFile(t *testing.T) {
	const xml = `<configuration><property><name>yarn.scheduler.capacity.root.queues</name><value>a</value></property>
		<property><name>yarn.scheduler.capacity.root.a.capacity</name><value>100</value></property></configuration>`
	for _, c := range []struct {
		name, text string
		want       []string
	}{
		{"q.yaml", "\ufeffqueues: [{name: a, capacity: 1w}, {name: b, capacity: 1w}]\r\n", []string{"queues from q.yaml", "attempts evicted 0 5\n"}},
		{"list.yaml", "- a\n", []string{"jobs refused 0 1\n", "queue root.b 6 -> 0 59m -> none", "not the same tasks", "REFUSED ONLY AFTER WHY\nsecond unknown queue"}},
		{"q.xml", xml, []string{"queues from q.xml", "jobs refused 0 1\n"}},
		{"server.yaml", "listen: :7420\nhold_after: never\n", []string{"hold_after from server.yaml", "jobs succeeded 2 2\n"}},
		{"nodes.yaml", "nodes: [{resources: {gpu: 16}}]", []string{"nodes 5 1\n", "59m -> 0s"}},
		{"pool.yaml", "pools: [{name: lent, engine: slurm, max_workers: 3, worker: {cpus: 1}}]", []string{"nodes 5 7\n"}},
		{"idle.yaml", "retention: 1d", []string{"idle.yaml says nothing that a simulation uses"}},
		{"empty.yaml", "", []string{"there are no queues"}},
		{"typo.yaml", "queus: [a]", []string{`typo.yaml:1: unknown key "queus"`}},
	} {
		text, _ := compare(t, changeFile(t, c.name, c.text))
		says(t, text, c.want...)
	}
}
