//go:build integration

package frameworks

import (
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/allot/allot/e2e/harness"
)

// startApart starts a worker that sees nothing of the sandbox: an empty disk of its own is mounted over it.
func startApart(h *harness.SharedHost, name string) {
	h.Helper()
	const script = `mount -t tmpfs apart "$0"; cd "$0"; mkdir tmp; exec allot worker --node-name "$1" --declare gpu=2 --declare cpus=4`
	worker := exec.Command("unshare", "--mount", "sh", "-ec", script, h.Dir, name)
	worker.Env = h.With("--worker").Env
	h.Launch(worker)
	h.AwaitReady(name)
}

func TestAnEvictedSweepResumesElsewhereAndItsBestModelComesHome(t *testing.T) {
	h := harness.NewSharedHost(t)
	h.Check(os.CopyFS(h.Path("project"), os.DirFS("testdata/sweep")))
	startApart(h, "a")
	run := h.WithEnv("OMP_NUM_THREADS=1").Command("run", "-d", "-f", "job.yaml")
	run.Dir = h.Path("project")
	h.Launch(run).Exits(0)
	h.Await("both tasks to be halfway", func() bool { return strings.Count(h.Allot("logs", "1"), "halfway") == 2 })

	startApart(h, "b")
	h.Allot("node", "drain", "a", "--evict")
	h.Start("wait", "1").Exits(0).Says("kept 5 files").Says("allot fetch 1")
	h.WantAttempts("1", "a:evicted", "a:evicted", "b:succeeded", "b:succeeded", "b:succeeded")
	for _, task := range []string{"1.train.0", "1.train.1"} {
		h.WantOutput("step 0 on a\nhalfway\nstep 50 on b\n", "logs", task)
	}

	h.Allot("fetch", "1.pick.0", "best")
	checksum := fmt.Sprintf("%x", sha256.Sum256([]byte(h.Read("best/best.pt"))))
	h.WantOutput("0.1 "+checksum+"\n", "logs", "1.pick.0")
	if list := h.Allot("fetch", "1.pick.0", "--list"); !strings.Contains(list, checksum) {
		t.Errorf("the list lacks %s:\n%s", checksum, list)
	}
}
