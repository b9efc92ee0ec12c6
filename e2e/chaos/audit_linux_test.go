//go:build integration

package chaos

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/allot/allot/e2e/harness"
)

// A record is a row of `allot jobs`.
type record struct {
	ID          int
	Name, State string
}

// audit waits for all work to end, compares what a new server says of it with the ledger, and shuts the
// cluster down. It returns every violation of the cluster's life.
func (c *cluster) audit() []violation {
	jobs := slices.SortedFunc(maps.Values(c.jobs), func(a, b *job) int { return strings.Compare(a.name, b.name) })
	for _, j := range jobs {
		c.awaitExit(j.client)
	}
	c.awaitServer()
	var unended []record
	if !harness.Await(func() bool { unended = harness.Query[[]record](c.Sandbox, "jobs"); return len(unended) == 0 }) {
		c.Fatalf("these jobs never end: %v\n%s", unended, c.Allot("show", strconv.Itoa(unended[0].ID)))
	}
	c.end(c.server, syscall.SIGKILL)
	c.start(c.server)
	c.awaitNodes()
	// A node is ready only once it has ended the attempts that were given up.
	c.checkProcesses(func(command string) bool {
		return isSupervisor(command) || strings.HasPrefix(command, harness.Binary+" ")
	})

	records := map[string][]record{}
	for _, r := range harness.Query[[]record](c.Sandbox, "jobs", "--all") {
		records[r.Name] = append(records[r.Name], r)
	}
	c.locked(func() { inLanes(jobs, func(j *job) { c.auditJob(j, records[j.name]) }) })

	for _, d := range c.daemons() {
		c.end(d, syscall.SIGTERM)
	}
	harness.Await(func() bool { return c.find(func(_ int, command string) bool { return isSupervisor(command) }) == nil })
	c.checkProcesses(func(string) bool { return false })
	return c.found()
}

func (c *cluster) checkProcesses(mayStay func(command string) bool) {
	for pid, command := range harness.ProcessesIn(c.Dir) {
		if command != "" && !mayStay(command) { // it is empty if the process has just gone
			c.violate(processLeft, strings.Fields(command)[0], "pid %d: %s", pid, command)
		}
	}
}

// promisedIDs returns the ids that a job's client has printed, or under which its tasks have run.
func (j *job) promisedIDs() (ids []int) {
	if id, err := strconv.Atoi(strings.TrimSpace(j.client.Stdout())); err == nil && j.detached {
		ids = append(ids, id)
	}
	for _, r := range j.runs {
		ids = append(ids, r.ID)
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}

// auditJob checks a job, given the server's records of that name. A client that was killed, or found no
// server, may have left none. But if there is one, it is owed the same as any other.
func (c *cluster) auditJob(j *job, records []record) {
	ids := j.promisedIDs()
	switch {
	case len(records) > 1 || len(ids) > 1:
		c.violate(jobDoubled, j.name, "it was promised as %v, and is %v", ids, records)
	case len(records) == 0 && len(ids) == 0 && !j.client.ProcessState.Success():
	case len(records) == 0 || len(ids) == 1 && ids[0] != records[0].ID:
		c.violate(jobLost, j.name, "it was promised as %v, and is %v", ids, records)
	default:
		c.checkOutcome(j, c.Show(strconv.Itoa(records[0].ID)))
	}
}

// checkOutcome checks that a job and its client have succeeded, unless a fault is documented to end them.
func (c *cluster) checkOutcome(j *job, shown harness.Job) {
	c.checkAttemptsShown(j, shown)
	lost := slices.ContainsFunc(shown.Attempts, func(a harness.Attempt) bool { return a.Outcome == "lost" })
	mayFail, satisfied := j.srunKilled || j.srun && (lost || j.clientKilled), j.client.ProcessState.Success()
	switch {
	case j.srun && mayFail:
		if satisfied {
			c.checkResults(j, shown)
		}
	case shown.State == "succeeded":
		if !satisfied && !j.clientKilled {
			c.violate(clientFailed, j.name, "%s", j.client)
		}
		c.checkResults(j, shown)
	case !mayFail:
		c.violate(jobFailed, j.name, "%s%s\n%s", c.Allot("show", strconv.Itoa(shown.ID)), j.client, c.Read(j.scriptOutput))
	}
}

// checkAttemptsShown checks that the server knows each run, and that only a gang's member ran again after it
// had succeeded.
func (c *cluster) checkAttemptsShown(j *job, shown harness.Job) {
	for _, r := range j.runs {
		if !slices.ContainsFunc(shown.Attempts, func(a harness.Attempt) bool { return a.Task == r.Task && a.Attempt == r.Attempt && a.Node == r.Node }) {
			c.violate(wrongAttempts, j.name, "%v is not among %+v", r, shown.Attempts)
		}
	}
	for _, a := range shown.Attempts {
		if a.Outcome == "succeeded" && a.Attempt != lastAttempt(shown, a.Task) && !j.gang {
			c.violate(wrongAttempts, j.name, "task %d ran again after its success: %+v", a.Task, shown.Attempts)
		}
	}
}

func lastAttempt(shown harness.Job, task int) (last int) {
	for _, a := range shown.Attempts {
		if a.Task == task {
			last = max(last, a.Attempt)
		}
	}
	return last
}

// checkResults checks that each task of a job that succeeded did its work in its last attempt, and that what
// this printed and wrote has come back, once.
func (c *cluster) checkResults(j *job, shown harness.Job) {
	id := strconv.Itoa(shown.ID)
	outputs := map[string]string{}
	if j.scriptOutput != "" {
		outputs["its output file"] = c.Read(j.scriptOutput)
	} else if !j.srun { // the output of an srun goes only to that
		outputs["its logs"] = c.ask("logs", id)
	}
	if !j.detached && !j.clientKilled {
		outputs["its client's output"] = j.client.Stdout()
	}
	for task := range j.tasks {
		last := slices.DeleteFunc(slices.Clone(j.runs), func(r *run) bool { return r.Task != task || r.Attempt != lastAttempt(shown, task) || !r.worked })
		if len(last) != j.steps {
			c.violate(workUndone, j.name, "the last attempt of task %d did only %v: %+v", task, last, shown.Attempts)
		}
		for _, r := range last {
			for where, output := range outputs {
				if n := strings.Count(output, r.token+"\n"); n != 1 {
					c.violate(outputLost, j.name, "the line of %v is %d times in %s", r, n, where)
				}
			}
			if j.keepsFile {
				c.checkFile(j, r)
			}
		}
	}
}

func (c *cluster) checkFile(j *job, r *run) {
	dir := j.name + "-fetched"
	c.ask("fetch", fmt.Sprint(r.ID), dir)
	if got, want := c.Read(dir+"/model"), r.token+"\n"+bulk(); got != want {
		c.violate(fileLost, j.name, "%v wrote %d bytes from %.30q, and %d from %.30q came back", r, len(want), want, len(got), got)
	}
}

// ask returns what a command prints, even if it fails, as `logs` does for a job that has lost an attempt.
func (c *cluster) ask(args ...string) string {
	p := c.Start(args...)
	c.awaitExit(p)
	return p.Stdout()
}
