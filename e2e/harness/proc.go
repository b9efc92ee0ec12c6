package harness

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// ProcessesIn returns the command line of each living process of dir's sandbox, by pid.
func ProcessesIn(dir string) map[int]string { return marked(SandboxVariable + "=" + dir) }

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

// KillSandbox ends every process of dir's sandbox.
func KillSandbox(dir string) { killMarked(SandboxVariable + "=" + dir) }

func killMarked(mark string) {
	Await(func() bool {
		left := marked(mark)
		for pid := range left {
			_ = syscall.Kill(pid, syscall.SIGKILL)
		}
		return len(left) == 0
	})
}

// Alive reports whether the process runs. A zombie does not.
func Alive(pid int) bool {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	return err == nil && !bytes.HasPrefix(stat[bytes.LastIndexByte(stat, ')'):], []byte(") Z"))
}

// ProcBytes returns one of the sizes in a process's file in /proc.
func (s *Sandbox) ProcBytes(pid int, file, field string) int64 {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, file))
	s.Check(err)
	kib, err := strconv.ParseInt(string(regexp.MustCompile(field + `:\s+(\d+) kB`).FindSubmatch(text)[1]), 10, 64)
	s.Check(err)
	return kib << 10
}

// CPUTime returns a process's user and system time.
func (s *Sandbox) CPUTime(pid int) (total time.Duration) {
	const tick = 10 * time.Millisecond
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	s.Check(err)
	for _, field := range strings.Fields(string(stat))[13:15] {
		ticks, err := strconv.Atoi(field)
		s.Check(err)
		total += time.Duration(ticks) * tick
	}
	return total
}
