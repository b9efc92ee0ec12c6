// Package taskenv holds a task's environment while it is put together, and names
// the variables that several packages read or set.
package taskenv

import (
	"slices"
	"strings"
)

// Variables that allot sets for a task.
const (
	// SubmitDir holds the directory from which the job was submitted.
	SubmitDir = "ALLOT_SUBMIT_DIR"
	// SnapshotDir holds the top of an attempt's copy of its job's snapshot.
	SnapshotDir = "ALLOT_SNAPSHOT_DIR"
	// Inputs holds the folder with the files and the results of earlier stages.
	Inputs = "ALLOT_INPUTS"
	// Supervisor tells a task how to reach its supervisor, as ATTEMPT:SOCKET.
	Supervisor = "ALLOT_SUPERVISOR"
	// Report holds the path of the file to which a task appends its numbers.
	Report = "ALLOT_REPORT"
	// AllocationNode holds, in an allocation of Slurm's, the position of the process's node among the job's.
	AllocationNode = "ALLOT_ALLOCATION_NODE"
	// VisibleGPUs lists the GPUs that CUDA shows a process.
	VisibleGPUs = "CUDA_VISIBLE_DEVICES"
)

// DefaultPath is the PATH of a task that has no other.
const DefaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// Env is a set of variables, in the order in which they were first set.
type Env struct {
	entries   []string       // NAME=VALUE, or empty where a variable has been unset
	positions map[string]int // the index in entries of each variable that is set
}

// Parse reads entries of the form NAME=VALUE, and skips any others. Of several with
// one name, the last counts.
func Parse(entries []string) *Env {
	const room = 32 // spare capacity for the variables that allot adds
	env := &Env{entries: make([]string, 0, len(entries)+room), positions: make(map[string]int, len(entries)+room)}
	env.Reset(entries)
	return env
}

// Reset makes e what Parse would return, in the memory that it has.
func (e *Env) Reset(entries []string) {
	clear(e.entries)
	clear(e.positions)
	e.entries = e.entries[:0]
	for _, entry := range entries {
		if name, _, ok := strings.Cut(entry, "="); ok && name != "" {
			e.put(name, entry)
		}
	}
}

// Entries returns the variables as NAME=VALUE.
func (e *Env) Entries() []string {
	return slices.DeleteFunc(slices.Clone(e.entries), func(entry string) bool { return entry == "" })
}

// Lookup returns a variable's value, and whether it is set.
func (e *Env) Lookup(name string) (value string, set bool) {
	i, set := e.positions[name]
	if !set {
		return "", false
	}
	return e.entries[i][len(name)+len("="):], true
}

// Has reports whether a variable is set, even to an empty value.
func (e *Env) Has(name string) bool {
	_, set := e.positions[name]
	return set
}

// Set gives a variable a value.
func (e *Env) Set(name, value string) { e.put(name, name+"="+value) }

// SetDefault sets a variable unless it is set, and reports whether it now has that value.
func (e *Env) SetDefault(name, value string) bool {
	if present, set := e.Lookup(name); set {
		return present == value
	}
	e.Set(name, value)
	return true
}

// Unset removes those of the named variables that are set.
func (e *Env) Unset(names ...string) {
	for _, name := range names {
		if i, set := e.positions[name]; set {
			e.entries[i] = ""
			delete(e.positions, name)
		}
	}
}

// Names returns the names of the variables, in order.
func (e *Env) Names() []string {
	names := e.Entries()
	for i, entry := range names {
		names[i], _, _ = strings.Cut(entry, "=")
	}
	return names
}

func (e *Env) put(name, entry string) {
	if i, set := e.positions[name]; set {
		e.entries[i] = entry
		return
	}
	e.positions[name] = len(e.entries)
	e.entries = append(e.entries, entry)
}
