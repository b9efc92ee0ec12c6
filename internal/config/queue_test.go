package config

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/allot/allot/internal/config/yamlkeys"
	"github.com/allot/allot/internal/model/queue"
	"github.com/allot/allot/internal/model/resource"
)

func queueTreeOf(t *testing.T, text string) *queue.Tree {
	t.Helper()
	server, err := parseServer("s.yaml", []byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return server.Sched.Queues
}

func TestQueueVectorForms(t *testing.T) {
	for _, form := range []string{
		`"[gpu=4, cpus=50%]"`, `[gpu=4, cpus=50%]`, `{gpu: 4, cpus: 50%}`, `[gpu: 4, cpus: 50%]`, `[yarn.io/gpu = 4, VCORES=50 %]`,
	} {
		tree := queueTreeOf(t, "queues: [{name: a, capacity: "+form+"}]")
		if got := tree.Allotment(tree.Lookup("root.a"), "").Capacity.String(); got != "[cpus=50%, gpu=4]" {
			t.Errorf("%s is read as %s", form, got)
		}
	}
}

const everyQueueKey = `
queues:
  - name: root
    max_running_jobs: 100
    admins: ["@ops"]
    queues:
      - queues:
          - name: vision
          - {name: speech, order: fair, lifetime: none, max_jobs: none, state: Stopped, max_grace: 0s}
        name: research
        capacity: 1w
        partitions: {big: {capacity: "[gpu=2]", limit: 50%}}
        allowed_partitions: [big]
        default_partition: big
        submitters: ["@lab", u1]
        order: FIFO
        preempt_by_priority: true
        disable_preemption: true
        default_priority: -2
        max_grace: 10s
        lifetime: 2d
        max_jobs: 50
        max_jobs_per_user: 5
        max_running_jobs: 20
        user_limit_factor: 1.5
        min_user_percent: 25
      - default
queue_mappings:
  - {group: lab, queue: vision}
queue_mappings_override: true
max_running_jobs_per_user: {"*": 3, u1: none}
`

func TestQueueKeys(t *testing.T) {
	tree := queueTreeOf(t, everyQueueKey)
	want := queue.Policy{
		Order: queue.FIFO, PreemptByPriority: true, DisablePreemption: true, DefaultPriority: -2, DefaultPartition: "big",
		MaxJobs: 50, MaxJobsPerUser: 5, UserLimitFactor: resource.One * 3 / 2, MinUserPercent: 25,
		MaxGrace: 10 * time.Second, Lifetime: 48 * time.Hour,
	}
	vision, speech := tree.Lookup("root.research.vision"), tree.Lookup("root.research.speech")
	if diff := cmp.Diff(want, vision.Policy); diff != "" {
		t.Errorf("inherited:\n%s", diff)
	}
	want.Order, want.Lifetime, want.MaxJobs, want.MaxGrace = queue.Fair, 0, 0, time.Millisecond
	if diff := cmp.Diff(want, speech.Policy); diff != "" {
		t.Errorf("replaced:\n%s", diff)
	}
	mapped, _ := tree.Route("speech", queue.User{Name: "u2", Groups: []string{"lab"}})
	_, outsider := tree.Route("vision", queue.User{Name: "u3"})
	big := tree.Divide("big", resource.Vector{resource.GPU: 8 * resource.One})[vision.Index]
	for key, honoured := range map[string]bool{
		"state":                     speech.Stopped && !vision.Stopped,
		"max_running_jobs":          tree.Queues[0].MaxRunningJobs == 100 && vision.Parent.MaxRunningJobs == 20,
		"admins":                    tree.MayAdminister(vision, queue.User{Groups: []string{"ops"}}),
		"submitters":                outsider != nil,
		"allowed_partitions":        tree.MayUse(vision, "big") && !tree.MayUse(vision, "small"),
		"partitions":                big.Guarantee.String() == "gpu=1" && big.Limit.String() == "gpu=4",
		"queue_mappings":            mapped == vision,
		"max_running_jobs_per_user": tree.MaxRunningJobsOf("u1") == 0 && tree.MaxRunningJobsOf("u2") == 3,
	} {
		if !honoured {
			t.Errorf("%s is not honoured", key)
		}
	}
}

func TestQueueRulesAreInherited(t *testing.T) {
	tree := queueTreeOf(t, `
queues:
  - name: root
    priority: 3
    default_time: 4h
    max_time: 2d
    default_priority: 5
    max_priority: 10
    rebalance_after: 2h
    idle_timeout: 1h
    user_limit: "[gpu=4]"
    max_task: {gpu: 2, memory: 1Gi}
    user_weights: {ada: 2.5}
    queues:
      - plain
      - {name: debug, priority: 1, max_time: 30m, max_priority: -1, order: fifo}
      - {name: free, default_time: none, max_time: none, max_priority: none, rebalance_after: none, idle_timeout: none,
         user_limit: none, max_task: none, user_weights: none}
`)
	plain := queue.Policy{
		Order: queue.Fair, DefaultTime: 4 * time.Hour, MaxTime: 48 * time.Hour, DefaultPriority: 5, MaxPriority: new(int32(10)),
		RebalanceAfter: 2 * time.Hour, IdleTimeout: time.Hour, UserLimit: resource.Vector{resource.GPU: resource.Whole(4)},
		MaxTask: resource.Vector{resource.GPU: resource.Whole(2), resource.Memory: 1024}, UserWeights: map[string]resource.Amount{"ada": resource.One * 5 / 2},
	}
	debug := plain
	debug.Order, debug.Priority, debug.RebalanceAfter = queue.FIFO, 1, 0
	debug.DefaultTime, debug.MaxTime, debug.DefaultPriority, debug.MaxPriority = 30*time.Minute, 30*time.Minute, -1, new(int32(-1))
	for name, want := range map[string]queue.Policy{"plain": plain, "debug": debug, "free": {Order: queue.Fair, DefaultPriority: 5}} {
		if diff := cmp.Diff(want, tree.Lookup("root."+name).Policy); diff != "" {
			t.Errorf("%s:\n%s", name, diff)
		}
	}
}

func TestQueueMistakes(t *testing.T) {
	for line, want := range map[string]string{
		"    capacity: 50nonexistingsuffix":             "is not a capacity",
		`    capacity: "[memory-100,vcores-60]"`:        "is not a resource and its amount",
		"    capacity: [gpu=4Gi]":                       "is not an amount",
		"    capacity:":                                 "has no value",
		"    capacty: 1w":                               `did you mean "capacity"?`,
		"    maximum-capacity: 50":                      "is written limit here",
		"    limit: 2w":                                 "not a weight",
		"    order: lifo":                               "neither fair nor fifo",
		"    state: paused":                             "running or stopped",
		"    lifetime: 60":                              "has no unit",
		"    user_limit_factor: 0":                      "write none",
		"    submitters: u1 u2":                         "put commas between",
		"    user_limit: 4":                             "such as [gpu=4",
		"    max_task: [gpu=50%]":                       "such as [gpu=4",
		"  - {name: b, default_time: 2h, max_time: 1h}": "above the queue's max_time, 1h",
		"  - {name: b, max_priority: 1, queues: [{name: c, default_priority: 2}]}": "above the queue's max_priority, 1",
		"  - {name: b, rebalance_after: 1h, order: fifo, queues: [c]}":             "the order is fifo",
		"  - name: a":      "two queues named root.a",
		"  - capacity: 1w": "needs a name",
		"queue_mappings: [{user: u1, queue: zzz}]": `unknown queue "zzz"`,
		"queue_mappings: [{queue: a}]":             "one user, one group or one job",
	} {
		_, err := parseServer("s.yaml", []byte("queues:\n  - name: a\n"+line))
		if err == nil || !strings.HasPrefix(err.Error(), "s.yaml:3: ") || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v, want %q on line 3", line, err, want)
		}
	}
}

