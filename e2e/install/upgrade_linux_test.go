//go:build integration

package install

import (
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/allot/allot/e2e/harness"
	"github.com/allot/allot/internal/server/store/pgtest"
)

// The release with database schema 5 and worker protocol 1. It is built from its tree,
// whose id outlasts a rewriting of the history's commits.
const (
	releasedCommit = "349ba0a"
	releasedTree   = "5e7a85d83c64f815d6f8e578aee9bcda7ee930df"
)

// releasedBinary builds that release from the repository's history.
var releasedBinary = sync.OnceValues(func() (string, error) {
	dir := filepath.Join(filepath.Dir(harness.Binary), releasedCommit)
	if output, err := exec.Command("git", "cat-file", "-e", releasedTree).CombinedOutput(); err != nil {
		return "", fmt.Errorf("this test needs a clone that has release %s: in a shallow one, run `git fetch --unshallow` (%w) %s", releasedCommit, err, output)
	}
	cmd := exec.Command("sh", "-ec", `mkdir "$2"; git -C ../.. archive -o "$2/source.tar" "$1"; cd "$2"; tar -xf source.tar
		CGO_ENABLED=0 go build -trimpath -buildvcs=false -o allot ./cmd/allot`, "sh", releasedTree, dir)
	if output, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building release %s: %w\n%s", releasedCommit, err, output)
	}
	return filepath.Join(dir, "allot"), nil
})

// installation is a cluster whose one binary is replaced in place, as a package manager does it.
type installation struct {
	*harness.Sandbox
	store, address         string
	userToken, workerToken string
}

func (c *installation) install(program string) {
	c.Check(os.Link(program, c.Path("allot.new")))
	c.Check(os.Rename(c.Path("allot.new"), c.Path("allot")))
}

func (c *installation) run(env []string, args ...string) *harness.Process {
	return c.Launch(c.WithEnv(env...).Program(c.Path("allot"), args...))
}

func (c *installation) startServer() *harness.Process {
	return c.run([]string{"ALLOT_STORE=" + c.store}, "server", "--listen", c.address).Says("leading")
}

func (c *installation) startWorker() *harness.Process {
	env := []string{"ALLOT_SERVER=" + c.address, "ALLOT_TOKEN=" + c.workerToken, "ALLOT_HOME=" + c.Path("node")}
	return c.run(env, "worker", "--node-name", "n", "--declare", "cpus=16", "--declare", "gpu=1").Says("joined")
}

// user runs a command over TLS in the folder project, with a variable that only jobs' environments hold.
func (c *installation) user(key string, args ...string) *harness.Process {
	cmd := c.Program(c.Path("allot"), args...)
	cmd.Dir = c.Path("project")
	cmd.Env = slices.Concat(cmd.Env, []string{"ALLOT_SERVER=" + c.address, "ALLOT_TOKEN=" + c.userToken, "KEY=" + key})
	return c.Launch(cmd)
}

func (c *installation) prints(want string, args ...string) {
	c.Helper()
	if p := c.user("", args...).Exits(0); p.Stdout() != want {
		c.Errorf("want %q: %s", want, p)
	}
}

func TestUpgradeFromTheReleaseOnSQLite(t *testing.T) { testUpgrade(harness.New(t), "") }

func TestUpgradeFromTheReleaseOnPostgreSQL(t *testing.T) {
	s := harness.New(t)
	testUpgrade(s, pgtest.Start(t).NewDatabase())
}

