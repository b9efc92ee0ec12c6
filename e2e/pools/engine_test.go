package pools

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/allot/allot/e2e/harness"
)

// checkProvisioning runs sixteen quarters of a GPU on workers of two GPUs and at least
// 0.4 CPUs. The engine takes one worker away, and another while the server is dead.
func checkProvisioning(s *harness.Sandbox, l harness.Engine) {
	s.Helper()
	if l.Task == nil {
		l.Task, l.Release = []string{"--cwd", s.Dir, "--", "sh", "-c", "echo task $ALLOT_TASK on $ALLOT_NODE; " + harness.UntilReleased}, s.Release
	}
	server := s.StartPool(l)
	s.Cleanup(func() {
		if s.Failed() {
			pools, _ := s.Command("pools").CombinedOutput()
			s.Logf("%s\n%s", pools, server.Stderr())
		}
	})
	if held := l.Workers(); len(held) > 0 {
		s.Fatalf("borrowed %v with nothing to run", held)
	}
	job := strings.TrimSpace(s.Allot(append([]string{"run", "-d", "--partition", "lent", "--tasks", "16", "--gpu", "0.25", "--cpus", "0.05"}, l.Task...)...))

	ever := map[string]bool{}
	settled := func(gone string) (held []string) {
		s.Helper()
		s.Await("sixteen tasks to have begun on two workers", func() bool {
			tasks := begunOn(s, job)
			if len(tasks) != 2 || tasks[gone] > 0 {
				return false
			}
			held = slices.Sorted(slices.Values(l.Workers()))
			for _, name := range held {
				ever[name] = true
			}
			return len(held) == 2 && tasks[held[0]] == 8 && tasks[held[1]] == 8
		})
		return held
	}
	first := settled("")
	l.Evict(first[0])
	second := settled(first[0])

	server.Crash()
	replacement := second[slices.IndexFunc(second, func(name string) bool { return name != first[1] })]
	l.Evict(replacement)
	server = s.StartServer("--config", "server.yaml")
	if third := settled(replacement); !slices.Contains(third, first[1]) || len(ever) != 4 {
		s.Errorf("want %s kept throughout, and four workers in all: got %v, %v and %v", first[1], first, second, third)
	}

	l.Release()
	s.Allot("wait", job)
	outcomes := map[string]int{}
	for _, attempt := range s.Show(job).Attempts {
		outcomes[attempt.Outcome]++
	}
	if want := map[string]int{"succeeded": 16, "lost": 16}; !maps.Equal(outcomes, want) {
		s.Errorf("the attempts' outcomes are %v, want %v", outcomes, want)
	}
	s.Await("the workers to be returned", func() bool { return len(harness.Query[[]harness.Node](s, "nodes")) == 0 && len(l.Workers()) == 0 })
}

// begunOn counts, by node, the running attempts that have printed "task TASK on NODE".
func begunOn(s *harness.Sandbox, job string) map[string]int {
	s.Helper()
	tasks := map[string]int{}
	if shown := s.Show(job); shown.Counts.Running == 16 {
		logs := s.Start("logs", job)
		<-logs.Exited // with an error, once an attempt has been lost
		printed := logs.Stdout()
		for _, attempt := range shown.Attempts {
			if attempt.Outcome == "running" && strings.Contains(printed, fmt.Sprintf("task %d on %s\n", attempt.Task, attempt.Node)) {
				tasks[attempt.Node]++
			}
		}
	}
	return tasks
}
