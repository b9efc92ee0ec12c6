package follow

import (
	"io"
	"strings"
	"testing"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/cli/client"
	"github.com/allot/allot/internal/cli/term"
)

func TestNoteOnAFailureNamesOnlyAFailingExitCode(t *testing.T) {
	for code, want := range map[int32]string{
		143: "allot: task 1.0 failed with exit code 143: out of time\n",
		0:   "allot: task 1.0 failed: out of time\n",
	} {
		var notes strings.Builder
		printer := newPrinter(&term.Console{Writers: [2]io.Writer{io.Discard, &notes}}, client.Ref{Job: 1}, Style{})
		attempt := &allotv1.Attempt{Job: 1, Number: 1, Outcome: allotv1.Outcome_OUTCOME_FAILED, ExitCode: &code, Note: "out of time"}
		printer.started(attempt)
		printer.ended(attempt)
		if notes.String() != want {
			t.Errorf("got %q, want %q", notes.String(), want)
		}
	}
}
