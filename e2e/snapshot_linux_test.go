package e2e

import (
	"bytes"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// inProject runs allot in the folder "project", which has one script.
func (s *sandbox) inProject(args ...string) *process {
	s.Helper()
	s.check(os.MkdirAll(s.path("project"), 0o755))
	s.write("project/main.sh", "echo submitted\n")
	cmd := s.command(args...)
	cmd.Dir = s.path("project")
	return s.launch(cmd)
}

func (s *sandbox) matches(pattern string) []string {
	paths, err := filepath.Glob(s.path(pattern))
	s.check(err)
	return paths
}

func (s *sandbox) awaitMatches(pattern string, n int) {
	s.Helper()
	s.await(pattern, func() bool { return len(s.matches(pattern)) == n })
}

const (
	storedSnapshots = "home/snapshots/*/*"
	cachedSnapshots = "home/workers/n/snapshots/*"
	snapshotCopies  = "home/workers/n/copies/*"
)

func TestASnapshotOutlivesCrashes(t *testing.T) {
	s := newSandbox(t)
	s.write("server.yaml", "")
	server := s.startServer("--config", "server.yaml")
	s.inProject("run", "-d", "--snapshot", "sh", "-c", "sh main.sh; until [ -e "+s.path("released")+" ]; do sleep 0.05; done; sh main.sh").exits(0)
	server.crash()
	s.check(os.RemoveAll(s.path("project")))
	s.startServer("--config", "server.yaml")
	worker := s.startWorker("n", "--declare", "cpus=4")
	s.start("logs", "-f", "1").says("submitted")

	// The next worker keeps the copy that is in use, and no other.
	s.crashWorker("n", worker)
	s.check(os.MkdirAll(s.path("home/workers/n/copies/99-STALE/deep"), 0o700))
	s.startWorker("n", "--declare", "cpus=4")
	s.awaitMatches("home/workers/n/copies/99-*", 0)
	s.release()
	s.allot("wait", "1")
	s.wantOutput("submitted\nsubmitted\n", "logs", "1")
	s.awaitMatches(snapshotCopies, 0)
}

func TestSnapshotsGoWithTheirJobs(t *testing.T) {
	s := newSandbox(t)
	s.write("server.yaml", "retention: 1s")
	s.startServer("--config", "server.yaml")
	s.startWorker("n", "--declare", "cpus=4")
	s.inProject("run", "--snapshot", "sh", "-c", "sh main.sh; exec sleep 600").says("submitted")
	stored, cached := s.matches(storedSnapshots), s.matches(cachedSnapshots)
	s.write("project/more", "for a job that ends")
	s.inProject("run", "--snapshot", "true").exits(0)
	s.write("project/more", "for a job that is refused")
	s.inProject("run", "--snapshot", "--gpu", "1", "true").exits(125)
	s.awaitMatches(storedSnapshots, 1)
	s.awaitMatches(cachedSnapshots, 1)
	if s.matches(storedSnapshots)[0] != stored[0] || s.matches(cachedSnapshots)[0] != cached[0] {
		t.Error("the running job's snapshot was removed")
	}
	s.allot("cancel", "1")
	s.awaitMatches(storedSnapshots, 0)
	s.awaitMatches(cachedSnapshots, 0)
}

func TestALostSnapshotFailsItsTasksUntilItIsUploadedAgain(t *testing.T) {
	for name, test := range map[string]struct {
		advice string
		lose   func(archive string) error
	}{
		"removed": {"its file was removed", os.Remove},
		"damaged": {"submit any job from the same files", func(archive string) error {
			data, err := os.ReadFile(archive)
			return errors.Join(err, os.WriteFile(archive, bytes.ToUpper(data), 0o600))
		}},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSandbox(t)
			s.startServer()
			s.inProject("run", "-d", "--snapshot", "sh", "main.sh").exits(0)
			s.check(test.lose(s.matches(storedSnapshots)[0]))
			s.startWorker("n", "--declare", "cpus=4")
			s.start("wait", "1").exits(126)
			s.start("show", "1").says(test.advice)
			s.inProject("run", "--snapshot", "true").exits(0)
			s.allot("retry", "1")
			s.allot("wait", "1")
		})
	}
}

func TestAnUploadOutlastsTheServer(t *testing.T) {
	s := newSandbox(t)
	server := s.startServer()
	s.startWorker("n", "--declare", "cpus=4")
	s.check(os.Mkdir(s.path("project"), 0o755))
	s.write("project/data", strings.Repeat("a line\n", 4<<20))
	run := s.inProject("run", "--snapshot", "-t", "sh", "-c", "test -t 0 && wc -l < data")
	s.awaitMatches(storedSnapshots, 1)
	server.crash()
	s.startServer()
	run.says("4194304\r\n").exits(0)
}

func TestACopyIsItsSubmittersAlone(t *testing.T) {
	h := newSharedHost(t)
	if exec.Command("unshare", "--mount", "true").Run() != nil {
		t.Skip("needs a mount namespace, for a /var/cache of its own")
	}
	h.mkdir("cache", 0o755)
	worker := exec.Command("unshare", "--mount", "sh", "-ec", `mount --bind cache /var/cache; umask 077; exec allot worker --node-name n --declare cpus=4`)
	worker.Dir, worker.Env = h.dir, h.with("--worker").env
	h.launch(worker)
	h.awaitReady("n")

	h.check(os.MkdirAll(h.path("project/sub"), 0o755))
	h.check(os.Symlink("/etc/passwd", h.path("project/link")))
	h.write("project/large", strings.Repeat("three pieces", 200_000))
	task := h.as("nobody").inProject("run", "--snapshot", "sh", "-c", `sh main.sh; wc -c <large; stat -c %a .; touch sub/new; find . ! -user nobody; stat -Lc %U link`)
	if got, want := task.exits(0).stdout(), "submitted\n2400000\n700\nroot\n"; got != want {
		t.Errorf("the task printed %q, want %q", got, want)
	}
	h.awaitMatches("cache/allot/copies/*/*", 0)
}
