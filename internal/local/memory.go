package local

import (
	"context"
	"runtime"
	"runtime/debug"
	"time"

	"github.com/allot/allot/internal/pace"
)

const (
	// A process is idle if it allocates less than idleBytes in idleTime.
	idleTime  = 5 * time.Second
	idleBytes = 256 << 10
	// leastGarbage is the least that is worth a collection.
	leastGarbage = 4 << 20
)

// ReturnMemory gives the system back what a burst of work has left, each time that
// this process falls idle, until ctx ends. Go's runtime would take minutes.
func ReturnMemory(ctx context.Context) {
	var heap runtime.MemStats
	var atLook, atReturn uint64
	for pace.Sleep(ctx, idleTime) {
		runtime.ReadMemStats(&heap)
		// A collection costs in proportion to the heap.
		if heap.TotalAlloc-atLook < idleBytes && heap.TotalAlloc-atReturn > max(leastGarbage, heap.HeapAlloc/8) {
			debug.FreeOSMemory()
			atReturn = heap.TotalAlloc
		}
		atLook = heap.TotalAlloc
	}
}
