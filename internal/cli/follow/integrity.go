package follow

import (
	"bytes"
	"errors"
	"fmt"
	"hash/crc32"
	"strings"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/protocol/convert"
	"github.com/allot/allot/internal/protocol/report"
)

// integrity tracks how the printed output differs from what the tasks would print in one undisturbed
// run. A task that starts again and begins with another line has gone on from where it was, which is no fault.
type integrity struct {
	missing  int64 // bytes that tasks wrote, and that were not printed
	cutShort int   // attempts that had printed and were lost with no result, so that more may be missing
	repeated int64 // bytes of stdout that were printed once more, after an eviction or a loss
	retried  int64 // the same after a failure in a stage without retries: one of its node's, or before `allot retry`

	// earlier has, for each task that may yet start again, its last attempt that printed to stdout.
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
	stdout  printout
}

// printout is the length of some output, and the length and the checksum of its first line.
type printout struct {
	bytes, opening int64
	sum            uint32
	lineEnded      bool
}

func (p printout) with(data []byte) printout {
	p.bytes += int64(len(data))
	if !p.lineEnded {
		line, _, ended := bytes.Cut(data, []byte("\n"))
		p.opening, p.sum, p.lineEnded = p.opening+int64(len(line)), crc32.Update(p.sum, crc32.IEEETable, line), ended
	}
	return p
}

// beginsLike reports whether data, which follows p, completes a copy of the first line of earlier.
func (p printout) beginsLike(earlier printout, data []byte) bool {
	rest := earlier.opening - p.bytes
	if earlier.lineEnded {
		rest++
	}
	if rest <= 0 || rest > int64(len(data)) {
		return false
	}
	p = p.with(data[:rest])
	return p.opening == earlier.opening && p.sum == earlier.sum && p.lineEnded == earlier.lineEnded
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
// warning of an eviction.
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

// ended records the end of an attempt.
func (in *integrity) ended(attempt *allotv1.Attempt, out *attemptOutput) {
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
	if out.shown > 0 && outcome == job.OutcomeLost && attempt.ExitCode == nil {
		in.cutShort++
	}
	// A task that has succeeded starts again only in a gang. Those with an index beyond any gang's are not
	// remembered, which bounds the memory for a large array.
	if out.stdout.bytes > 0 && (outcome != job.OutcomeSucceeded || attempt.GetTask() < job.MaxGangMembers) {
		in.earlier[taskKey{attempt.GetStage(), attempt.GetTask()}] = earlierAttempt{outcome, out.stdout}
	}
}

// printed records an attempt's next bytes of stdout. If it begins as its task's earlier attempt did, it has
// started afresh, and all that the earlier one printed counts as repeated,
// unless the user asked for the restart.
func (in *integrity) printed(out *attemptOutput, data []byte) {
	task := taskKey{out.attempt.GetStage(), out.attempt.GetTask()}
	if out.stdout.bytes == 0 && len(data) > 0 {
		out.earlier = in.earlier[task]
		delete(in.earlier, task)
	}
	before, earlier := out.stdout, out.earlier.stdout
	out.stdout = before.with(data)
	if !before.beginsLike(earlier, data) {
		return
	}
	switch out.earlier.outcome {
	case job.OutcomeEvicted, job.OutcomeLost:
		in.repeated += earlier.bytes
	case job.OutcomeFailed:
		if in.noRetries[task.stage] {
			in.retried += earlier.bytes
		}
	case job.OutcomeCancelled, job.OutcomeSucceeded:
		if in.disturbed[task.stage] {
			in.repeated += earlier.bytes
		}
	default:
	}
}

// repeats returns the bytes that were printed twice although nobody asked for a restart.
func (in *integrity) repeats(userRetried bool) int64 {
	if userRetried {
		return in.repeated
	}
	return in.repeated + in.retried
}

// checkLog returns an error if some stored output is missing. Restarts do not count, since a log is
// meant to hold every attempt.
func (in *integrity) checkLog() error {
	faults := in.gaps()
	if in.cutShort > 0 {
		faults = append(faults, fmt.Sprintf("the last bytes of %s may never have left the node", report.Count(in.cutShort, "lost attempt")))
	}
	return notWhole(faults)
}

// checkRun returns an error if output is missing, or if some bytes are repeated. The end of a lost attempt
// does not count, since the task's next attempt does that work again.
func (in *integrity) checkRun(repeated int64) error {
	faults := in.gaps()
	if repeated > 0 {
		faults = append(faults, fmt.Sprintf("%d bytes were printed before a restart and again after it (`allot logs --attempt N` prints one attempt)", repeated))
	}
	return notWhole(faults)
}

func (in *integrity) gaps() []string {
	if in.missing == 0 {
		return nil
	}
	return []string{fmt.Sprintf("%d bytes are missing", in.missing)}
}

func notWhole(faults []string) error {
	if len(faults) == 0 {
		return nil
	}
	return errors.New("the output is not whole: " + strings.Join(faults, "; "))
}
