package meter

import (
	"fmt"
	"os"
	"strings"

	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/worker/proc"
)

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
		stat, _ := proc.ReadStat(pid)
		total += int64(stat.Threads)
	}
	return total
}

// Memory returns the memory that the family holds now.
func (f Family) Memory() resource.MiB {
	if len(f) == 1 {
		return private(proc.Read(f[0], "status")).roundUp()
	}
	return proportional(f).roundUp()
}

func listedChildren(pid int) (children []int) {
	threads, _ := proc.List(fmt.Sprintf("/proc/%d/task", pid)) // the process may have gone
	for _, thread := range threads {
		list := proc.Read(pid, fmt.Sprintf("task/%d/children", thread))
		children = append(children, proc.Ints(strings.Fields(list))...)
	}
	return children
}

func searchChildren() func(pid int) []int {
	children := map[int][]int{}
	pids, _ := proc.List("/proc")
	for _, pid := range pids {
		stat, _ := proc.ReadStat(pid)
		children[stat.Parent] = append(children[stat.Parent], pid)
	}
	return func(pid int) []int { return children[pid] }
}

// size returns the value of a line such as "VmRSS: 12 kB", or zero.
func size(text, key string) kib { return kib(proc.Sum(text, key)) }

func private(status string) kib {
	return size(status, "VmRSS:") - size(status, "RssFile:") + size(status, "VmSwap:")
}

// proportional returns the memory of some processes, with each shared page divided among those that
// share it.
func proportional(pids []int) (total kib) {
	for _, pid := range pids {
		held := private(proc.Read(pid, "status"))
		if rollup := proc.Read(pid, "smaps_rollup"); rollup != "" { // a setuid program hides it
			held = min(held, size(rollup, "Pss:")-size(rollup, "Pss_File:")+size(rollup, "SwapPss:"))
		}
		total += held
	}
	return total
}