func testUpgrade(s *harness.Sandbox, store string) {
	released, err := releasedBinary()
	s.Check(err)
	c := &installation{Sandbox: s, store: store, address: s.PrivateAddress()}
	c.install(released)
	server := c.startServer()
	me, err := user.Current()
	s.Check(err)
	token := func(flags ...string) string {
		return strings.TrimSpace(c.run(nil, append([]string{"token", "create"}, flags...)...).Exits(0).Stdout())
	}
	c.userToken, c.workerToken = token("--user", me.Username), token("--worker")
	revoked := token("--user", "u2")
	c.run(nil, "token", "revoke", harness.TokenID(revoked)).Exits(0)
	worker := c.startWorker()

	// Jobs 1 to 8. Each task that runs through the upgrade notes its start in a file.
	s.Check(os.Mkdir(s.Path("project"), 0o700))
	s.Write("project/data", "as submitted\n")
	until := func(file string) string {
		return fmt.Sprintf(`echo $ALLOT_JOB.$ALLOT_TASK >> %s; echo before; until [ -e %s ]; do sleep 0.05; done; echo after`, s.Path("starts"), s.Path(file))
	}
	c.user("key-of-a-success", "run", "echo", "result").Exits(0)
	c.user("key-of-a-failure", "run", "--snapshot", "sh", "-c", "cat data; echo ${KEY##*-}; test -e "+s.Path("mended")).Exits(1)
	attached := c.user("", "run", "--gpu", "1", "--snapshot", "sh", "-c", until("last")+"; cat data").Says("before")
	c.user("", "run", "-d", "--gang", "--tasks", "2", "sh", "-c", until("last")+`; "$ALLOT_BIN" barrier`).Exits(0)
	c.user("", "run", "-d", "sh", "-c", "echo $$ > ../between.pid; "+until("between")+"; exit 7").Exits(0)
	c.user("key-of-a-waiter", "run", "-d", "--gpu", "1", "--snapshot", "sh", "-c", "cat data; echo ${KEY##*-}").Exits(0)
	c.user("", "run", "-d", "--after-job", "4", "--array", "3-4", "echo", "task {index}").Exits(0)
	c.user("", "run", "HF_TOKEN=mistyped", "python").Exits(127)
	s.Await("the tasks to start", func() bool { return strings.Count(s.Read("starts"), "\n") == 4 })
	s.Write("project/data", "changed since\n")
	// Today's binary reads them from the old server, so that both sides are in the same terms.
	history := func() (jobs []harness.Job) {
		for _, id := range []string{"1", "2", "3", "4", "6", "7", "8"} {
			jobs = append(jobs, s.Show(id))
		}
		return jobs
	}
	before := history()

	// The server goes first, and a task ends while there is none.
	c.install(harness.Binary)
	server.Signal(syscall.SIGTERM)
	server.Exits(0)
	s.Write("between", "")
	between := s.AwaitPid("between.pid")
	s.Await("a task to end between the servers", func() bool { return !harness.Alive(between) })
	server = c.startServer()
	s.Cleanup(func() {
		if s.Failed() {
			s.Logf("server: %s\nworker: %s", server, worker)
		}
	})
	c.user("", "wait", "5").Exits(7)
	if after := history(); !reflect.DeepEqual(before, after) {
		s.Errorf("the jobs were %+v, and are %+v", before, after)
	}
	c.prints("result\n", "logs", "1")
	c.prints("before\nafter\n", "logs", "5")
	c.run([]string{"ALLOT_SERVER=" + c.address, "ALLOT_TOKEN=" + revoked}, "jobs").Says("revoked")
	if list := s.Allot("jobs", "--all"); strings.Contains(list, "mistyped") {
		s.Errorf("a mistyped command is still a name:\n%s", list)
	}
	if files := s.Read("home/allot.db") + s.Read("home/allot.db-wal"); strings.Contains(files, "key-of-a-success") {
		s.Error("the database still has the environment of a job that succeeded")
	}

	// The old worker takes old and new jobs, except those that it is too old for.
	c.prints("9\n", "run", "-d", "--signal", "USR1@90s", "--time", "1h", "echo", "warned")
	c.prints("as it was\n", "run", "echo", "as it was")
	s.Write("mended", "")
	c.user("key-of-a-retry", "retry", "2").Exits(0)
	s.AwaitShown("upgrade", "why", "2") // it would not keep the files in a snapshot's copy
	if waiting := s.Show("9"); waiting.State != "waiting" || len(waiting.Attempts) > 0 {
		s.Fatalf("a worker that is too old for a job was given it: %+v", waiting)
	}
	s.AwaitShown("upgrade", "why", "9")

	// Then the worker, which takes over the old one's supervisors.
	worker.Signal(syscall.SIGTERM)
	worker.Exits(0)
	worker = c.startWorker()
	c.user("", "wait", "9", "2").Exits(0)
	c.prints("as submitted\nfailure\n", "logs", "2.0", "--attempt", "2")
	s.Write("last", "")
	c.user("", "wait", "3", "4", "6", "7").Exits(0)
	if got := attached.Exits(0).Stdout(); got != "before\nafter\nas submitted\n" {
		s.Errorf("the old client that stayed attached printed %q", got)
	}
	c.prints("as submitted\nwaiter\n", "logs", "6")
	c.prints("task 4\n", "logs", "7.4")
	if starts := harness.SortedLines(s.Read("starts")); !slices.Equal(starts, []string{"3.0", "4.0", "4.1", "5.0"}) {
		s.Errorf("these tasks started: %v", starts)
	}
	for id, tasks := range map[string]int{"3": 1, "4": 2, "5": 1, "6": 1, "7": 2, "9": 1} {
		if attempts := s.Show(id).Attempts; len(attempts) != tasks {
			s.Errorf("job %s has the attempts %+v", id, attempts)
		}
	}
}
