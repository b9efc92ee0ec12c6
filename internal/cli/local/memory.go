package local

import (
	"context"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"syscall"
	"time"

	"github.com/allot/allot/internal/base/pace"
	"github.com/allot/allot/internal/worker/cgroup"
)

const (
	// A process is idle if it allocates less than idleBytes in idleTime.
	idleTime  = 5 * time.Second
	idleBytes = 256 << 10
	// leastGarbage is the fewest allocated bytes that make a collection worthwhile.
	leastGarbage = 4 << 20
	// largeHeap is about what 4,000 workers or 80,000 waiting jobs take.
	largeHeap = 256 << 20
)

// ApplyMemoryLimits makes the garbage collector run before this process reaches the memory limit of its
// cgroup or of ulimit -d. Go's runtime knows of neither, and lets the heap grow to twice what is in
// use. GOMEMLIMIT wins if it is lower.
func ApplyMemoryLimits() {
	limit := uint64(cgroup.OwnCeiling().Memory) << 20
	var data syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_DATA, &data) == nil && (limit == 0 || data.Cur < limit) {
		limit = data.Cur
	}
	if limit > 0 { // half leaves room for one large request, and for what SQLite allocates
		debug.SetMemoryLimit(min(int64(limit/2), debug.SetMemoryLimit(-1)))
	}
}

// PutOffFirstCollection lets the heap grow to four times the usual size, 16 MB, before it is first
// collected. Later collections come as usual. The libraries' init has half filled the usual 4 MB, so a
// brief command would otherwise pay for a collection that gains it nothing. GOGC wins if it is set.
func PutOffFirstCollection() {
	if os.Getenv("GOGC") != "" {
		return
	}
	const percent = 400
	usual := debug.SetGCPercent(percent)
	runtime.AddCleanup(new(*byte), func(usual int) { debug.SetGCPercent(usual) }, usual)
}

// LimitHeapGrowth lets a heap of more than largeHeap grow by a third between collections, instead of doubling,
// until ctx ends. GOGC wins if it is set.
func LimitHeapGrowth(ctx context.Context) {
	if os.Getenv("GOGC") != "" {
		return
	}
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	for wasLarge := false; pace.Sleep(ctx, idleTime); {
		metrics.Read(live)
		large := live[0].Value.Uint64() > largeHeap
		if large {
			debug.SetGCPercent(33)
		} else if wasLarge {
			debug.SetGCPercent(100)
		}
		wasLarge = large
	}
}

// ReturnMemory returns freed memory to the system each time that this process falls idle after a burst
// of work, until ctx ends. Go's runtime would take minutes to do so.
func ReturnMemory(ctx context.Context) {
	var heap runtime.MemStats
	var atLastCheck, atReturn uint64
	for pace.Sleep(ctx, idleTime) {
		runtime.ReadMemStats(&heap)
		// A collection costs in proportion to the heap.
		if heap.TotalAlloc-atLastCheck < idleBytes && heap.TotalAlloc-atReturn > max(leastGarbage, heap.HeapAlloc/8) {
			debug.FreeOSMemory()
			atReturn = heap.TotalAlloc
		}
		atLastCheck = heap.TotalAlloc
	}
}
