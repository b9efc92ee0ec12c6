// Package e2e tests the real binary, as its users run it.
package e2e

import (
	"bytes"
	"cmp"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/allot/allot/internal/worker/cgroup"
	"github.com/allot/allot/internal/worker/device/smitest"
)

// patience bounds every wait for a condition. No passing test waits that long.
const patience = 90 * time.Second

// binary is the path of allot, built once for all tests.
var binary string

// examples is the absolute path of the project's examples.
var examples, _ = filepath.Abs("../examples")

func TestMain(m *testing.M) {
	smitest.Main()
	var err error
	switch {
	case os.Getenv(sparkVariable) != "":
		err = standInForSpark()
	case os.Getenv(memberVariable) != "":
		err = meet()
	case os.Getenv(janitorVariable) != "":
		err = cleanUpAfter(os.Getenv(janitorVariable))
	default:
		err = runTests(m)
	}
	if err != nil {
		log.Fatal(err)
	}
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
	binary = filepath.Join(dir, "allot")
	if err := cmp.Or(build(binary), os.Chmod(dir, 0o755)); err != nil { // other users run it too
		return err
	}
	// The tests mostly wait for other processes, so more can run at once than there are cores.
	_ = flag.Set("test.parallel", strconv.Itoa(2*runtime.GOMAXPROCS(0)))
	m.Run()
	return errors.Join(lifeline.Close(), janitor.Wait())
}

// janitorVariable makes the test binary clean up after the run whose folder it names.
const janitorVariable = "E2E_JANITOR"

// cleanUpAfter waits for the end of the tests' process, and ends what that has
// left: a timeout or Ctrl-C skips the tests' own cleanups.
func cleanUpAfter(dir string) error {
	_, _ = io.Copy(io.Discard, os.Stdin)
	killMarked(runVariable + "=" + dir)
	cgroup.Find().Tidy()
	return os.RemoveAll(dir)
}

func build(path string) error {
	cmd := exec.Command("go", "build", "-buildvcs=false", "-o", path, "../cmd/allot")
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("building allot: %w\n%s", err, output)
	}
	return nil
}

// These mark every process that descends from one test, and from this run of all
// tests, so that those that leave the process tree can be found, and no others.
const (
	sandboxVariable = "E2E_SANDBOX"
	runVariable     = "E2E_RUN"
)

// sandboxEnv returns the variables that keep a test's allot within dir, and
// hide the machine's own GPUs from it.
func sandboxEnv(dir string) []string {
	return []string{
		sandboxVariable + "=" + dir,
		runVariable + "=" + filepath.Dir(binary),
		"ALLOT_HOME=" + filepath.Join(dir, "home"),
		"ALLOT_CLAIMS_DIR=" + filepath.Join(dir, "claims"),
		"PATH=" + filepath.Dir(binary) + string(os.PathListSeparator) + os.Getenv("PATH"),
		"CUDA_VISIBLE_DEVICES=",
		"DBUS_SYSTEM_BUS_ADDRESS=unix:path=" + filepath.Join(dir, "no-bus"), // so that no worker changes the machine's logind
		"ALLOT_SYSROOT=" + filepath.Join(dir, "sysroot"),
	}
}

// processesIn returns the command line of each living process of dir's sandbox, by pid.
func processesIn(dir string) map[int]string { return marked(sandboxVariable + "=" + dir) }

func marked(mark string) map[int]string {
	found := map[int]string{}
	paths, _ := filepath.Glob("/proc/[0-9]*")
	for _, path := range paths {
		environ, _ := os.ReadFile(filepath.Join(path, "environ"))
		if slices.Contains(strings.Split(string(environ), "\x00"), mark) {
			pid, _ := strconv.Atoi(filepath.Base(path))
			args, _ := os.ReadFile(filepath.Join(path, "cmdline"))
			found[pid] = string(bytes.ReplaceAll(args, []byte{0}, []byte{' '}))
		}
	}
	return found
}

// killSandbox ends every process of dir's sandbox.
func killSandbox(dir string) { killMarked(sandboxVariable + "=" + dir) }

func killMarked(mark string) {
	await(func() bool {
		left := marked(mark)
		for pid := range left {
			_ = syscall.Kill(pid, syscall.SIGKILL)
		}
		return len(left) == 0
	})
}

// alive reports whether the process runs. A zombie does not.
func alive(pid int) bool {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	return err == nil && !bytes.HasPrefix(stat[bytes.LastIndexByte(stat, ')'):], []byte(") Z"))
}

// await reports whether condition came to hold.
func await(condition func() bool) bool {
	deadline := time.Now().Add(patience)
	for pause := 5 * time.Millisecond; !condition(); pause = min(2*pause, 100*time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
		time.Sleep(pause)
	}
	return true
}
