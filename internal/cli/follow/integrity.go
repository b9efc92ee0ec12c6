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

// integrity tracks how the printed output differs from what the tasks would print in one undisturbed
// run. It is whole if missing, cutShort and repeated are all zero.
type integrity struct {
	missing  int64 // bytes that tasks wrote, and that were not printed
	cutShort int   // attempts that had printed and were lost with no result, so that more may be missing
	repeated int64 // bytes of attempts whose task printed again after a restart that nobody asked for

	// earlier has, for each task that may yet start again, its last attempt that printed something.
	earlier map[taskKey]earlierAttempt
	// disturbed says for each stage whether its latest setback was an eviction or a loss, and not a
	// failure or a time limit. If it was, the restart of a gang's other members counts as one that nobody
	// asked for.
	disturbed map[string]bool
	// noRetries has the stages that are known to have asked for no retries. A failed task of such a stage
	// starts again only if the failure is blamed on its node.
	noRetries map[string]bool
	// restartsExpected says that only missing bytes count against the output, and restarts do not.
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

// submitted records which of a job's stages have asked for retries.
func (in *integrity) submitted(spec *job.Spec) {
	for i := range spec.Stages {
		stage := &spec.Stages[i]
		in.noRetries[stage.Name] = stage.Retries == 0 && !stage.Gang
	}
}

// ownBytes returns the size of a chunk without the lines that a supervisor adds to stderr, such as its
// warning of an eviction. Those are not output that a restart could repeat.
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

// ended records the end of an attempt, of whose own output shown bytes were printed.
func (in *integrity) ended(attempt *allotv1.Attempt, shown int64) {
	if in.restartsExpected {
		return
	}
	outcome := convert.OutcomeFromAPI(attempt.GetOutcome())
	switch outcome {
	case job.OutcomeEvicted, job.OutcomeLost:
		in.disturbed[attempt.GetStage()] = true
	case job.OutcomeFailed, job.OutcomeRequeued:
		in.disturbed[attempt.GetStage()] = false
	default:
	}
	if shown == 0 {
		return
	}
	if outcome == job.OutcomeLost && attempt.ExitCode == nil {
		in.cutShort++
	}
	// A task that has succeeded starts again only in a gang. Those with an index beyond any gang's are not
	// remembered, which bounds the memory for a large array.
	if outcome != job.OutcomeSucceeded || attempt.GetTask() < job.MaxGangMembers {
		in.earlier[taskKey{attempt.GetStage(), attempt.GetTask()}] = earlierAttempt{outcome, shown}
	}
}

// startedPrinting records an attempt's first output. The output of its task's earlier attempt then
// counts as repeated, unless the user asked for the restart.
func (in *integrity) startedPrinting(attempt *allotv1.Attempt) {
	task := taskKey{attempt.GetStage(), attempt.GetTask()}
	earlier := in.earlier[task]
	delete(in.earlier, task)
	switch earlier.outcome {
	case job.OutcomeEvicted, job.OutcomeLost:
		in.repeated += earlier.shown
	case job.OutcomeFailed:
		if in.noRetries[task.stage] {
			in.repeated += earlier.shown
		}
	case job.OutcomeCancelled, job.OutcomeSucceeded:
		if in.disturbed[task.stage] {
			in.repeated += earlier.shown
		}
	default:
	}
}

// checkLog returns an error if some stored output is missing. Restarts do not count, since a log is
// meant to hold every attempt.
func (in *integrity) checkLog() error { return notWhole(in.gaps()) }

// checkRun returns an error unless the output is that of exactly one run of each task.
func (in *integrity) checkRun() error {
	faults := in.gaps()
	if in.repeated > 0 {
		faults = append(faults, fmt.Sprintf("%d bytes were printed before a restart and may be repeated (`allot logs --attempt N` prints one attempt)", in.repeated))
	}
	return notWhole(faults)
}

func (in *integrity) gaps() (faults []string) {
	if in.missing > 0 {
		faults = append(faults, fmt.Sprintf("%d bytes are missing", in.missing))
	}
	if in.cutShort > 0 {
		faults = append(faults, fmt.Sprintf("the last bytes of %s may never have left the node", report.Count(in.cutShort, "lost attempt")))
	}
	return faults
}

func notWhole(faults []string) error {
	if len(faults) == 0 {
		return nil
	}
	return errors.New("the output is not whole: " + strings.Join(faults, "; "))
}
