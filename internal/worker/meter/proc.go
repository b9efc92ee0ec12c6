package meter

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/allot/allot/internal/model/resource"
)

// tick is USER_HZ's, on every architecture that Go supports.
const tick = 10 * time.Millisecond

// read returns nothing for a process that has gone.
func read(pid int, file string) string {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, file))
	return string(text)
}

// numbers lists the entries of a folder that are numbers.
func numbers(dir string) (ids []int) {
	entries, _ := os.ReadDir(dir) // its process may have gone
	for _, entry := range entries {
		if id, err := strconv.Atoi(entry.Name()); err == nil {
			ids = append(ids, id)
		}
	}
	return ids
}

// Family is the pids of a process's descendants, parents first.
type Family []int

// Descendants lists a process's descendants, with the dead ones that have not been waited for.
func Descendants(ancestor int) Family {
	children := listedChildren
	if _, err := os.Stat(fmt.Sprintf("/proc/self/task/%d/children", os.Getpid())); err != nil {
		children = searchChildren() // the kernel was built without those lists
	}
	pids, found := []int{ancestor}, map[int]bool{ancestor: true}
	for i := 0; i < len(pids); i++ {
		for _, child := range children(pids[i]) {
			if !found[child] { // a process may be reparented while the lists are read
				pids, found[child] = append(pids, child), true
			}
		}
	}
	return pids[1:]
}

// Threads counts the family's threads, each of which takes a pid.
func (f Family) Threads() (total int64) {
	for _, pid := range f {
		total += statSum(read(pid, "stat"), 20, 20)
	}
	return total
}

// Memory returns the memory that the family holds now.
func (f Family) Memory() resource.MiB {
	if len(f) == 1 {
		return private(read(f[0], "status")).roundUp()
	}
	return proportional(f).roundUp()
}

func listedChildren(pid int) (children []int) {
	for _, thread := range numbers(fmt.Sprintf("/proc/%d/task", pid)) {
		for word := range strings.FieldsSeq(read(pid, fmt.Sprintf("task/%d/children", thread))) {
			child, _ := strconv.Atoi(word)
			children = append(children, child)
		}
	}
	return children
}

func searchChildren() func(pid int) []int {
	children := map[int][]int{}
	for _, pid := range numbers("/proc") {
		parent := int(statSum(read(pid, "stat"), 4, 4))
		children[parent] = append(children[parent], pid)
	}
	return func(pid int) []int { return children[pid] }
}

// statSum adds up the fields that proc_pid_stat(5) numbers first to last.
func statSum(stat string, first, last int) (sum int64) {
	const firstAfterName = 3 // the name may hold anything
	for i, field := range strings.Fields(stat[strings.LastIndexByte(stat, ')')+1:]) {
		if n, err := strconv.ParseInt(field, 10, 64); err == nil && first <= i+firstAfterName && i+firstAfterName <= last {
			sum += n
		}
	}
	return sum
}

// cpuTime is a process's own, and that of the children that it has waited for.
func cpuTime(stat string) time.Duration { return time.Duration(statSum(stat, 14, 17)) * tick }

// size returns the value of a line such as "VmRSS:  12 kB", or zero. It is never the first.
func size(text, key string) kib {
	_, rest, _ := strings.Cut(text, "\n"+key+":")
	value, _, _ := strings.Cut(rest, "kB")
	n, _ := strconv.ParseUint(strings.TrimSpace(value), 10, 48)
	return kib(n)
}

func private(status string) kib {
	return size(status, "VmRSS") - size(status, "RssFile") + size(status, "VmSwap")
}

// proportional returns the memory of some processes, with each shared page divided among those that
// share it.
func proportional(pids []int) (total kib) {
	for _, pid := range pids {
		held := private(read(pid, "status"))
		if rollup := read(pid, "smaps_rollup"); rollup != "" { // a setuid program hides it
			held = min(held, size(rollup, "Pss")-size(rollup, "Pss_File")+size(rollup, "SwapPss"))
		}
		total += held
	}
	return total
}
