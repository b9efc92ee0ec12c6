//go:build integration

package chaos

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/allot/allot/internal/base/expect"
)

// wantViolations audits a cluster, which must have broken exactly these promises, each given as CHECK: SUBJECT.
func (c *cluster) wantViolations(want ...string) {
	c.Helper()
	var got []string
	for _, v := range c.audit() {
		got = append(got, finding(v.check, v.subject))
	}
	slices.Sort(got)
	slices.Sort(want)
	expect.Equal(c.TB, "the violations", slices.Compact(got), want)
}

func finding(check check, subject string) string { return fmt.Sprint(check, ": ", subject) }

// hold submits a job of one task, and returns its first run, which waits.
func (c *cluster) hold(kind string, flags ...string) (*job, *run) {
	j := c.enter(kind, &job{tasks: 1, holdAt: 1})
	c.submit(j, ".", "true", append(flags, "--gpu", "1")...)
	r, ok := awaitJob(c, j, j.held)
	if !ok {
		c.Fatalf("%s", j.client)
	}
	return j, r
}

func (c *cluster) awaitViolation() {
	c.Await("a violation", func() bool { return len(c.found()) > 0 })
}

func TestLedgerNoticesAnOverlap(t *testing.T) {
	c := newCluster(t, shortLease)
	j, r := c.hold("continues", "--on-disconnect", "continue")
	c.workers[r.Node].process.Signal(syscall.SIGSTOP)
	c.awaitViolation()
	c.workers[r.Node].process.Signal(syscall.SIGCONT)
	c.wantViolations(finding(overlap, j.name))
}

func TestLedgerNoticesAGPUThatTwoNodesOffer(t *testing.T) {
	c := newCluster(t, time.Hour)
	_, first := c.hold("first")
	c.addWorker("twin", first.GPUs+",")
	c.awaitNodes()
	j, second := c.hold("second", "--require", "node=twin")
	first.release()
	second.release()
	c.wantViolations(finding(overGiven, j.name))
}

func TestLedgerNoticesACrashThatLosesTheDatabase(t *testing.T) {
	c := newCluster(t, time.Hour)
	j := c.enter("forgotten", &job{tasks: 1, detached: true})
	c.submit(j, ".", "true", "--gpu", "1")
	j.client.Exits(0)
	c.Allot("wait", "1")
	c.server.process.Crash()
	for _, path := range expect.Value(filepath.Glob(c.Path("home/allot.db*"))) {
		c.Check(os.Remove(path))
	}
	c.end(c.server, syscall.SIGKILL) // too late
	c.start(c.server)
	c.wantViolations(finding(jobLost, j.name), finding(daemonExited, "server"))
}

func TestLedgerNoticesWrongResults(t *testing.T) {
	c := newCluster(t, time.Hour)
	var want []string
	plant := func(subject string, checks ...check) {
		for _, check := range checks {
			want = append(want, finding(check, subject))
		}
	}

	j, r := c.hold("cancelled")
	c.Allot("cancel", "--force", strconv.Itoa(r.ID))
	plant(j.name, jobFailed)

	j, r = c.hold("idle")
	r.tell("exit")
	plant(j.name, workUndone)

	j, r = c.hold("deaf")
	j.client.Signal(syscall.SIGHUP)
	j.client.Exits(129)
	r.release()
	plant(j.name, clientFailed, outputLost)

	j = c.enter("removed", &job{tasks: 1, keepsFile: true})
	c.submit(j, "empty", keepsModel, "--snapshot", "--gpu", "1")
	j.client.Exits(0)
	c.Allot("rm", "last")
	plant(j.name, outputLost, fileLost)

	j, r = c.hold("resubmitted")
	r.release()
	j.client.Exits(0)
	c.submit(j, ".", "true", "--gpu", "1")
	plant(j.name, jobDoubled)

	j, r = c.hold("impersonated")
	r.release()
	j.client.Exits(0)
	command := c.command(j, "true")
	impostor := c.WithEnv(strings.Fields(fmt.Sprintf("ALLOT_JOB=%d ALLOT_TASK=0 ALLOT_ATTEMPT=%d ALLOT_NODE=elsewhere ALLOT_GPU_SHARE=0", r.ID, r.Attempt))...)
	c.Launch(impostor.Program(command[0], command[1:]...)).Exits(0)
	plant(j.name, startedTwice, wrongAttempts, workUndone, outputLost)

	c.Launch(c.Program("sleep", "600"))
	plant("sleep", processLeft)

	c.wantViolations(want...)
}
