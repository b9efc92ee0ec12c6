package follow

import (
	"fmt"
	"io"
	"strconv"
	"strings"
	"testing"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/cli/client"
	"github.com/allot/allot/internal/cli/term"
	"github.com/allot/allot/internal/model/job"
)

// replay feeds a printer with attempts such as "0:5:EVICTED": the task, the bytes that it prints, and its outcome.
// Text in place of the number is what it prints, a byte at a time, with | for a line break.
func replay(attempts string, stages ...job.Stage) *integrity {
	t := newPrinter(&term.Console{Writers: [2]io.Writer{io.Discard, io.Discard}}, client.Ref{Job: 1}, Style{})
	t.integrity.submitted(&job.Spec{Stages: stages})
	for id, text := range strings.Fields(attempts) {
		parts := strings.Split(strings.ReplaceAll(text, "|", "\n"), ":")
		task, _ := strconv.ParseInt(parts[0], 10, 64)
		size, err := strconv.Atoi(parts[1])
		attempt := &allotv1.Attempt{Id: int64(id), Task: task, Outcome: allotv1.Outcome(allotv1.Outcome_value["OUTCOME_"+parts[2]])}
		t.started(attempt)
		if err != nil {
			size = len(parts[1])
			for at := range size {
				t.output(&allotv1.Output{Attempt: attempt.Id, Offset: int64(at), Data: []byte{parts[1][at]}})
			}
		} else if size > 0 {
			t.output(&allotv1.Output{Attempt: attempt.Id, Data: make([]byte, size)})
		}
		t.output(&allotv1.Output{Attempt: attempt.Id, Offset: int64(size), Stderr: true, Data: []byte("allot: a warning\n")})
		t.ended(attempt)
	}
	return &t.integrity
}

func TestOnlyARestartThatNobodyAskedForMakesARunIncomplete(t *testing.T) {
	for attempts, want := range map[string]int64{
		"0:5:EVICTED 0:9:SUCCEEDED":                                        5,
		"0:5:EVICTED 0:0:EVICTED 0:6:LOST 0:9:SUCCEEDED":                   11,
		"0:ab:EVICTED 0:abcd:SUCCEEDED":                                    2,
		"0:start,1:EVICTED 0:start,2:SUCCEEDED":                            0, // it went on from a checkpoint
		"0:head|r1|bye|:EVICTED 0:head|r7|r8|:SUCCEEDED":                   12,
		"0:step1|a|:EVICTED 0:step10|a|:SUCCEEDED":                         0,
		"0:start,1:LOST 0:end:SUCCEEDED":                                   0,
		"0:0:EVICTED 0:9:SUCCEEDED":                                        0,
		"0:5:EVICTED 0:0:SUCCEEDED":                                        0,
		"0:5:EVICTED 1:9:SUCCEEDED":                                        0,
		"0:5:FAILED 0:9:SUCCEEDED":                                         0,
		"0:5:REQUEUED 0:9:SUCCEEDED":                                       0,
		"0:5:CANCELLED 1:3:SUCCEEDED 2:0:LOST 0:9:SUCCEEDED 1:9:SUCCEEDED": 8, // a gang
		"0:0:LOST 0:5:SUCCEEDED 1:0:REQUEUED 0:9:SUCCEEDED":                0,
		"0:5:CANCELLED 1:0:FAILED 0:9:SUCCEEDED":                           0,
	} {
		in := replay(attempts)
		if in.repeated != want || (in.checkRun(in.repeats(false)) != nil) != (want > 0) {
			t.Errorf("%s: %d bytes are repeated, want %d; %v", attempts, in.repeated, want, in.checkRun(in.repeats(false)))
		}
	}
}

func TestAnotherTryAfterAFailureIsAskedForByRetriesOrRetry(t *testing.T) {
	for retries, want := range []int64{5, 0} {
		if in := replay("0:5:FAILED 0:9:SUCCEEDED", job.Stage{Retries: retries}); in.repeats(false) != want || in.repeats(true) != 0 {
			t.Errorf("with %d retries %d bytes are repeated, want %d; and %d after `allot retry`", retries, in.repeats(false), want, in.repeats(true))
		}
	}
}

func TestALogIsWholeWithEveryAttemptButNotWithALostEnd(t *testing.T) {
	if err := replay("0:5:EVICTED 0:0:LOST 0:9:SUCCEEDED").checkLog(); err != nil {
		t.Error(err)
	}
	if err := replay("0:5:LOST 0:9:SUCCEEDED").checkLog(); !strings.Contains(fmt.Sprint(err), "1 lost attempt") {
		t.Errorf("got %v", err)
	}
}
