// Package admin tests what an operator does: starting a cluster, draining nodes, retention, logs, metrics and the doctor.
package admin

import (
	"testing"

	"github.com/allot/allot/e2e/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

func TestScripts(t *testing.T) { harness.RunScripts(t) }
