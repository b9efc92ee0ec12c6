package slurm

import (
	"fmt"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/pool"
)

// queueFormat has squeue print each field whole, with a bar between fields. The reason comes last
// because it may hold anything, as may the names of the user's other jobs.
const queueFormat = "Name:0|,JobID:0|,State:0|,exit_code:0|,TimeLimit:0|,Reason:0"

// batchJob is a worker's job as squeue lists it.
type batchJob struct {
	worker, id    string
	state, reason string
	exit          syscall.WaitStatus
	limit         time.Duration // zero if it is not set yet
}

// parseQueue returns the jobs whose names end in suffix. It fails on such a job if it cannot read its
// line, since a job that is left out is taken to be gone.
func parseQueue(text, suffix string) ([]batchJob, error) {
	var jobs []batchJob
	for line := range strings.Lines(text) {
		fields := strings.SplitN(strings.TrimSpace(line), "|", 6)
		worker, ours := strings.CutSuffix(fields[0], suffix)
		if !ours || worker == "" {
			continue
		}
		if len(fields) < 6 || fields[2] == "" {
			return nil, fmt.Errorf("squeue printed a line that allot cannot read: %.200q", line)
		}
		jobs = append(jobs, batchJob{worker, fields[1], fields[2], fields[5], parseExit(fields[3]), parseLimit(fields[4])})
	}
	return jobs, nil
}

// parseExit reads CODE:SIGNAL or, from a Slurm before 23.02, a wait status. It only
// adds to a reason, so anything else gives zero.
func parseExit(text string) syscall.WaitStatus {
	codeText, signalText, paired := strings.Cut(text, ":")
	if !paired {
		status, _ := strconv.ParseUint(text, 10, 32)
		return syscall.WaitStatus(status)
	}
	code, _ := strconv.ParseUint(codeText, 10, 8)
	signal, _ := strconv.ParseUint(signalText, 10, 7)
	return syscall.WaitStatus(code<<8 | signal)
}

// parseLimit reads [[DAYS-]HH:]MM:SS or UNLIMITED. Any other word, such as NOT_SET, gives zero.
func parseLimit(text string) time.Duration {
	if text == "UNLIMITED" {
		return job.MaxDuration
	}
	limit, err := job.ParseDuration(text)
	if err != nil {
		limit, _ = time.ParseDuration(strings.Replace(text, ":", "m", 1) + "s")
	}
	return max(limit, 0)
}

// phase returns the job's phase. An unknown state counts as Running, since the job may still hold its
// room.
func (j batchJob) phase() pool.Phase {
	switch j.state {
	case "PENDING", "CONFIGURING", "REQUEUED", "REQUEUE_FED", "REQUEUE_HOLD", "RESV_DEL_HOLD", "SPECIAL_EXIT":
		return pool.Pending
	case "BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED", "REVOKED", "TIMEOUT":
		return pool.Ended
	}
	return pool.Running
}

// dead reports whether the job's node has cleaned up after it. Until then squeue calls it
// COMPLETING, unless Slurm has given the node up.
func (j batchJob) dead() bool { return j.phase() == pool.Ended && j.state != "NODE_FAIL" }

// status gives Slurm's own words, and for a failure where to look next.
func (j batchJob) status(output string) pool.Status {
	status := pool.Status{Name: j.worker, Phase: j.phase(), Dead: j.dead()}
	if j.state == "OUT_OF_MEMORY" {
		status.Shortage = state.OutOfMemory
	}
	if j.state == "RUNNING" {
		return status
	}
	status.Reason = fmt.Sprintf("Slurm job %s is %s", j.id, j.state)
	if j.reason != "" && j.reason != "None" && j.state != "CANCELLED" { // a cancelled job still shows why it was waiting
		status.Reason += " (" + j.reason + ")"
	}
	switch code := j.exit.ExitStatus(); {
	case j.state != "FAILED" || j.exit == 0:
		return status
	case j.exit.Signaled(): // Slurm calls this a JobLaunchFailure
		status.Reason += fmt.Sprintf(", killed by signal %d", j.exit.Signal())
	case code == 126 || code == 127:
		status.Reason += fmt.Sprintf(", with exit code %d: the node cannot run allot_path or a command of setup", code)
	case code == exitNoEnd:
		status.Reason += ": squeue failed on the node, so the allocation's end is unknown"
	default:
		status.Reason += fmt.Sprintf(", with exit code %d", code)
	}
	if output == "" {
		status.Reason += "; set the slurm block's output to keep what it printed"
	} else {
		status.Reason += "; see " + strings.ReplaceAll(output, "%j", j.id)
	}
	return status
}
