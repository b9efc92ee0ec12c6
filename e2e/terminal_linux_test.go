package e2e

import (
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"
)

const terminalWidth = 60

// onTerminal starts allot on a terminal of its own. All that the terminal is
// sent goes to the file "screen"; drained is closed once that is complete.
func (s *sandbox) onTerminal(args ...string) (run *process, keyboard io.Writer, drained <-chan struct{}) {
	master, terminal := s.openTerminal()
	defer terminal.Close()
	screen, err := os.Create(s.path("screen"))
	s.check(err)

	cmd := s.command(args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = terminal, terminal, terminal
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
	run = s.launch(cmd)
	done := make(chan struct{})
	go func() {
		_, _ = io.Copy(screen, master) // it ends with EIO when allot exits
		_ = screen.Close()
		close(done)
	}()
	return run, master, done
}

// visible returns the lines that stay on a terminal which was sent raw.
func visible(raw string) []string {
	erased := regexp.MustCompile(`[^\n]*\r\x1b\[K`)
	return strings.Split(strings.ReplaceAll(erased.ReplaceAllString(raw, ""), "\r\n", "\n"), "\n")
}

func TestProgressBarLeavesOutputWhole(t *testing.T) {
	s := newSandbox(t)
	s.allot("up", "--declare", "cpus=4")
	run, _, drained := s.onTerminal("run", "--tasks", "8", "sh", "-c",
		`printf 'task {index} '; if [ {index} -ge 6 ]; then `+hold+`; fi; echo out; echo task {index} err >&2`)
	s.await("the bar", func() bool { return strings.Contains(s.read("screen"), "] 6/8 done, 2 running") })
	s.release()
	run.exits(0)
	<-drained

	lines := visible(s.read("screen"))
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
	s := newSandbox(t)
	run, keyboard, _ := s.onTerminal("run", "sh", "-c", "echo $$ > pid; exec sleep 600")
	s.awaitPid("pid")
	_, err := keyboard.Write([]byte{'C' - '@'})
	s.check(err)
	run.exits(143)
	if job := s.show("1"); job.State != "cancelled" {
		t.Errorf("the job is %s", job.State)
	}
}
