//go:build integration

package recovery

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"

	"connectrpc.com/connect"

	"github.com/allot/allot/e2e/harness"
)

// startOnSmallDisk starts a server whose home is a file system of 24 MiB, in a
// mount namespace of its own. It returns the path by which others reach that home.
func startOnSmallDisk(s *harness.Sandbox) (server *harness.Process, home string) {
	s.Check(os.Mkdir(s.Path("small"), 0o700))
	cmd := exec.Command("unshare", "--map-root-user", "--mount", "sh", "-c", `mount -t tmpfs -o size=24m,mode=700 none "$ALLOT_HOME" && exec allot server`)
	cmd.Dir, cmd.Env = s.Dir, slices.Concat(s.Env, []string{"ALLOT_HOME=" + s.Path("small")})
	server = s.Launch(cmd).Says("serving")
	home = fmt.Sprintf("/proc/%d/root%s", server.Pid, s.Path("small"))
	s.Env = append(s.Env, "ALLOT_SERVER=unix://"+home+"/allot.sock")
	return server, home
}

func TestOutputCannotFillTheDisk(t *testing.T) {
	s := harness.New(t)
	server, home := startOnSmallDisk(s)
	s.StartWorker("n", "--declare", "cpus=4")
	s.Check(os.WriteFile(home+"/filler", make([]byte, 14<<20), 0o600)) // so that the disk ends before the budget does
	s.Allot("run", "-d", "sh", "-c", "head -c 40000000 /dev/zero; "+harness.UntilReleased)
	server.Says("the disk is nearly full")

	s.Allot("run", "true")
	s.Allot("cancel", "1")
	s.Await("the cancel", func() bool { return s.Show("1").State == "cancelled" })
	s.Start("logs", "1").Exits(1).Says("disk was full")
	if strings.Contains(server.Stderr(), "cannot use the database") {
		t.Error(server)
	}
}

func TestAServerOutlastsAFullDisk(t *testing.T) {
	s := harness.New(t)
	server, home := startOnSmallDisk(s)
	s.StartWorker("n", "--declare", "cpus=1")
	run := s.Start("run", "sh", "-c", "echo $$; "+harness.UntilReleased+"; echo $$").Says("\n")
	if err := os.WriteFile(home+"/filler", make([]byte, 24<<20), 0o600); !errors.Is(err, syscall.ENOSPC) {
		t.Fatalf("filling the disk: %v", err)
	}

	acknowledged := 1
	for ; ; acknowledged++ {
		if _, err := harness.SubmitOnce(t.Context(), home); err != nil {
			if connect.CodeOf(err) != connect.CodeUnavailable || !strings.Contains(err.Error(), "disk is full") {
				t.Errorf("a submission got %v", err)
			}
			break
		}
	}
	server.Says("disk is full")
	s.Release()
	s.Check(os.Remove(home + "/filler"))

	if pids := strings.Fields(run.Exits(0).Stdout()); len(pids) != 2 || pids[0] != pids[1] {
		t.Errorf("the task printed %q", pids)
	}
	if jobs := harness.Query[[]harness.Job](s, "jobs", "--all"); len(jobs) != acknowledged {
		t.Errorf("%d jobs were acknowledged, and there are %+v", acknowledged, jobs)
	}
}

func TestANodeWithAFullDiskFailsNoTask(t *testing.T) {
	s := harness.New(t)
	s.StartServer()
	s.Check(os.Mkdir(s.Path("small"), 0o700))
	cmd := s.Program("unshare", "--map-root-user", "--mount", "sh", "-c",
		`mount -t tmpfs -o size=8m,mode=700 none "$ALLOT_HOME" && exec allot worker --node-name sick --declare cpus=4`)
	cmd.Env = slices.Concat(s.Env, []string{"ALLOT_HOME=" + s.Path("small"), "ALLOT_SERVER=unix://" + s.Path("home/allot.sock")})
	filler := fmt.Sprintf("/proc/%d/root%s/filler", s.Launch(cmd).Pid, s.Path("small"))
	s.Await("the node", func() bool { return s.Node("sick").State == "ready" })
	if err := os.WriteFile(filler, make([]byte, 8<<20), 0o600); !errors.Is(err, syscall.ENOSPC) {
		t.Fatalf("filling the disk: %v", err)
	}

	s.Check(os.Mkdir(s.Path("code"), 0o700))
	s.Write("code/task", "#!/bin/sh\necho ran\n")
	submit := s.Command("run", "--snapshot", "--retries", "0", "--tasks", "20", "./task")
	submit.Dir = s.Path("code")
	sweep := s.Launch(submit)
	s.AwaitShown("disk is nearly full", "nodes")
	s.Await("the job", func() bool { return len(harness.Query[[]harness.Job](s, "jobs", "--all")) > 0 })
	s.AwaitShown("disk is nearly full", "why", "1")

	s.Check(os.Remove(filler))
	if lines := harness.SortedLines(sweep.Exits(0).Stdout()); len(lines) != 20 {
		t.Errorf("the tasks printed %q", lines)
	}
}
