// Package harness runs the real allot binary for the end-to-end tests in the folders beside it.
//
// Each of those folders is an area, whose TestMain calls [Main]. A test begins with [New], which
// gives it a [Sandbox]: a folder with a home of its own, in which it runs commands and starts servers
// and workers. Tests run in parallel, and so do areas, so a test must use no fixed port and change
// nothing outside its sandbox. It waits for a condition with [Sandbox.Await], never for a length of time.
//
// Several types embed a Sandbox and add a ready-made setup: [Cluster], [TLSServer], [RemoteCluster],
// [ServerGroup], [SharedHost] and [GPUHost]. A test that only runs commands and matches their output
// is shorter as a script; see [RunScripts]. A helper that one area alone uses belongs in that area.
package harness

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"io"
	"io/fs"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"sync"
	"syscall"
	"testing"

	"github.com/allot/allot/internal/worker/cgroup"
	"github.com/allot/allot/internal/worker/device/smitest"
)

// Binary is the path of allot, built from the source as it is now. [Main] sets it.
var Binary string

// root is the project's folder. The tests of each area run in their own folder, two levels below it.
var root, _ = filepath.Abs("../..")

// InProject returns the absolute path of one of the project's files, such as "examples/allreduce.py".
func InProject(name string) string { return filepath.Join(root, name) }

// Main is the TestMain of each area. It builds allot, runs the tests, and ends every process that they leave.
func Main(m *testing.M) {
	smitest.Main()
	ActAs(janitorVariable, cleanUp)
	// nohup and a script's & leave these ignored, which programs inherit. A handler is not inherited.
	for _, sig := range []os.Signal{syscall.SIGHUP, syscall.SIGINT} {
		if signal.Ignored(sig) {
			signal.Notify(make(chan os.Signal, 1), sig)
		}
	}
	if err := runTests(m); err != nil {
		log.Fatal(err)
	}
}

// ActAs lets the test binary stand in for another program. If the environment variable is set, it
// runs program and exits. Call it in TestMain, before [Main].
func ActAs(variable string, program func() error) {
	if os.Getenv(variable) == "" {
		return
	}
	if err := program(); err != nil {
		log.Fatal(err)
	}
	os.Exit(0)
}

func runTests(m *testing.M) error {
	dir, err := os.MkdirTemp("", "allot-e2e-")
	if err != nil {
		return err
	}
	janitor := exec.Command(os.Args[0])
	janitor.Env = []string{janitorVariable + "=" + dir}
	janitor.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	lifeline, err := janitor.StdinPipe()
	if err := cmp.Or(err, janitor.Start()); err != nil {
		return err
	}
	Binary = filepath.Join(dir, "allot")
	if err := cmp.Or(build(Binary), os.Chmod(dir, 0o755)); err != nil { // other users run it too
		return err
	}
	// The tests mostly wait for other processes, so several can share a core. The number is fixed,
	// because `go test` already runs one area on each core. A -parallel flag overrides it.
	_ = flag.Set("test.parallel", "4")
	m.Run()
	return errors.Join(lifeline.Close(), janitor.Wait())
}

// janitorVariable makes the test binary clean up after the run whose folder it names.
const janitorVariable = "E2E_JANITOR"

// cleanUp waits for the end of the tests' process, and ends what that has
// left: a timeout or Ctrl-C skips the tests' own cleanups.
func cleanUp() error {
	dir := os.Getenv(janitorVariable)
	_, _ = io.Copy(io.Discard, os.Stdin)
	killMarked(RunVariable + "=" + dir)
	cgroup.Find().Tidy()
	return os.RemoveAll(dir)
}

// build puts allot at path. Unlike `go build`, `go run` keeps the linked program in the build cache,
// so the areas share one link. The cache is keyed by content, so the copy is never stale.
func build(path string) error {
	cmd := exec.Command("go", "run", "-buildvcs=false", "-exec", "cp", InProject("cmd/allot"), path)
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("building allot: %w\n%s", err, output)
	}
	return nil
}

// dependOnSource makes `go test` run an area again after a change to any file that allot is built from
// or that the tests give to other programs. The test cache knows only of the files that the test binary
// itself has opened since the tests began, and for a folder it notes each entry's size and time.
var dependOnSource = sync.OnceValue(func() (err error) {
	for _, name := range []string{"go.mod", "go.sum", "api", "cmd", "internal", "examples", "packaging"} {
		err = errors.Join(err, filepath.WalkDir(InProject(name), func(_ string, _ fs.DirEntry, err error) error { return err }))
	}
	return err
})
