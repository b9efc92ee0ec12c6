// Package headroom says how near the calling process and its descendants are to
// running out of memory or pids, under the tightest limit that binds them: the
// machine's, their user's, or that of a cgroup around them.
package headroom

import (
	"slices"

	"github.com/allot/allot/internal/worker/cgroup"
	"github.com/allot/allot/internal/worker/proc"
)

// Level is the use of something under one limit. The zero Level has no limit.
type Level struct{ Used, Limit int64 }

// Free is what is left under the limit.
func (l Level) Free() int64 { return max(l.Limit-l.Used, 0) }

// Below reports whether less than one nth of the limit is free.
func (l Level) Below(n int64) bool { return l.Free() < l.Limit/n }

// tighter reports whether l has a limit, and less room under it than other has.
func (l Level) tighter(other Level) bool {
	return l.Limit > 0 && (other.Limit == 0 || l.Free() < other.Free())
}

// Gauge reads levels. Limits are read anew each time, since an operator may change them.
type Gauge struct {
	procDir                  string
	memoryGroups, pidsGroups []string // from the process's own upwards
}

// NewGauge returns the gauge of the calling process.
func NewGauge() Gauge {
	having := func(controller string, files ...string) []string {
		return slices.DeleteFunc(cgroup.Ancestry(controller), func(dir string) bool {
			return !slices.ContainsFunc(files, func(file string) bool { return proc.ReadFile(dir, file) != "" })
		})
	}
	return Gauge{procDir: "/proc", memoryGroups: having("memory", "memory.max", "memory.limit_in_bytes"), pidsGroups: having("pids", "pids.max")}
}

func number(dir, file string) int64 { return proc.Number(proc.ReadFile(dir, file)) }
