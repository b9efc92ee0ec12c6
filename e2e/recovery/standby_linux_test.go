//go:build integration

package recovery

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"connectrpc.com/connect"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/e2e/harness"
	"github.com/allot/allot/internal/server/store/pgtest"
)

func TestAStandbyTakesOverWithTasksUntouched(t *testing.T) {
	for name, file := range map[string]string{"a shared log_dir": "log_dir: logs", "the first server's home": ""} {
		t.Run(name, func(t *testing.T) {
			f := harness.NewServerGroup(harness.New(t), 2, pgtest.Start(t).NewDatabase(), file)
			task := f.StartSurvivor()
			f.Allot("run", "echo", "before")
			f.Check(os.Mkdir(f.Path("code"), 0o700))
			f.Write("code/file", "from the snapshot")
			waiting := f.Command("run", "-d", "--snapshot", "--after-job", "1", "cat", "file")
			waiting.Dir = f.Path("code")
			f.Launch(waiting).Exits(0)
			if _, err := callSocket(f, 1); !strings.Contains(fmt.Sprint(err), "unavailable: this server is a standby") {
				t.Errorf("the standby answered %v", err)
			}

			f.Servers[0].Crash()
			f.Servers[1].Says("leading")
			if got := f.Allot("run", "echo", "after"); got != "after\n" {
				t.Errorf("stdout = %q", got)
			}
			f.Start("logs", "2").Exits(0).Says("before")
			task.AssertUntouched()
			f.Start("logs", "-f", "3").Exits(0).Says("from the snapshot")
		})
	}
}

func TestAServerThatLacksTheClustersFilesDoesNotStart(t *testing.T) {
	f := harness.NewServerGroup(harness.New(t), 1, pgtest.Start(t).NewDatabase(), "")
	f.StartWorker("n", "0").Says("joined")
	f.Allot("run", "echo", "kept")
	f.Servers[0].Crash()
	// To a server on another machine, the first one's home is not there.
	f.Check(os.Rename(f.Path("server-0"), f.Path("elsewhere")))
	f.On(1, "server").Exits(1).Says("does not hold this cluster's logs").Says("set log_dir")

	f.Write("server.yaml", "log_dir: shared")
	f.Check(os.Rename(f.Path("elsewhere/logs"), f.Path("shared")))
	f.On(1, "server", "--config", "server.yaml").Exits(1).Says("does not hold this cluster's snapshots")

	f.Check(os.Rename(f.Path("elsewhere/snapshots"), f.Path("shared/snapshots")))
	f.StartServer(0)
	f.Servers[0].Says("leading")
	f.Start("logs", "1").Exits(0).Says("kept")
}

func TestAStandbyDoesNotGuessWhereAnEarlierReleaseKeepsItsFiles(t *testing.T) {
	pg := pgtest.Start(t)
	f := harness.NewServerGroup(harness.New(t), 1, pg.NewDatabase(), "")
	f.Servers[0].Says("leading")
	pg.Exec(f.Store, "DELETE FROM secrets WHERE name IN ('log_dir', 'snapshot_dir')")
	f.On(1, "server").Exits(1).Says("keeps the logs in its own home").Says("set log_dir")
}

func TestAResumedLeaderWritesNothing(t *testing.T) {
	f := harness.NewServerGroup(harness.New(t), 2, pgtest.Start(t).NewDatabase(), "log_dir: logs")
	task := f.StartSurvivor()
	f.Servers[0].Signal(syscall.SIGSTOP)
	answered := make(chan error)
	go func() {
		_, err := callSocket(f, 0)
		answered <- err
	}()
	f.Servers[1].Says("leading")
	f.Allot("run", "--name", "successor", "true")

	f.Servers[0].Signal(syscall.SIGCONT)
	if err := <-answered; connect.CodeOf(err) != connect.CodeUnavailable {
		t.Errorf("the request that waited for the old leader got %v", err)
	}
	f.Servers[0].Says("standing by")
	if jobs := harness.Query[[]struct{ Name string }](f.Sandbox, "jobs", "--all"); len(jobs) != 2 || !slices.Contains(jobs, struct{ Name string }{"successor"}) {
		t.Errorf("jobs: %+v", jobs)
	}

	f.Servers[1].Crash()
	f.Servers[0].Says("epoch=3")
	task.AssertUntouched()
}

func TestAServerOutlastsItsPostgreSQL(t *testing.T) {
	s := harness.New(t)
	pg := pgtest.Start(t)
	f := harness.NewServerGroup(s, 1, pg.NewDatabase(), "")
	task := f.StartSurvivor()
	pg.Crash()
	if _, err := callSocket(f, 0); connect.CodeOf(err) != connect.CodeUnavailable || !strings.Contains(err.Error(), "the database is unavailable") {
		t.Errorf("a submission got %v", err)
	}
	f.Servers[0].Says("failed to connect")
	pg.Restart()
	f.Leader()
	if id := f.Allot("run", "-d", "true"); id != "2\n" {
		t.Errorf("the next job is %q", id)
	}
	task.AssertUntouched()
}

// callSocket submits a job to one server, once.
func callSocket(f *harness.ServerGroup, server int) (*allotv1.SubmitJobResponse, error) {
	return harness.SubmitOnce(f.Context(), f.Path(fmt.Sprint("server-", server)))
}
