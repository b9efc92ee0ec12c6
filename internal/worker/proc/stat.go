package proc

import (
	"strings"
	"syscall"
	"time"
)

// tick is the unit of CPU time, 1/USER_HZ, on every architecture that Go supports.
const tick = 10 * time.Millisecond

// Stat is what /proc/PID/stat says of a process. The parser in prometheus/procfs leaves out
// the signals and the exit status, which a supervisor needs.
type Stat struct {
	PID, Parent, Group int
	Name, State        string
	Threads            int
	Flags              uint64        // the kernel's, from include/linux/sched.h
	CPUTime            time.Duration // its own, and that of the children that it has waited for

	Ignored, Caught SignalSet
	Status          int // as wait(2) will give it, once the process is exiting
}

// SignalSet has a bit for each of the signals 1 to 31.
type SignalSet uint64

// Has reports whether a signal is in the set.
func (s SignalSet) Has(signal syscall.Signal) bool { return s&(1<<(signal-1)) != 0 }

// ReadStat returns the zero Stat and false for a process that has gone.
func ReadStat(pid int) (_ Stat, exists bool) { return parseStat(pid, Read(pid, "stat")) }

func parseStat(pid int, text string) (_ Stat, ok bool) {
	// The name may hold anything, parentheses and spaces included.
	open, shut := strings.IndexByte(text, '('), strings.LastIndexByte(text, ')')
	fields := strings.Fields(text[shut+1:])
	if open < 0 || shut < open || len(fields) < 32 {
		return Stat{}, false
	}
	// field takes a number from proc_pid_stat(5), where the state is 3. Old kernels lack the last fields.
	field := func(number int) int64 {
		if number-3 >= len(fields) {
			return 0
		}
		return Number(fields[number-3])
	}
	return Stat{
		PID: pid, Name: text[open+1 : shut], State: fields[0],
		Parent: int(field(4)), Group: int(field(5)), Flags: uint64(field(9)), Threads: int(field(20)),
		CPUTime: time.Duration(field(14)+field(15)+field(16)+field(17)) * tick,
		Ignored: SignalSet(field(33)), Caught: SignalSet(field(34)), Status: int(field(52)),
	}, true
}
