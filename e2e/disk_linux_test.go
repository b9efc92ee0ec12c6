//go:build integration

package e2e

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"

	"connectrpc.com/connect"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/cli/client"
	"github.com/allot/allot/internal/files/home"
)

// startOnSmallDisk starts a server whose home is a file system of 24 MiB, in a
// mount namespace of its own. It returns the path by which others reach that home.
func (s *sandbox) startOnSmallDisk() (server *process, home string) {
	s.check(os.Mkdir(s.path("small"), 0o700))
	cmd := exec.Command("unshare", "--map-root-user", "--mount", "sh", "-c", `mount -t tmpfs -o size=24m,mode=700 none "$ALLOT_HOME" && exec allot server`)
	cmd.Dir, cmd.Env = s.dir, slices.Concat(s.env, []string{"ALLOT_HOME=" + s.path("small")})
	server = s.launch(cmd).says("serving")
	home = fmt.Sprintf("/proc/%d/root%s", server.Process.Pid, s.path("small"))
	s.env = append(s.env, "ALLOT_SERVER=unix://"+home+"/allot.sock")
	return server, home
}

func TestOutputCannotFillTheDisk(t *testing.T) {
	s := newSandbox(t)
	server, home := s.startOnSmallDisk()
	s.startWorker("n", "--declare", "cpus=4")
	s.check(os.WriteFile(home+"/filler", make([]byte, 14<<20), 0o600)) // so that the disk ends before the budget does
	s.allot("run", "-d", "sh", "-c", "head -c 40000000 /dev/zero; "+hold)
	server.says("the disk is nearly full")

	s.allot("run", "true")
	s.allot("cancel", "1")
	s.await("the cancel", func() bool { return s.show("1").State == "cancelled" })
	s.start("logs", "1").exits(1).says("disk was full")
	if strings.Contains(server.stderr(), "cannot use the database") {
		t.Error(server)
	}
}

func TestAServerOutlastsAFullDisk(t *testing.T) {
	s := newSandbox(t)
	server, home := s.startOnSmallDisk()
	s.startWorker("n", "--declare", "cpus=1")
	run := s.start("run", "sh", "-c", "echo $$; "+hold+"; echo $$").says("\n")
	if err := os.WriteFile(home+"/filler", make([]byte, 24<<20), 0o600); !errors.Is(err, syscall.ENOSPC) {
		t.Fatalf("filling the disk: %v", err)
	}

	acknowledged := 1
	for ; ; acknowledged++ {
		if _, err := submitOnce(t.Context(), home); err != nil {
			if connect.CodeOf(err) != connect.CodeUnavailable || !strings.Contains(err.Error(), "disk is full") {
				t.Errorf("a submission got %v", err)
			}
			break
		}
	}
	server.says("disk is full")
	s.release()
	s.check(os.Remove(home + "/filler"))

	if pids := strings.Fields(run.exits(0).stdout()); len(pids) != 2 || pids[0] != pids[1] {
		t.Errorf("the task printed %q", pids)
	}
	if jobs := query[[]shownJob](s, "jobs", "--all"); len(jobs) != acknowledged {
		t.Errorf("%d jobs were acknowledged, and there are %+v", acknowledged, jobs)
	}
}

// submitOnce submits a job to the server in a home and, unlike allot, does not try again.
func submitOnce(ctx context.Context, dir string) (*allotv1.SubmitJobResponse, error) {
	api := client.New(client.InHome(home.Home(dir)))
	defer api.Close()
	return api.SubmitJob(ctx, &allotv1.SubmitJobRequest{Spec: &allotv1.JobSpec{Stages: []*allotv1.StageSpec{{Command: []string{"true"}}}}})
}
