package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// cluster is a server and a worker that a test can kill and start again.
type cluster struct {
	*sandbox
	server, worker *process
}

func (c *cluster) startWhatIsDown() {
	if c.server == nil {
		c.server = c.startServer()
	}
	if c.worker == nil {
		c.worker = c.startWorker("n", "--declare", "gpu=2", "--declare", "cpus=8")
	}
}

func (c *cluster) killServer() { c.server.crash(); c.server = nil }
func (c *cluster) killWorker() { c.crashWorker("n", c.worker); c.worker = nil }
func (c *cluster) killBoth()   { c.worker.crash(); c.worker = nil; c.killServer() }

var crashes = map[string]func(*cluster){
	"server": (*cluster).killServer,
	"worker": (*cluster).killWorker,
	"both":   (*cluster).killBoth,
}

func TestCrashUnderLoadLosesNothingAndRepeatsNothing(t *testing.T) {
	const tasks, rounds = 600, 3
	for name, kill := range crashes {
		t.Run(name, func(t *testing.T) {
			c := &cluster{sandbox: newSandbox(t)}
			c.startWhatIsDown()
			// Each round's last tasks wait for the round, so that no crash finds the job over.
			script := fmt.Sprintf(`echo {index} >> ran; until [ -e round-$(({index} / %d)) ]; do sleep 0.05; done; echo {index}`, tasks/rounds)
			run := c.start("run", "--gpu", "0.25", "--tasks", strconv.Itoa(tasks), "sh", "-c", script)
			var acknowledged []string
			for round := range rounds {
				c.write(fmt.Sprint("round-", round), "")
				c.await("some tasks of the round", func() bool { return strings.Count(c.read("ran"), "\n") > round*tasks/rounds+20 })
				acknowledged = append(acknowledged, strings.TrimSpace(c.allot("run", "-d", "sh", "-c", "echo $ALLOT_JOB >> others")))
				kill(c)
				c.startWhatIsDown()
			}
			run.exits(0)
			c.allot(append([]string{"wait"}, acknowledged...)...)

			var each []string
			for i := range tasks {
				each = append(each, strconv.Itoa(i))
			}
			slices.Sort(each)
			for what, text := range map[string]string{"runs": c.read("ran"), "live output": run.stdout(), "stored output": c.allot("logs", "1")} {
				if diff := cmp.Diff(each, sortedLines(text)); diff != "" {
					t.Errorf("%s (-want +got):\n%s", what, diff)
				}
			}
			if diff := cmp.Diff(acknowledged, sortedLines(c.read("others"))); diff != "" {
				t.Errorf("jobs acknowledged just before a crash (-want +got):\n%s", diff)
			}
			if job := c.show("1"); len(job.Attempts) != tasks || job.Counts.Succeeded != tasks {
				t.Errorf("%d attempts, counts %+v", len(job.Attempts), job.Counts)
			}
		})
	}
}

func TestTasksOutliveACrash(t *testing.T) {
	for name, kill := range crashes {
		t.Run(name, func(t *testing.T) {
			c := &cluster{sandbox: newSandbox(t)}
			c.startWhatIsDown()
			const outage = `until [ -e outage ]; do sleep 0.05; done; `
			survivor := c.start("run", "--gpu", "1", "sh", "-c", `echo $$; `+outage+`echo during; echo $$ > printed; `+hold+`; echo $$`).says("\n")
			quitter := c.start("run", "--gpu", "1", "sh", "-c", `echo $$ > quitter; `+outage+`echo last words >&2; exit 7`)
			quitterPid := c.awaitPid("quitter")

			kill(c)
			c.write("outage", "")
			pid := c.awaitPid("printed")
			c.await("a task to end in the outage", func() bool { return !alive(quitterPid) })
			c.startWhatIsDown()

			quitter.exits(7).says("last words")
			survivor.says("during")
			c.release()
			if got, want := survivor.exits(0).stdout(), fmt.Sprintf("%d\nduring\n%[1]d\n", pid); got != want {
				t.Errorf("stdout = %q, want %q", got, want)
			}
			if attempts := c.show("1").Attempts; len(attempts) != 1 {
				t.Errorf("attempts: %+v", attempts)
			}
		})
	}
}

func TestLostWorkDoesNotComeBack(t *testing.T) {
	for name, killTask := range map[string]bool{"task killed": true, "task left alive": false} {
		t.Run(name, func(t *testing.T) {
			s := newSandbox(t)
			s.write("server.yaml", "lease: 5s")
			s.startServer("--config", "server.yaml")
			flagsOfA := []string{"--declare", "gpu=0,", "--label", "node=a"}
			a := s.startWorker("a", flagsOfA...)
			s.allot("run", "-d", "--gpu", "1", "--grace", "1s", "sh", "-c", `echo $$ > pid-$ALLOT_ATTEMPT; echo $ALLOT_ATTEMPT >> starts; `+hold)
			first := s.awaitPid("pid-1")
			s.startWorker("b", "--declare", "gpu=1,")
			a.crash()
			if killTask {
				s.crash(first)
			}
			s.awaitPid("pid-2")

			s.startWorker("a", flagsOfA...)
			s.allot("run", "--gpu", "1", "--require", "node=a", "sh", "-c", `! kill -0 $(cat pid-1)`)
			s.release()
			s.allot("wait", "1")
			var outcomes []string
			for _, attempt := range s.show("1").Attempts {
				outcomes = append(outcomes, attempt.Node+" "+attempt.Outcome)
			}
			if want := []string{"a lost", "b succeeded"}; !slices.Equal(outcomes, want) || s.read("starts") != "1\n2\n" {
				t.Errorf("outcomes %q, want %q; starts %q", outcomes, want, s.read("starts"))
			}
		})
	}
}

