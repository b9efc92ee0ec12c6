package recovery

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

	"github.com/allot/allot/e2e/harness"
)

var crashes = map[string]func(*harness.Cluster){
	"server": (*harness.Cluster).KillServer,
	"worker": (*harness.Cluster).KillWorker,
	"both":   (*harness.Cluster).KillBoth,
}

func TestCrashUnderLoadLosesNothingAndRepeatsNothing(t *testing.T) {
	const tasks, rounds = 600, 3
	for name, kill := range crashes {
		t.Run(name, func(t *testing.T) {
			c := &harness.Cluster{Sandbox: harness.New(t)}
			c.StartWhatIsDown()
			// Each round's last tasks wait for the round, so that no crash finds the job over.
			script := fmt.Sprintf(`echo {index} >> ran; until [ -e round-$(({index} / %d)) ]; do sleep 0.05; done; echo {index}`, tasks/rounds)
			run := c.Start("run", "--gpu", "0.25", "--tasks", strconv.Itoa(tasks), "sh", "-c", script)
			var acknowledged []string
			for round := range rounds {
				c.Write(fmt.Sprint("round-", round), "")
				c.Await("some tasks of the round", func() bool { return strings.Count(c.Read("ran"), "\n") > round*tasks/rounds+20 })
				acknowledged = append(acknowledged, strings.TrimSpace(c.Allot("run", "-d", "sh", "-c", "echo $ALLOT_JOB >> others")))
				kill(c)
				c.StartWhatIsDown()
			}
			run.Exits(0)
			c.Allot(append([]string{"wait"}, acknowledged...)...)

			var each []string
			for i := range tasks {
				each = append(each, strconv.Itoa(i))
			}
			slices.Sort(each)
			for what, text := range map[string]string{"runs": c.Read("ran"), "live output": run.Stdout(), "stored output": c.Allot("logs", "1")} {
				if diff := cmp.Diff(each, harness.SortedLines(text)); diff != "" {
					t.Errorf("%s (-want +got):\n%s", what, diff)
				}
			}
			if diff := cmp.Diff(acknowledged, harness.SortedLines(c.Read("others"))); diff != "" {
				t.Errorf("jobs acknowledged just before a crash (-want +got):\n%s", diff)
			}
			if job := c.Show("1"); len(job.Attempts) != tasks || job.Counts.Succeeded != tasks {
				t.Errorf("%d attempts, counts %+v", len(job.Attempts), job.Counts)
			}
		})
	}
}

func TestTasksOutliveACrash(t *testing.T) {
	for name, kill := range crashes {
		t.Run(name, func(t *testing.T) {
			c := &harness.Cluster{Sandbox: harness.New(t)}
			c.StartWhatIsDown()
			const outage = `until [ -e outage ]; do sleep 0.05; done; `
			survivor := c.Start("run", "--gpu", "1", "sh", "-c", `echo $$; `+outage+`echo during; echo $$ > printed; `+harness.UntilReleased+`; echo $$`).Says("\n")
			quitter := c.Start("run", "--gpu", "1", "sh", "-c", `echo $$ > quitter; `+outage+`echo last words >&2; exit 7`)
			quitterPid := c.AwaitPid("quitter")

			kill(c)
			c.Write("outage", "")
			pid := c.AwaitPid("printed")
			c.Await("a task to end in the outage", func() bool { return !harness.Alive(quitterPid) })
			c.StartWhatIsDown()

			quitter.Exits(7).Says("last words")
			survivor.Says("during")
			c.Release()
			if got, want := survivor.Exits(0).Stdout(), fmt.Sprintf("%d\nduring\n%[1]d\n", pid); got != want {
				t.Errorf("stdout = %q, want %q", got, want)
			}
			if attempts := c.Show("1").Attempts; len(attempts) != 1 {
				t.Errorf("attempts: %+v", attempts)
			}
		})
	}
}

