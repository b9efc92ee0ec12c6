// Package interactive tests shells, pipes, terminals, and the commands that reach into a running task.
package interactive

import (
	"testing"

	"github.com/allot/allot/e2e/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

func TestScripts(t *testing.T) { harness.RunScripts(t) }
