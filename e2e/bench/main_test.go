// Package bench measures the speed and the memory of the real binary.
package bench

import (
	"testing"

	"github.com/allot/allot/e2e/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }
