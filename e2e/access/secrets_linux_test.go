package access

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/allot/allot/e2e/harness"
)

func TestNoFileKeepsTheEnvironmentOfAJobThatSucceeded(t *testing.T) {
	s := harness.New(t)
	s.StartServer()
	s.StartWorker("n", "--declare", "cpus=4")
	s.WithEnv("KEY=of-a-failure").Start("run", "false").Exits(1)
	s.WithEnv("KEY=of-a-success").Start("run", "true").Exits(0)
	s.Allot("server", "backup", "copy.db")
	s.Await("the environment to be erased", func() bool { return !anyFileHas(s, "KEY=of-a-success") })
	if !strings.Contains(s.Read("copy.db"), "KEY=of-a-failure") {
		t.Error("a job that may be retried has lost its environment")
	}
}

func TestAKilledLocalRunLeavesNoEnvironment(t *testing.T) {
	s := harness.New(t)
	s.WithEnv("KEY=of-a-local-run").Start("run", "--local", "sh", "-c", "echo ${#KEY}; "+harness.UntilReleased).Says("14").Crash()
	if len(s.List("tmp")) == 0 || anyFileHas(s, "KEY=of-a-local-run") {
		t.Errorf("want leftovers without the environment, and found %v", s.List("tmp"))
	}
}

func anyFileHas(s *harness.Sandbox, text string) (found bool) {
	s.Check(fs.WalkDir(os.DirFS(s.Dir), ".", func(path string, entry fs.DirEntry, _ error) error {
		found = found || entry != nil && entry.Type().IsRegular() && strings.Contains(s.Read(path), text)
		return nil
	}))
	return found
}

func TestARunOverTLSLeavesNoSecretInFilesOrCommandLines(t *testing.T) {
	s := harness.New(t)
	s.Env = append(s.Env, "PGPASSWORD=the-stores-password")
	l := s.StartTLSServer("")
	node, user := l.NewToken("--worker"), l.NewToken("--user", l.Self, "--admin")
	joinWith(l, node)

	// The address is not the one that the server listens on.
	laptop := l.OtherMachine("laptop", "ALLOT_SERVER="+strings.Replace(l.URL, "127.0.0.1", "localhost", 1), "ALLOT_TOKEN="+user, "ALLOT_STORE=postgres://u:the-stores-password@db", "MINE=passed")
	printed := laptop.Allot("run", "--", "sh", "-c", `env; cat /proc/$PPID/environ /proc/$PPID/cmdline`)
	if !strings.Contains(printed, "MINE=passed") {
		t.Errorf("the task lacks its environment: %s", printed)
	}
	l.Allot("token", "list")
	found := map[string]string{"command lines": fmt.Sprint(harness.ProcessesIn(s.Dir))}
	s.Check(filepath.WalkDir(s.Dir, func(path string, entry fs.DirEntry, _ error) error {
		if text, _ := os.ReadFile(path); entry != nil && entry.Type().IsRegular() && string(text) != node+"\n" && string(text) != user+"\n" {
			found[path] = string(text)
		}
		return nil
	}))
	for place, text := range found {
		for _, secret := range []string{node[16:40], user[16:40], "the-stores-password"} {
			if strings.Contains(text, secret) {
				t.Errorf("%s holds %s", place, secret)
			}
		}
	}
}

func TestAStorePasswordOnTheCommandLineIsHidden(t *testing.T) {
	s := harness.New(t)
	// A database that never answers keeps the server there to be looked at.
	database, err := net.Listen("tcp", "127.0.0.1:0")
	s.Check(err)
	defer database.Close()
	server := s.Start("server", "--store", "postgres://u:hunter2@"+database.Addr().String()+"/allot?sslmode=disable").Says("other users can read a password")
	conn, err := database.Accept()
	s.Check(err)
	shown, err := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", server.Pid))
	s.Check(errors.Join(err, database.Close(), conn.Close()))
	server.Exits(1)
	if strings.Contains(string(shown)+server.Stderr(), "hunter2") {
		t.Errorf("the password shows in %q or %s", shown, server)
	}
}
