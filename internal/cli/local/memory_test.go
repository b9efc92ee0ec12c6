package local

import (
	"context"
	"runtime"
	"testing"
	"testing/synctest"
	"time"
)

var garbage []byte

func TestMemoryIsReturnedOnceAfterABurst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		go ReturnMemory(ctx)
		returns := func() uint32 {
			synctest.Wait()
			var heap runtime.MemStats
			runtime.ReadMemStats(&heap)
			return heap.NumForcedGC
		}
		before := returns()
		for range 3 {
			garbage = make([]byte, 2*leastGarbage)
			time.Sleep(idleTime)
			if got := returns() - before; got != 0 {
				t.Fatalf("%d collections were forced on a busy process", got)
			}
		}
		time.Sleep(10 * idleTime)
		if got := returns() - before; got != 1 {
			t.Errorf("%d collections were forced on an idle process, want 1", got)
		}
	})
}
