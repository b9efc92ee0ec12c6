package e2e

import (
	"io/fs"
	"os"
	"strings"
	"testing"
)

func TestNoFileKeepsTheEnvironmentOfAJobThatSucceeded(t *testing.T) {
	s := newSandbox(t)
	s.startServer()
	s.startWorker("n", "--declare", "cpus=4")
	s.runWithKey("of-a-failure", "run", "false").exits(1)
	s.runWithKey("of-a-success", "run", "true").exits(0)
	s.allot("server", "backup", "copy.db")
	s.await("the environment to be erased", func() bool { return !s.anyFileHas("KEY=of-a-success") })
	if !strings.Contains(s.read("copy.db"), "KEY=of-a-failure") {
		t.Error("a job that may be retried has lost its environment")
	}
}

func TestAKilledLocalRunLeavesNoEnvironment(t *testing.T) {
	s := newSandbox(t)
	s.runWithKey("of-a-local-run", "run", "--local", "sh", "-c", "echo ${#KEY}; "+hold).says("14").crash()
	if len(s.list("tmp")) == 0 || s.anyFileHas("KEY=of-a-local-run") {
		t.Errorf("want leftovers without the environment, and found %v", s.list("tmp"))
	}
}

func (s *sandbox) runWithKey(key string, args ...string) *process {
	cmd := s.command(args...)
	cmd.Env = append([]string{"KEY=" + key}, cmd.Env...)
	return s.launch(cmd)
}

func (s *sandbox) anyFileHas(text string) (found bool) {
	s.check(fs.WalkDir(os.DirFS(s.dir), ".", func(path string, entry fs.DirEntry, _ error) error {
		found = found || entry != nil && entry.Type().IsRegular() && strings.Contains(s.read(path), text)
		return nil
	}))
	return found
}
