package jobs

import (
	"bytes"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/allot/allot/e2e/harness"
)

// inProject runs allot in the folder "project", which has one script.
func inProject(s *harness.Sandbox, args ...string) *harness.Process {
	s.Helper()
	s.Check(os.MkdirAll(s.Path("project"), 0o755))
	s.Write("project/main.sh", "echo submitted\n")
	cmd := s.Command(args...)
	cmd.Dir = s.Path("project")
	return s.Launch(cmd)
}

func matches(s *harness.Sandbox, pattern string) []string {
	paths, err := filepath.Glob(s.Path(pattern))
	s.Check(err)
	return paths
}

func awaitMatches(s *harness.Sandbox, pattern string, n int) {
	s.Helper()
	s.Await(pattern, func() bool { return len(matches(s, pattern)) == n })
}

const (
	storedSnapshots = "home/snapshots/*/*"
	cachedSnapshots = "home/workers/n/snapshots/*"
	snapshotCopies  = "home/workers/n/copies/*"
)

func TestASnapshotOutlivesCrashes(t *testing.T) {
	s := harness.New(t)
	s.Write("server.yaml", "")
	server := s.StartServer("--config", "server.yaml")
	inProject(s, "run", "-d", "--snapshot", "sh", "-c", "sh main.sh; until [ -e "+s.Path("released")+" ]; do sleep 0.05; done; sh main.sh").Exits(0)
	server.Crash()
	s.Check(os.RemoveAll(s.Path("project")))
	s.StartServer("--config", "server.yaml")
	worker := s.StartWorker("n", "--declare", "cpus=4")
	s.Start("logs", "-f", "1").Says("submitted")

	// The next worker keeps the copy that is in use, and no other.
	s.CrashWorker("n", worker)
	s.Check(os.MkdirAll(s.Path("home/workers/n/copies/99-STALE/deep"), 0o700))
	s.StartWorker("n", "--declare", "cpus=4")
	awaitMatches(s, "home/workers/n/copies/99-*", 0)
	s.Release()
	s.Allot("wait", "1")
	s.WantOutput("submitted\nsubmitted\n", "logs", "1")
	awaitMatches(s, snapshotCopies, 0)
}

func TestSnapshotsGoWithTheirJobs(t *testing.T) {
	s := harness.New(t)
	s.Write("server.yaml", "retention: 1s")
	s.StartServer("--config", "server.yaml")
	s.StartWorker("n", "--declare", "cpus=4")
	inProject(s, "run", "--snapshot", "sh", "-c", "sh main.sh; exec sleep 600").Says("submitted")
	stored, cached := matches(s, storedSnapshots), matches(s, cachedSnapshots)
	s.Write("project/more", "for a job that ends")
	inProject(s, "run", "--snapshot", "true").Exits(0)
	s.Write("project/more", "for a job that is refused")
	inProject(s, "run", "--snapshot", "--gpu", "1", "true").Exits(125)
	awaitMatches(s, storedSnapshots, 1)
	awaitMatches(s, cachedSnapshots, 1)
	if matches(s, storedSnapshots)[0] != stored[0] || matches(s, cachedSnapshots)[0] != cached[0] {
		t.Error("the running job's snapshot was removed")
	}
	s.Allot("cancel", "1")
	awaitMatches(s, storedSnapshots, 0)
	awaitMatches(s, cachedSnapshots, 0)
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
			s := harness.New(t)
			s.StartServer()
			inProject(s, "run", "-d", "--snapshot", "sh", "main.sh").Exits(0)
			s.Check(test.lose(matches(s, storedSnapshots)[0]))
			s.StartWorker("n", "--declare", "cpus=4")
			s.Start("wait", "1").Exits(126)
			s.Start("show", "1").Says(test.advice)
			inProject(s, "run", "--snapshot", "true").Exits(0)
			s.Allot("retry", "1")
			s.Allot("wait", "1")
		})
	}
}

func TestAnUploadOutlastsTheServer(t *testing.T) {
	s := harness.New(t)
	server := s.StartServer()
	s.StartWorker("n", "--declare", "cpus=4")
	s.Check(os.Mkdir(s.Path("project"), 0o755))
	s.Write("project/data", strings.Repeat("a line\n", 4<<20))
	run := inProject(s, "run", "--snapshot", "-t", "sh", "-c", "test -t 0 && wc -l < data")
	awaitMatches(s, storedSnapshots, 1)
	server.Crash()
	s.StartServer()
	run.Says("4194304\r\n").Exits(0)
}

func TestACopyIsItsSubmittersAlone(t *testing.T) {
	h := harness.NewSharedHost(t)
	if exec.Command("unshare", "--mount", "true").Run() != nil {
		t.Skip("needs a mount namespace, for a /var/cache of its own")
	}
	h.Mkdir("cache", 0o755)
	worker := exec.Command("unshare", "--mount", "sh", "-ec", `mount --bind cache /var/cache; umask 077; exec allot worker --node-name n --declare cpus=4`)
	worker.Dir, worker.Env = h.Dir, h.With("--worker").Env
	h.Launch(worker)
	h.AwaitReady("n")

	h.Check(os.MkdirAll(h.Path("project/sub"), 0o755))
	h.Check(os.Symlink("/etc/passwd", h.Path("project/link")))
	h.Write("project/large", strings.Repeat("three pieces", 200_000))
	task := inProject(h.As("nobody"), "run", "--snapshot", "sh", "-c", `sh main.sh; wc -c <large; stat -c %a .; touch sub/new; find . ! -user nobody; stat -Lc %U link`)
	if got, want := task.Exits(0).Stdout(), "submitted\n2400000\n700\nroot\n"; got != want {
		t.Errorf("the task printed %q, want %q", got, want)
	}
	awaitMatches(h.Sandbox, "cache/allot/copies/*/*", 0)
}
