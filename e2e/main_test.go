// Package e2e tests the real binary, as its users run it.
package e2e

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
	"testing"
	"time"
)

// patience bounds every wait for a condition. No passing test waits that long.
const patience = 90 * time.Second

// binary is the path of allot, built once for all tests.
var binary string

// examples is the absolute path of the project's examples.
var examples, _ = filepath.Abs("../examples")

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "allot-e2e-")
	if err == nil {
		binary = filepath.Join(dir, "allot")
		err = build(binary)
	}
	code := 1
	if err == nil {
		code = m.Run()
	} else {
		fmt.Fprintln(os.Stderr, err)
	}
	_ = os.RemoveAll(dir)
	os.Exit(code)
}

func build(path string) error {
	cmd := exec.Command("go", "build", "-buildvcs=false", "-o", path, "../cmd/allot")
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("building allot: %w\n%s", err, output)
	}
	return nil
}

// sandboxVariable marks every process that descends from one test, so that the
// test can find those that left its process tree, and no others.
const sandboxVariable = "E2E_SANDBOX"

// sandboxEnv returns the variables that keep a test's allot within dir, and
// hide the machine's own GPUs from it.
func sandboxEnv(dir string) []string {
	return []string{
		sandboxVariable + "=" + dir,
		"ALLOT_HOME=" + filepath.Join(dir, "home"),
		"ALLOT_CLAIMS_DIR=" + filepath.Join(dir, "claims"),
		"PATH=" + filepath.Dir(binary) + string(os.PathListSeparator) + os.Getenv("PATH"),
		"CUDA_VISIBLE_DEVICES=",
	}
}

// processesIn returns the command line of each living process of dir's sandbox, by pid.
func processesIn(dir string) map[int]string {
	mark := []byte(sandboxVariable + "=" + dir)
	found := map[int]string{}
	paths, _ := filepath.Glob("/proc/[0-9]*")
	for _, path := range paths {
		environ, _ := os.ReadFile(filepath.Join(path, "environ"))
		if slices.ContainsFunc(bytes.Split(environ, []byte{0}), func(v []byte) bool { return bytes.Equal(v, mark) }) {
			pid, _ := strconv.Atoi(filepath.Base(path))
			args, _ := os.ReadFile(filepath.Join(path, "cmdline"))
			found[pid] = string(bytes.ReplaceAll(args, []byte{0}, []byte{' '}))
		}
	}
	return found
}

// killSandbox ends every process of dir's sandbox.
func killSandbox(dir string) {
	await(func() bool {
		left := processesIn(dir)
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
