// Package pools tests workers that are provisioned from Kubernetes, Mesos and Slurm.
package pools

import (
	"testing"

	"github.com/allot/allot/e2e/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }
