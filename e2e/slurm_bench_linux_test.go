//go:build integration

package e2e

import "testing"

// slurmForSpeed follows processes in the cheapest way.
const slurmForSpeed = "ProctrackType=proctrack/pgid\n"

// BenchmarkIdleSlurm is BenchmarkIdle's peer.
func BenchmarkIdleSlurm(b *testing.B) {
	s := newSandbox(b)
	s.reportIdleness(b, s.startSlurm(slurmForSpeed)...)
}
