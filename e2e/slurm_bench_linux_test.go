//go:build integration

package e2e

import "testing"

// BenchmarkIdleSlurm is BenchmarkIdle's peer.
func BenchmarkIdleSlurm(b *testing.B) {
	s := newSandbox(b)
	s.reportIdleness(b, s.startSlurm("ProctrackType=proctrack/pgid\n")...)
}
