// Package jobs tests running jobs: their arguments, output, signals, snapshots and limits.
package jobs

import (
	"testing"

	"github.com/allot/allot/e2e/harness"
)

func TestMain(m *testing.M) {
	harness.ActAs(memberVariable, meet)
	harness.Main(m)
}

func TestScripts(t *testing.T) { harness.RunScripts(t) }
