//go:build integration

package e2e

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"
	"testing"
)

func TestANodeWithAFullDiskFailsNoTask(t *testing.T) {
	s := newSandbox(t)
	s.startServer()
	s.check(os.Mkdir(s.path("small"), 0o700))
	cmd := s.peer("unshare", "--map-root-user", "--mount", "sh", "-c",
		`mount -t tmpfs -o size=8m,mode=700 none "$ALLOT_HOME" && exec allot worker --node-name sick --declare cpus=4`)
	cmd.Env = slices.Concat(s.env, []string{"ALLOT_HOME=" + s.path("small"), "ALLOT_SERVER=unix://" + s.path("home/allot.sock")})
	filler := fmt.Sprintf("/proc/%d/root%s/filler", s.launch(cmd).Process.Pid, s.path("small"))
	s.await("the node", func() bool { return s.node("sick").State == "ready" })
	if err := os.WriteFile(filler, make([]byte, 8<<20), 0o600); !errors.Is(err, syscall.ENOSPC) {
		t.Fatalf("filling the disk: %v", err)
	}

	s.check(os.Mkdir(s.path("code"), 0o700))
	s.write("code/task", "#!/bin/sh\necho ran\n")
	submit := s.command("run", "--snapshot", "--retries", "0", "--tasks", "20", "./task")
	submit.Dir = s.path("code")
	sweep := s.launch(submit)
	s.awaitShown("disk is nearly full", "nodes")
	s.await("the job", func() bool { return len(query[[]shownJob](s, "jobs", "--all")) > 0 })
	s.awaitShown("disk is nearly full", "why", "1")

	s.check(os.Remove(filler))
	if lines := sortedLines(sweep.exits(0).stdout()); len(lines) != 20 {
		t.Errorf("the tasks printed %q", lines)
	}
}
