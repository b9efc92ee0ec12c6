package e2e

import (
	"cmp"
	"fmt"
	"maps"
	"net"
	"os"
	"slices"
	"strings"
)

// lender is an engine with four GPUs to lend.
type lender struct {
	pool    string            // the pool's engine, worker and engine's block, as YAML without indent
	host    string            // at which workers reach this machine; 127.0.0.1 if empty
	workers func() []string   // the names of those that the engine holds, in any phase
	evict   func(node string) // takes one away, as the engine's administrator would

	// Where tasks do not see the sandbox, these take the place of hold and sandbox.release.
	task    []string // the end of `allot run`
	release func()
}

// startPool starts a server with one pool, and partition, named lent. Starting a
// server with "--config", "server.yaml" starts it again.
func (s *sandbox) startPool(l lender) *process {
	s.Helper()
	free, err := net.Listen("tcp", net.JoinHostPort(cmp.Or(l.host, "127.0.0.1"), "0"))
	s.check(err)
	s.check(free.Close())
	if os.Geteuid() == 0 && !strings.Contains(l.pool, "user: ") { // root must be asked for by name
		l.pool = strings.NewReplacer("mesos: {", "mesos: {user: root, ", "slurm: {", "slurm: {user: root, ").Replace(l.pool)
	}
	s.write("server.yaml", fmt.Sprintf(`listen: "%s"
pools:
  - name: lent
    max_workers: 4
    run_as: worker
    submitters: ["*"]
    idle: 2s
    server_url: "https://%[1]s"
    %s
`, free.Addr(), strings.ReplaceAll(strings.TrimSpace(l.pool), "\n", "\n    ")))
	return s.startServer("--config", "server.yaml")
}

// checkBorrowing runs sixteen quarters of a GPU on workers of two GPUs and at least
// 0.4 CPUs. The engine takes one worker away, and another while the server is dead.
func (s *sandbox) checkBorrowing(l lender) {
	s.Helper()
	if l.task == nil {
		l.task, l.release = []string{"--cwd", s.dir, "--", "sh", "-c", "echo task $ALLOT_TASK on $ALLOT_NODE; " + hold}, s.release
	}
	server := s.startPool(l)
	s.Cleanup(func() {
		if s.Failed() {
			pools, _ := s.command("pools").CombinedOutput()
			s.Logf("%s\n%s", pools, server.stderr())
		}
	})
	if held := l.workers(); len(held) > 0 {
		s.Fatalf("borrowed %v with nothing to run", held)
	}
	job := strings.TrimSpace(s.allot(append([]string{"run", "-d", "--partition", "lent", "--tasks", "16", "--gpu", "0.25", "--cpus", "0.05"}, l.task...)...))

	ever := map[string]bool{}
	settled := func(gone string) (held []string) {
		s.Helper()
		s.await("sixteen tasks to have begun on two workers", func() bool {
			tasks := s.begunOn(job)
			if len(tasks) != 2 || tasks[gone] > 0 {
				return false
			}
			held = slices.Sorted(slices.Values(l.workers()))
			for _, name := range held {
				ever[name] = true
			}
			return len(held) == 2 && tasks[held[0]] == 8 && tasks[held[1]] == 8
		})
		return held
	}
	first := settled("")
	l.evict(first[0])
	second := settled(first[0])

	server.crash()
	replacement := second[slices.IndexFunc(second, func(name string) bool { return name != first[1] })]
	l.evict(replacement)
	server = s.startServer("--config", "server.yaml")
	if third := settled(replacement); !slices.Contains(third, first[1]) || len(ever) != 4 {
		s.Errorf("want %s kept throughout, and four workers in all: got %v, %v and %v", first[1], first, second, third)
	}

	l.release()
	s.allot("wait", job)
	outcomes := map[string]int{}
	for _, attempt := range s.show(job).Attempts {
		outcomes[attempt.Outcome]++
	}
	if want := map[string]int{"succeeded": 16, "lost": 16}; !maps.Equal(outcomes, want) {
		s.Errorf("the attempts' outcomes are %v, want %v", outcomes, want)
	}
	s.await("the workers to be returned", func() bool { return len(query[[]shownNode](s, "nodes")) == 0 && len(l.workers()) == 0 })
}

// begunOn counts, by node, the running attempts that have printed "task TASK on NODE".
func (s *sandbox) begunOn(job string) map[string]int {
	s.Helper()
	tasks := map[string]int{}
	if shown := s.show(job); shown.Counts.Running == 16 {
		logs := s.start("logs", job)
		<-logs.exited // with an error, once an attempt has been lost
		printed := logs.stdout()
		for _, attempt := range shown.Attempts {
			if attempt.Outcome == "running" && strings.Contains(printed, fmt.Sprintf("task %d on %s\n", attempt.Task, attempt.Node)) {
				tasks[attempt.Node]++
			}
		}
	}
	return tasks
}
