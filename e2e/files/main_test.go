// Package files tests the files that tasks keep: storing, fetching, resuming from and removing them.
package files

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/allot/allot/e2e/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

func TestScripts(t *testing.T) { harness.RunScripts(t) }

// startWithLittleRoom starts a server that has room for 100 KiB of files, and its worker n.
func startWithLittleRoom(t *testing.T) (_ *harness.Sandbox, worker *harness.Process) {
	t.Helper()
	s := harness.New(t)
	s.Write("server.yaml", "file_budget: 100Ki")
	s.StartServer("--config", "server.yaml")
	return s, s.StartWorker("n", "--declare", "cpus=1")
}

// submit runs a shell script in the background, with a snapshot of the folder "project". The script has the
// sandbox's folder as $0.
func submit(s *harness.Sandbox, script string, flags ...string) {
	s.Helper()
	s.Check(os.MkdirAll(s.Path("project"), 0o755))
	s.Write("project/given", "as submitted\n")
	cmd := s.Command(append(append([]string{"run", "-d", "--snapshot"}, flags...), "sh", "-c", script, s.Dir)...)
	cmd.Dir = s.Path("project")
	s.Launch(cmd).Exits(0)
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

// wantFetched fetches a job or a task into a new folder, in which a file must then have a text.
func wantFetched(s *harness.Sandbox, from, path, text string) {
	s.Helper()
	dir := s.TempDir()
	s.Allot("fetch", from, dir)
	if got, err := os.ReadFile(filepath.Join(dir, path)); string(got) != text {
		s.Errorf("%s of %s has %q, want %q: %v", path, from, got, text, err)
	}
}
