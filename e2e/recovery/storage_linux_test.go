//go:build integration

package recovery

import (
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/allot/allot/e2e/harness"
	"github.com/allot/allot/internal/files/blob"
	"github.com/allot/allot/internal/server/store/pgtest"
)

// awaitMoved waits until a home holds no snapshot or file, and no logs but those of so many running attempts.
func awaitMoved(s *harness.Sandbox, home string, running int) {
	s.Helper()
	count := func(folder string) int {
		files, err := blob.Folder(s.Path(filepath.Join(home, folder))).List(s.Context())
		s.Check(err)
		return len(slices.DeleteFunc(files, func(file blob.Info) bool { return strings.HasPrefix(file.Name, "mark-") }))
	}
	s.Await("everything in "+home+" to move to the bucket", func() bool { return count("logs") == running && count("snapshots") == 0 })
}

func TestAStandbyWithNoSharedDiskServesAllFromTheBucket(t *testing.T) {
	s := harness.New(t)
	objects := s.StartObjectStore()
	f := harness.NewServerGroup(s, 1, pgtest.Start(t).NewDatabase(), objects.Setting)
	task := f.StartSurvivor()
	f.Allot("run", "--tasks", "50", "echo", "task {index}")
	sweep := f.Allot("logs", "2")
	model := make([]byte, 70<<20) // more than one part of an upload
	_, err := rand.NewChaCha8([32]byte{}).Read(model)
	s.Check(err)
	s.Write("weights", string(model))
	submitSnapshot(f.Sandbox, "cp", s.Path("weights"), "model")
	f.Allot("wait", "3")
	submitSnapshot(f.Sandbox, "--require", "late=yes", "--wait-for-nodes", "cat", "file")
	awaitMoved(s, "server-0", 1)
	if packs := objects.Count("logs/2/*"); packs == 0 || packs > 10 {
		t.Errorf("the logs of 50 tasks take %d objects", packs)
	}
	objects.Down.Store(true)
	f.WantOutput("stranded\n", "run", "echo", "stranded")
	f.Servers[0].Crash()

	// To a server on another machine, the first one's home is not there.
	s.Check(os.Rename(s.Path("server-0"), s.Path("server-2")))
	f.On(1, "server", "--config", "server.yaml", "--listen", f.Addresses[0]).Says("cannot use the object store for now").Says("leading")
	objects.Down.Store(false)
	f.WantOutput(sweep, "logs", "2")
	f.Allot("fetch", "3", "fetched")
	if sha256.Sum256([]byte(s.Read("fetched/model"))) != sha256.Sum256(model) {
		t.Error("the fetched model differs")
	}
	task.AssertUntouched()
	f.WantOutput(task.Run.Stdout(), "logs", "1")
	awaitMoved(s, "server-1", 0)
	f.WithEnv("ALLOT_TOKEN="+strings.TrimSpace(f.Allot("token", "create", "--worker"))).Start("worker", "--node-name", "late", "--label", "late=yes")
	f.WantOutput("from the snapshot", "logs", "-f", "4")

	f.Refuses(1, "missing", "logs", "5")
	f.On(2, "server", "--config", "server.yaml").Says("standing by")
	awaitMoved(s, "server-2", 0)
	f.WantOutput("stranded\n", "logs", "5")
}

func TestAHomeMovesToABucketAndOutlastsItsOutage(t *testing.T) {
	s := harness.New(t)
	objects := s.StartObjectStore()
	server := s.StartServer()
	stop := func() {
		server.Signal(syscall.SIGTERM)
		server.Exits(0)
	}
	s.StartWorker("n", "--declare", "cpus=4")
	numbers := s.Allot("run", "seq", "500000")
	submitSnapshot(s, "sh", "-c", "cat file > before")
	s.Allot("wait", "2")
	stop()

	s.Write("server.yaml", strings.Replace(objects.Setting, "//lab", "//absent", 1))
	objects.Down.Store(true)
	s.Refuses(1, "cannot write to s3://absent/allot", "server", "--config", "server.yaml")
	objects.Down.Store(false)
	s.Write("server.yaml", objects.Setting)
	server = s.StartServer("--config", "server.yaml")
	awaitMoved(s, "home", 0)
	s.WantOutput(numbers, "logs", "1")
	s.WantOutput("500000\n", "logs", "--tail", "1", "1")

	submitSnapshot(s, "sh", "-c", fmt.Sprintf("echo $$ > %[1]s/pid; (cd %[1]s; %s); cat file > during", s.Dir, harness.UntilReleased))
	s.AwaitPid("pid")
	objects.Down.Store(true)
	s.Release()
	s.WantOutput("during\n", "run", "echo", "during")
	server.Says("cannot bring the object store up to date")
	s.WantOutput("during\n", "logs", "4")
	server.Crash()
	server = s.StartServer("--config", "server.yaml")
	objects.Down.Store(false)
	s.Allot("wait", "3")
	awaitMoved(s, "home", 0)
	s.WantOutput("during\n", "logs", "4")
	s.Allot("fetch", "2", "fetched")
	s.Allot("fetch", "3", "fetched")
	if got := s.Read("fetched/before") + ", " + s.Read("fetched/during"); got != "from the snapshot, from the snapshot" {
		t.Errorf("the kept files hold %q", got)
	}

	s.Allot("rm", "1")
	if left := objects.Count("logs/1/*"); left != 0 {
		t.Errorf("rm left %d objects", left)
	}
	stop()
	s.Refuses(1, "but storage is not set", "server")
	s.Write("other.yaml", strings.Replace(objects.Setting, "lab/allot", "lab/other", 1))
	s.Refuses(1, "does not hold this cluster's", "server", "--config", "other.yaml")
	s.Write("server.yaml", objects.Setting+"retention: 1s\n")
	s.StartServer("--config", "server.yaml")
	s.Await("the retention to empty the bucket", func() bool { return objects.Count("*/*")+objects.Count("*/*/*")+objects.Count("*/*/*/*") == 0 })
}