func TestUpdateAndRestartKeepDevices(t *testing.T) {
	s := newSandbox(t)
	server := s.startServer()
	s.startWorker("n", "--declare", "gpu=4", "--declare", "cpus=16")
	s.allot("run", "-d", "--gpu", "1", "--tasks", "2", "sh", "-c", "echo $$ > pid-{index}; "+hold)
	s.awaitPid("pid-0")
	s.awaitPid("pid-1")
	before := s.show("1").Attempts
	s.allot("update", "1", "--priority", "9")
	server.signal(syscall.SIGTERM)
	server.exits(0)
	s.startServer()
	s.allot("run", "-d", "--gpu", "1", "--tasks", "3", "sh", "-c", hold)
	s.await("two more tasks", func() bool { return s.show("2").Counts.Running >= 2 })

	if diff := cmp.Diff(before, s.show("1").Attempts); diff != "" {
		t.Errorf("the running attempts changed (-before +after):\n%s", diff)
	}
	second, used := s.show("2"), map[string]bool{}
	for _, attempt := range slices.Concat(before, second.Attempts) {
		for address := range attempt.Devices["gpu"] {
			used[address] = true
		}
	}
	if len(used) != 4 || second.Counts.Running != 2 || second.Counts.Waiting != 1 {
		t.Errorf("GPUs in use %v, second job %+v", used, second.Counts)
	}
}

func TestSubmissionIsRepeatedAcrossARestart(t *testing.T) {
	c := &cluster{sandbox: newSandbox(t)}
	c.startWhatIsDown()
	c.server.signal(syscall.SIGSTOP)
	run := c.start("run", "echo", "once")
	c.await("the client to connect", func() bool { return hasSocket(run.Process.Pid) })
	c.killServer()
	c.startWhatIsDown()
	if got := run.exits(0).stdout(); got != "once\n" {
		t.Errorf("stdout = %q", got)
	}
	if jobs := query[[]shownJob](c.sandbox, "jobs", "--all"); len(jobs) != 1 {
		t.Errorf("jobs: %+v", jobs)
	}
}

// hasSocket reports whether a process holds a connected Unix socket.
func hasSocket(pid int) bool {
	table, _ := os.ReadFile("/proc/net/unix")
	fds, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
	return slices.ContainsFunc(fds, func(fd string) bool {
		target, _ := os.Readlink(fd)
		inode, ok := strings.CutPrefix(strings.TrimSuffix(target, "]"), "socket:[")
		return ok && regexp.MustCompile(` 0001 03 +`+inode+`\b`).Match(table)
	})
}

func TestBarrierSurvivesACrash(t *testing.T) {
	for name, kill := range crashes {
		t.Run(name, func(t *testing.T) {
			c := &cluster{sandbox: newSandbox(t)}
			c.startWhatIsDown()
			run := c.start("run", "--gang", "--tasks", "2", "sh", "-ec", `
				allot barrier first$RANK
				if [ $RANK = 1 ]; then `+hold+`; fi
				allot barrier second$RANK`)
			c.await("the first barrier", func() bool { return strings.Count(run.stdout(), "\n") == 2 })
			kill(c)
			c.startWhatIsDown()
			c.release()
			want := strings.Repeat(`["first0","first1"]`+"\n", 2) + strings.Repeat(`["second0","second1"]`+"\n", 2)
			if got := run.exits(0).stdout(); got != want {
				t.Errorf("stdout = %q", got)
			}
		})
	}
}

func TestLostNodeRestartsTheWholeGang(t *testing.T) {
	s := newSandbox(t)
	s.write("server.yaml", "lease: 5s")
	s.startServer("--config", "server.yaml")
	s.startWorker("a", "--declare", "gpu=0,")
	b := s.startWorker("b", "--declare", "gpu=1,")
	run := s.start("run", "--gang", "--tasks", "2", "--gpu", "1", "sh", "-ec",
		`echo $$ > pid-$ALLOT_NODE; [ $ALLOT_ATTEMPT = 2 ] || exec sleep 600; allot barrier $ALLOT_NODE`)
	survivor := s.awaitPid("pid-a")
	s.awaitPid("pid-b")
	b.crash()
	s.await("the other member to be stopped", func() bool { return !alive(survivor) })
	s.startWorker("c", "--declare", "gpu=2,")
	if got := run.exits(0).says("was lost").stdout(); strings.Count(got, `"a"`) != 2 || strings.Count(got, `"c"`) != 2 {
		t.Errorf("stdout = %q", got)
	}
}
