package interactive

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/allot/allot/e2e/harness"
)

// visible returns the lines that stay on a terminal which was sent raw.
func visible(raw string) []string {
	erased := regexp.MustCompile(`[^\n]*\r\x1b\[K`)
	return strings.Split(strings.ReplaceAll(erased.ReplaceAllString(raw, ""), "\r\n", "\n"), "\n")
}

func TestProgressBarLeavesOutputWhole(t *testing.T) {
	s := harness.New(t)
	s.Allot("up", "--declare", "cpus=4")
	run, _, drained := s.StartOnTerminal("run", "--tasks", "8", "sh", "-c",
		`printf 'task {index} '; if [ {index} -ge 6 ]; then `+harness.UntilReleased+`; fi; echo out; echo task {index} err >&2`)
	s.Await("the bar", func() bool { return strings.Contains(s.Read("screen"), "] 6/8 done, 2 running") })
	s.Release()
	run.Exits(0)
	<-drained

	lines := visible(s.Read("screen"))
	summary, cursor := lines[len(lines)-2], lines[len(lines)-1]
	if !strings.HasPrefix(summary, "allot: job 1 succeeded") || cursor != "" {
		t.Errorf("the screen ends with %q and %q", summary, cursor)
	}
	var want []string
	for i := range 8 {
		want = append(want, fmt.Sprintf("task %d err", i), fmt.Sprintf("task %d out", i))
	}
	if diff := cmp.Diff(want, slices.Sorted(slices.Values(lines[:len(lines)-2]))); diff != "" {
		t.Errorf("the screen (-want +got):\n%s", diff)
	}
}

func TestCtrlCOnATerminalReachesOnlyTheClient(t *testing.T) {
	s := harness.New(t)
	run, keyboard, _ := s.StartOnTerminal("run", "sh", "-c", "echo $$ > pid; exec sleep 600")
	s.AwaitPid("pid")
	_, err := keyboard.Write([]byte{'C' - '@'})
	s.Check(err)
	run.Exits(143)
	if job := s.Show("1"); job.State != "cancelled" {
		t.Errorf("the job is %s", job.State)
	}
}
