package follow

import (
	"bytes"
	"errors"
	"fmt"
	"strings"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/protocol/convert"
	"github.com/allot/allot/internal/protocol/report"
)

// integrity is how a transcript differs from what its tasks would print in one undisturbed run.
type integrity struct {
	missing  int64 // bytes that were printed, and are not in it
	cutShort int   // attempts that had printed and were lost with no result, so that more may be missing
	repeated int64 // bytes of attempts whose task printed again after a restart that nobody asked for

	// earlier has the last attempt that printed, of each task that may yet start again.
	earlier map[taskKey]earlierAttempt
	// disturbed says of each stage whether its latest setback was an eviction or a loss,
	// and not a failure or a time limit. That is then why a gang's other members start again.
	disturbed map[string]bool
	// noRetries has the stages that are known to have asked for none. A task of theirs
	// that fails starts again only if the failure is put down to its node.
	noRetries map[string]bool
	// restartsExpected says that only missing bytes count, and nothing that a restart does.
	restartsExpected bool
}

type taskKey struct {
	stage string
	index int64
}

type earlierAttempt struct {
	outcome job.Outcome
	shown   int64
}

func newIntegrity() integrity {
	return integrity{earlier: map[taskKey]earlierAttempt{}, disturbed: map[string]bool{}, noRetries: map[string]bool{}}
}

// submitted takes in what the user asked for.
func (d *integrity) submitted(spec *job.Spec) {
	for i := range spec.Stages {
		stage := &spec.Stages[i]
		d.noRetries[stage.Name] = stage.Retries == 0 && !stage.Gang
	}
}

// ownBytes counts a chunk without the lines that a supervisor adds to stderr, such as
// its warning of an eviction. Those are not output that a restart could repeat.
func ownBytes(chunk *allotv1.Output) int64 {
	own := len(chunk.GetData())
	if chunk.GetStderr() {
		for line := range bytes.Lines(chunk.GetData()) {
			if bytes.HasPrefix(line, []byte("allot: ")) {
				own -= len(line)
			}
		}
	}
	return int64(own)
}

// ended takes in an attempt of which so many bytes were shown.
func (d *integrity) ended(attempt *allotv1.Attempt, shown int64) {
	if d.restartsExpected {
		return
	}
	outcome := convert.OutcomeFromAPI(attempt.GetOutcome())
	switch outcome {
	case job.OutcomeEvicted, job.OutcomeLost:
		d.disturbed[attempt.GetStage()] = true
	case job.OutcomeFailed, job.OutcomeRequeued:
		d.disturbed[attempt.GetStage()] = false
	default:
	}
	if shown == 0 {
		return
	}
	if outcome == job.OutcomeLost && attempt.ExitCode == nil {
		d.cutShort++
	}
	// Only in a gang does a task that has succeeded start again, so a vast array is not remembered.
	if outcome != job.OutcomeSucceeded || attempt.GetTask() < job.MaxGangMembers {
		d.earlier[taskKey{attempt.GetStage(), attempt.GetTask()}] = earlierAttempt{outcome, shown}
	}
}

// startedPrinting takes in that an attempt has begun to print.
func (d *integrity) startedPrinting(attempt *allotv1.Attempt) {
	task := taskKey{attempt.GetStage(), attempt.GetTask()}
	earlier := d.earlier[task]
	delete(d.earlier, task)
	switch earlier.outcome {
	case job.OutcomeEvicted, job.OutcomeLost:
		d.repeated += earlier.shown
	case job.OutcomeFailed:
		if d.noRetries[task.stage] {
			d.repeated += earlier.shown
		}
	case job.OutcomeCancelled, job.OutcomeSucceeded:
		if d.disturbed[task.stage] {
			d.repeated += earlier.shown
		}
	default:
	}
}

// checkLog returns why stored output is not whole, or nil. A log is meant to hold every attempt.
func (d *integrity) checkLog() error { return notWhole(d.gaps()) }

// checkRun returns why the output is not that of one run of each task, or nil.
func (d *integrity) checkRun() error {
	faults := d.gaps()
	if d.repeated > 0 {
		faults = append(faults, fmt.Sprintf("%d bytes were printed before a restart and may be repeated (`allot logs --attempt N` prints one attempt)", d.repeated))
	}
	return notWhole(faults)
}

func (d *integrity) gaps() (faults []string) {
	if d.missing > 0 {
		faults = append(faults, fmt.Sprintf("%d bytes are missing", d.missing))
	}
	if d.cutShort > 0 {
		faults = append(faults, fmt.Sprintf("the last bytes of %s may never have left the node", report.Count(d.cutShort, "lost attempt")))
	}
	return faults
}

func notWhole(faults []string) error {
	if len(faults) == 0 {
		return nil
	}
	return errors.New("the output is not whole: " + strings.Join(faults, "; "))
}
