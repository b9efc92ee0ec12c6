package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// procBytes returns one of the sizes in a process's file in /proc.
func (s *sandbox) procBytes(pid int, file, field string) int64 {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, file))
	s.check(err)
	kib, err := strconv.ParseInt(string(regexp.MustCompile(field + `:\s+(\d+) kB`).FindSubmatch(text)[1]), 10, 64)
	s.check(err)
	return kib << 10
}

// cpuTime returns a process's user and system time.
func (s *sandbox) cpuTime(pid int) (total time.Duration) {
	const tick = 10 * time.Millisecond
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	s.check(err)
	for _, field := range strings.Fields(string(stat))[13:15] {
		ticks, err := strconv.Atoi(field)
		s.check(err)
		total += time.Duration(ticks) * tick
	}
	return total
}

func withDescendants(pids []int) []int {
	for i := 0; i < len(pids); i++ {
		for child := range strings.FieldsSeq(strings.Join(ofThreads(pids[i], "children"), " ")) {
			pid, _ := strconv.Atoi(child)
			pids = append(pids, pid)
		}
	}
	return pids
}

// activity returns for how long, and how many times, the processes' threads have been on a CPU.
func (s *sandbox) activity(pids []int) (cpu time.Duration, wakeUps int64) {
	for _, pid := range pids {
		for _, stat := range ofThreads(pid, "schedstat") {
			var ran, waited, turns int64
			_, err := fmt.Sscan(stat, &ran, &waited, &turns)
			s.check(err)
			cpu, wakeUps = cpu+time.Duration(ran), wakeUps+turns
		}
	}
	return cpu, wakeUps
}

// ofThreads returns one file of /proc for each of a process's threads.
func ofThreads(pid int, name string) (texts []string) {
	paths, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/%s", pid, name))
	for _, path := range paths {
		if text, err := os.ReadFile(path); err == nil { // the thread may have ended
			texts = append(texts, string(text))
		}
	}
	return texts
}
