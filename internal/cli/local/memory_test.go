package local

import (
	"context"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"testing"
	"testing/synctest"
	"time"

	"github.com/allot/allot/internal/base/expect"
)

var garbage []byte

// percent returns the GOGC that is in force.
func percent() uint64 {
	sample := []metrics.Sample{{Name: "/gc/gogc:percent"}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}

// setGOGC sets the variable, and the collector to 100, until the test ends.
func setGOGC(t *testing.T, value string) {
	t.Setenv("GOGC", value)
	before := debug.SetGCPercent(100)
	t.Cleanup(func() { debug.SetGCPercent(before) })
}

func TestOnlyTheFirstCollectionIsPutOff(t *testing.T) {
	setGOGC(t, "")
	runtime.GC() // so that none is under way
	usual := percent()
	PutOffFirstCollection()
	expect.Equal(t, "GOGC at first", percent(), 400)
	for collections := 0; percent() != usual; collections++ {
		if collections == 1000 {
			t.Fatalf("GOGC stays at %d, want %d", percent(), usual)
		}
		runtime.GC()
		time.Sleep(time.Millisecond) // the cleanup has a goroutine of its own
	}
}

func TestGOGCDecidesTheFirstCollectionToo(t *testing.T) {
	setGOGC(t, "100")
	PutOffFirstCollection()
	expect.Equal(t, "GOGC", percent(), 100)
}

func TestOnlyALargeHeapGrowsByLessUnlessGOGCIsSet(t *testing.T) {
	for gogc, whenLarge := range map[string]uint64{"": 33, "100": 100} {
		setGOGC(t, gogc)
		synctest.Test(t, func(t *testing.T) {
			go LimitHeapGrowth(t.Context())
			percentWith := func(size int) uint64 {
				garbage = make([]byte, size)
				runtime.GC()
				time.Sleep(idleTime)
				synctest.Wait()
				return percent()
			}
			got := []uint64{percentWith(0), percentWith(largeHeap), percentWith(0)}
			expect.Equal(t, "the growth of a small, a large and a small heap with GOGC="+gogc, got, []uint64{100, whenLarge, 100})
		})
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
