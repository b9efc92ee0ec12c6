package local

import (
	"context"
	"runtime"
	"runtime/metrics"
	"testing"
	"testing/synctest"
	"time"
)

var garbage []byte

func TestOnlyTheFirstCollectionIsPutOff(t *testing.T) {
	percent := func() uint64 {
		sample := []metrics.Sample{{Name: "/gc/gogc:percent"}}
		metrics.Read(sample)
		return sample[0].Value.Uint64()
	}
	usual := percent()
	PutOffFirstCollection()
	for collections := 0; percent() != usual; collections++ {
		if collections == 1000 {
			t.Fatalf("GOGC stays at %d, want %d", percent(), usual)
		}
		runtime.GC()
		time.Sleep(time.Millisecond) // the cleanup has a goroutine of its own
	}
}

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
