package supervise

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// process is what /proc/PID/stat says of a process.
type process struct {
	PID, Parent, Group int
	Name               string
	State              string
	Threads            int
	Flags              uint64
	Ignored, Caught    signalSet
	Status             int // as wait(2) will give it, once the process is exiting
}

// The kernel's flags of a process, from include/linux/sched.h.
const (
	flagExiting    = 0x04
	flagForkNoExec = 0x40
)

// signalSet has a bit for each of the signals 1 to 31.
type signalSet uint64

func (s signalSet) Has(signal unix.Signal) bool { return s&(1<<(signal-1)) != 0 }

// failing reports whether it has begun to exit with an error, or to die of a signal.
func (p process) failing() bool { return p.Flags&flagExiting != 0 && p.Status != 0 }

// dead reports whether it only waits to be reaped. A zombie's other threads may still run.
func (p process) dead() bool { return (p.State == "Z" || p.State == "X") && p.Threads <= 1 }

func (p process) String() string {
	return fmt.Sprintf("process %d (%q, in state %s)", p.PID, p.Name, p.State)
}

// parseStat reads the fields that proc_pid_stat(5) numbers 2 to 5, 9, 20, 33, 34 and 52.
func parseStat(pid int, stat string) (p process, ok bool) {
	// The name may hold anything, parentheses and spaces included.
	open, shut := strings.IndexByte(stat, '('), strings.LastIndexByte(stat, ')')
	fields := strings.Fields(stat[shut+1:])
	if open < 0 || shut < open || len(fields) < 32 {
		return process{}, false
	}
	p = process{PID: pid, Name: stat[open+1 : shut], State: fields[0]}
	p.Parent, _ = strconv.Atoi(fields[1])
	p.Group, _ = strconv.Atoi(fields[2])
	p.Flags, _ = strconv.ParseUint(fields[6], 10, 64)
	p.Threads, _ = strconv.Atoi(fields[17])
	ignored, _ := strconv.ParseUint(fields[30], 10, 64)
	caught, _ := strconv.ParseUint(fields[31], 10, 64)
	p.Ignored, p.Caught = signalSet(ignored), signalSet(caught)
	if len(fields) > 49 {
		p.Status, _ = strconv.Atoi(fields[49])
	}
	return p, true
}

func readProcess(pid int) (p process, exists bool) {
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid)) // it may have gone
	return parseStat(pid, string(stat))
}

// descends reports whether this process is an ancestor of pid.
func descends(pid int) bool {
	p, ok := readProcess(pid)
	return ok && (isChild(p) || descends(p.Parent))
}

// marked reports whether a process bears a supervisor's mark.
func marked(pid int, id ID) bool { return markOf(pid) == id }

// family calls visit for each process that is a root or descends from one. It begins with the youngest
// and visits as it scans, so that it has a chance to catch a process that keeps moving to a new pid.
func family(root func(process) bool, visit func(process)) error {
	proc, err := os.Open("/proc")
	if err != nil {
		return err
	}
	defer proc.Close()
	names, err := proc.Readdirnames(0)

	member := map[int]bool{0: false, os.Getpid(): false}
	var check func(pid int) bool
	check = func(pid int) bool {
		if isMember, judged := member[pid]; judged {
			return isMember
		}
		member[pid] = false
		if p, ok := readProcess(pid); ok && (root(p) || check(p.Parent)) {
			member[pid] = true
			visit(p)
		}
		return member[pid]
	}
	for _, name := range slices.Backward(names) {
		if pid, err := strconv.Atoi(name); err == nil {
			check(pid)
		}
	}
	return err
}
