package interactive

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/allot/allot/e2e/harness"
)

// leave shows the cursor again, and leaves the alternate screen.
const leave = "\x1b[?25h\x1b[?1049l"

func TestNodesAreInColourOnATerminal(t *testing.T) {
	s := harness.New(t)
	s.Allot("up", "--declare", "gpu=2", "--declare", "cpus=8")
	s.WithEnv("NO_COLOR=").StartOnScreen("nodes").Expect("\x1b[2m....").Ends(0)
}

func TestNodesAreWatchedAcrossARestart(t *testing.T) {
	s := harness.New(t)
	server := s.StartServer()
	s.StartWorker("n", "--declare", "gpu=2", "--declare", "cpus=8")
	s.Env = append(s.Env, "NO_COLOR=1")
	board := s.StartOnScreen("nodes", "--watch").Expect("\x1b[?1049h").Expect("2 GPUs: 2 free")
	piped := s.Start("nodes", "--watch").Says("gpu 2/2")
	s.Allot("run", "-d", "--gpu", "0.25", "--tasks", "2", "--", "sleep", "600")
	board.Expect("[######======............] job 1")
	piped.Says("gpu 1.5/2") // it looks at its own times, and could miss the job
	server.Crash()
	board.Expect("waiting for the server")
	piped.Says("waiting for the server")
	s.StartServer()
	s.Allot("cancel", "1")
	board.Expect("2 GPUs: 2 free").Press("d").Expect("n [............][............]").Press("q").Expect(leave).Ends(0)
	s.Await("the table again", func() bool { return strings.Count(piped.Stdout(), "gpu 2/2") > 1 })
	if strings.Contains(piped.Stdout(), "\x1b") || strings.Contains(board.String(), "\x1b[2m") {
		t.Errorf("escapes in %q, or colour in %q", piped.Stdout(), board)
	}
}

func TestAWatchGivesTheTerminalBackOnEachSignal(t *testing.T) {
	s := harness.New(t)
	s.Allot("up")
	s.StartOnScreen("nodes", "-w").Expect("q quits").Press("\x03").Expect(leave).Ends(130)
	board := s.StartOnScreen("nodes", "-w").Expect("q quits").Press("\x1a").Expect(leave)
	s.Await("the terminal to be handed back", board.Restored)
	s.Await("the watch to stop", func() bool {
		stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", board.Pid))
		return strings.Contains(string(stat), ") T")
	})
	board.Signal(syscall.SIGCONT)
	board.Expect("q quits").Signal(syscall.SIGTERM)
	board.Expect(leave).Ends(143)
}
