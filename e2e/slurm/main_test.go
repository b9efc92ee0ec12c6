// Package slurm tests Slurm's commands from outside a job: sbatch, squeue and the rest. The area
// allocations tests what happens inside one.
package slurm

import (
	"testing"

	"github.com/allot/allot/e2e/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

func TestScripts(t *testing.T) { harness.RunScripts(t) }
