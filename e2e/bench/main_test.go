// Package bench measures the speed and the memory of the real binary.
package bench

import (
	"cmp"
	"flag"
	"slices"
	"testing"

	"github.com/allot/allot/e2e/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

var beside = flag.String("beside", "", "the absolute `path`, ending in /allot, of another build to measure too, in the benchmarks that compare builds")

// build is an allot to measure. Its name goes into the names of its figures.
type build struct{ name, binary string }

// builds returns this tree's allot, and then the one that -beside names, if any.
func builds() []build {
	all := []build{{"allot", harness.Binary}}
	if *beside != "" {
		all = append(all, build{"beside", *beside})
	}
	return all
}

// sandbox returns a new sandbox whose commands run the build.
func (bd build) sandbox(b *testing.B) *harness.Sandbox {
	s := harness.New(b)
	s.Binary = bd.binary
	return s
}

// sixteenSlots declares a node that runs 16 tasks of a quarter of a GPU at once.
var sixteenSlots = []string{"--declare", "gpu=4", "--declare", "cpus=16"}

// up starts a local cluster of sixteenSlots in a new sandbox.
func (bd build) up(b *testing.B) *harness.Sandbox {
	s := bd.sandbox(b)
	s.Allot(append([]string{"up"}, sixteenSlots...)...)
	return s
}

func median[T cmp.Ordered](samples []T) T {
	return slices.Sorted(slices.Values(samples))[len(samples)/2]
}
