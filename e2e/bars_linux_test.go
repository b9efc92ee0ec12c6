package e2e

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
)

func TestNodesAreWatchedAcrossARestart(t *testing.T) {
	const leave = "\x1b[?25h\x1b[?1049l"
	s := newSandbox(t)
	s.env = append(s.env, "NO_COLOR=")
	server := s.startServer()
	s.startWorker("n", "--declare", "gpu=2", "--declare", "cpus=8")
	s.atScreen("nodes").expect("\x1b[2m....").ends(0)

	s.env = append(s.env, "NO_COLOR=1")
	board := s.atScreen("nodes", "--watch").expect("\x1b[?1049h").expect("2 GPUs: 2 free")
	piped := s.start("nodes", "--watch").says("gpu 2/2")
	s.allot("run", "-d", "--gpu", "0.25", "--tasks", "2", "--", "sleep", "600")
	board.expect("[######======............] job 1")
	piped.says("gpu 1.5/2") // it looks at its own times, and could miss the job
	server.crash()
	board.expect("waiting for the server")
	piped.says("waiting for the server")
	s.startServer()
	s.allot("cancel", "1")
	board.expect("2 GPUs: 2 free").press("d").expect("n [............][............]").press("q").expect(leave).ends(0)
	s.await("the table again", func() bool { return strings.Count(piped.stdout(), "gpu 2/2") > 1 })
	if strings.Contains(piped.stdout(), "\x1b") || strings.Contains(board.String(), "\x1b[2m") {
		t.Errorf("escapes in %q, or colour in %q", piped.stdout(), board)
	}

	s.atScreen("nodes", "-w").expect("q quits").press("\x03").expect(leave).ends(130)
	board = s.atScreen("nodes", "-w").expect("q quits").press("\x1a").expect(leave)
	s.await("the terminal to be handed back", board.restored)
	s.await("the watch to stop", func() bool {
		stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", board.Process.Pid))
		return strings.Contains(string(stat), ") T")
	})
	board.signal(syscall.SIGCONT)
	board.expect("q quits").signal(syscall.SIGTERM)
	board.expect(leave).ends(143)
}