func TestQueueWarnings(t *testing.T) {
	server, err := parseServer("s.yaml", []byte("queues:\n  - name: a\n    capacity: [memory=64, gpuu=1]"))
	want := []string{
		"s.yaml:3: memory=64 has no unit, and is read as 64Mi",
		`s.yaml:2: root.a: "gpuu" counts as a kind of device: did you mean "gpu"?`,
	}
	if diff := cmp.Diff(want, server.Warnings); diff != "" {
		t.Errorf("%v\n%s", err, diff)
	}
}

func TestQueueFile(t *testing.T) {
	const xml = `<configuration><property name="yarn.scheduler.capacity.root.queues" value="a"/></configuration>`
	for _, c := range []struct{ server, file, wantErr string }{
		{"queue_file: q", "\ufeff" + xml, ""},
		{"queue_file: q", "queues: [{name: a}]", ""},
		{"queue_file: q", "- name: a", ""},
		{"queue_file: q", "", "q:"},
		{"queue_file: q", "<configuration>\n", "q:2: malformed XML"},
		{"queue_file: q", "queue_file: q", "q:1: unknown key"},
		{"queue_file: absent", "", "s.yaml:1: queue_file: open "},
		{"queue_file: q\nqueues: [b]", xml, "s.yaml:2: queues cannot stand beside queue_file"},
		{"queue_mappings: []", "", "needs queues"},
	} {
		dir := t.TempDir()
		for name, text := range map[string]string{"s.yaml": c.server, "q": c.file} {
			if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
				t.Fatal(err)
			}
		}
		server, err := LoadServer(filepath.Join(dir, "s.yaml"))
		if c.wantErr == "" && (err != nil || server.Sched.Queues.Lookup("root.a") == nil) ||
			c.wantErr != "" && (err == nil || !strings.Contains(err.Error(), c.wantErr)) {
			t.Errorf("%v: %v", c, err)
		}
	}
}

func FuzzQueues(f *testing.F) {
	f.Add(everyQueueKey)
	f.Add("queues: [{name: a, capacity: {gpu: 4}, limit: [cpus=5%]}]")
	f.Fuzz(func(t *testing.T, text string) {
		if strings.Contains(yamlkeys.Fold(text), "file") {
			t.Skip("it may name a file outside the test")
		}
		if server, err := parseServer("s.yaml", []byte(text)); err == nil {
			tree := server.Sched.Queues
			if shares := tree.Divide("", resource.Vector{resource.GPU: resource.One}); len(shares) < 2 {
				t.Errorf("a tree of %d queues", len(shares))
			}
		}
	})
}