func TestLostWorkDoesNotComeBack(t *testing.T) {
	for name, killTask := range map[string]bool{"task killed": true, "task left alive": false} {
		t.Run(name, func(t *testing.T) {
			s := harness.New(t)
			s.Write("server.yaml", "lease: 5s")
			s.StartServer("--config", "server.yaml")
			flagsOfA := []string{"--declare", "gpu=0,", "--label", "node=a"}
			a := s.StartWorker("a", flagsOfA...)
			s.Allot("run", "-d", "--gpu", "1", "--grace", "1s", "sh", "-c", `echo $$ > pid-$ALLOT_ATTEMPT; echo $ALLOT_ATTEMPT >> starts; `+harness.UntilReleased)
			first := s.AwaitPid("pid-1")
			s.StartWorker("b", "--declare", "gpu=1,")
			a.Crash()
			if killTask {
				s.Crash(first)
			}
			s.AwaitPid("pid-2")

			s.StartWorker("a", flagsOfA...)
			s.Allot("run", "--gpu", "1", "--require", "node=a", "sh", "-c", `! kill -0 $(cat pid-1)`)
			s.Release()
			s.Allot("wait", "1")
			var outcomes []string
			for _, attempt := range s.Show("1").Attempts {
				outcomes = append(outcomes, attempt.Node+" "+attempt.Outcome)
			}
			if want := []string{"a lost", "b succeeded"}; !slices.Equal(outcomes, want) || s.Read("starts") != "1\n2\n" {
				t.Errorf("outcomes %q, want %q; starts %q", outcomes, want, s.Read("starts"))
			}
		})
	}
}

func TestUpdateAndRestartKeepDevices(t *testing.T) {
	s := harness.New(t)
	server := s.StartServer()
	s.StartWorker("n", "--declare", "gpu=4", "--declare", "cpus=16")
	s.Allot("run", "-d", "--gpu", "1", "--tasks", "2", "sh", "-c", "echo $$ > pid-{index}; "+harness.UntilReleased)
	s.AwaitPid("pid-0")
	s.AwaitPid("pid-1")
	before := s.Show("1").Attempts
	s.Allot("update", "1", "--priority", "9")
	server.Signal(syscall.SIGTERM)
	server.Exits(0)
	s.StartServer()
	s.Allot("run", "-d", "--gpu", "1", "--tasks", "3", "sh", "-c", harness.UntilReleased)
	s.Await("two more tasks", func() bool { return s.Show("2").Counts.Running >= 2 })

	if diff := cmp.Diff(before, s.Show("1").Attempts); diff != "" {
		t.Errorf("the running attempts changed (-before +after):\n%s", diff)
	}
	second, used := s.Show("2"), map[string]bool{}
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
	c := &harness.Cluster{Sandbox: harness.New(t)}
	c.StartWhatIsDown()
	c.Server.Signal(syscall.SIGSTOP)
	run := c.Start("run", "echo", "once")
	c.Await("the client to connect", func() bool { return hasSocket(run.Pid) })
	c.KillServer()
	c.StartWhatIsDown()
	if got := run.Exits(0).Stdout(); got != "once\n" {
		t.Errorf("stdout = %q", got)
	}
	if jobs := harness.Query[[]harness.Job](c.Sandbox, "jobs", "--all"); len(jobs) != 1 {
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
			c := &harness.Cluster{Sandbox: harness.New(t)}
			c.StartWhatIsDown()
			run := c.Start("run", "--gang", "--tasks", "2", "sh", "-ec", `
				allot barrier first$RANK
				if [ $RANK = 1 ]; then `+harness.UntilReleased+`; fi
				allot barrier second$RANK`)
			c.Await("the first barrier", func() bool { return strings.Count(run.Stdout(), "\n") == 2 })
			kill(c)
			c.StartWhatIsDown()
			c.Release()
			want := strings.Repeat(`["first0","first1"]`+"\n", 2) + strings.Repeat(`["second0","second1"]`+"\n", 2)
			if got := run.Exits(0).Stdout(); got != want {
				t.Errorf("stdout = %q", got)
			}
		})
	}
}

func TestLostNodeRestartsTheWholeGang(t *testing.T) {
	s := harness.New(t)
	s.Write("server.yaml", "lease: 5s")
	s.StartServer("--config", "server.yaml")
	s.StartWorker("a", "--declare", "gpu=0,")
	b := s.StartWorker("b", "--declare", "gpu=1,")
	run := s.Start("run", "--gang", "--tasks", "2", "--gpu", "1", "sh", "-ec",
		`echo $$ > pid-$ALLOT_NODE; [ $ALLOT_ATTEMPT = 2 ] || exec sleep 600; allot barrier $ALLOT_NODE`)
	survivor := s.AwaitPid("pid-a")
	s.AwaitPid("pid-b")
	b.Crash()
	s.Await("the other member to be stopped", func() bool { return !harness.Alive(survivor) })
	s.StartWorker("c", "--declare", "gpu=2,")
	if got := run.Exits(0).Says("was lost").Stdout(); strings.Count(got, `"a"`) != 2 || strings.Count(got, `"c"`) != 2 {
		t.Errorf("stdout = %q", got)
	}
}
