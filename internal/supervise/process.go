package supervise

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
)

// process is what /proc/PID/stat says of a process.
type process struct {
	pid, parent, group int
	name               string
	state              string
	threads            int
}

// dead reports whether it only waits to be reaped. A zombie's other threads may still run.
func (p process) dead() bool { return (p.state == "Z" || p.state == "X") && p.threads <= 1 }

func (p process) String() string {
	return fmt.Sprintf("process %d (%q, in state %s)", p.pid, p.name, p.state)
}

// parseStat reads the fields that proc_pid_stat(5) numbers 2 to 5, and 20.
func parseStat(pid int, stat string) (p process, ok bool) {
	// The name may hold anything, parentheses and spaces included.
	open, shut := strings.IndexByte(stat, '('), strings.LastIndexByte(stat, ')')
	fields := strings.Fields(stat[shut+1:])
	if open < 0 || shut < open || len(fields) < 18 {
		return process{}, false
	}
	p = process{pid: pid, name: stat[open+1 : shut], state: fields[0]}
	p.parent, _ = strconv.Atoi(fields[1])
	p.group, _ = strconv.Atoi(fields[2])
	p.threads, _ = strconv.Atoi(fields[17])
	return p, true
}

func readProcess(pid int) (p process, exists bool) {
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid)) // it may have gone
	return parseStat(pid, string(stat))
}

// descends reports whether this process is an ancestor of pid.
func descends(pid int) bool {
	p, ok := readProcess(pid)
	return ok && (isChild(p) || descends(p.parent))
}

// marked reports whether a process bears a supervisor's mark.
func marked(pid int, id ID) bool { return markOf(pid) == id }

// family calls visit for each process that is a root or descends from one. It
// begins with the youngest, and does not wait for the whole list, to have a chance
// against a process that keeps moving to a new pid.
func family(root func(process) bool, visit func(process)) error {
	proc, err := os.Open("/proc")
	if err != nil {
		return err
	}
	defer proc.Close()
	names, err := proc.Readdirnames(0)

	member := map[int]bool{0: false, os.Getpid(): false}
	var judge func(pid int) bool
	judge = func(pid int) bool {
		if verdict, judged := member[pid]; judged {
			return verdict
		}
		member[pid] = false
		if p, ok := readProcess(pid); ok && (root(p) || judge(p.parent)) {
			member[pid] = true
			visit(p)
		}
		return member[pid]
	}
	for _, name := range slices.Backward(names) {
		if pid, err := strconv.Atoi(name); err == nil {
			judge(pid)
		}
	}
	return err
}
