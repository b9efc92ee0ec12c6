// Package recovery tests that work survives crashes, reboots, full disks and lost networks.
package recovery

import (
	"testing"

	"github.com/allot/allot/e2e/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }
