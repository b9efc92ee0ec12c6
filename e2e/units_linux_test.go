//go:build integration

package e2e

import (
	"strings"
	"testing"
)

func TestTheWorkersUnitWaitsForFabricManager(t *testing.T) {
	s := newSandbox(t)
	verify := s.peer("systemd-analyze", "verify", examples+"/../packaging/systemd/allot-worker.service")
	verify.Env = append(verify.Env, "SYSTEMD_LOG_LEVEL=debug") // which prints the unit as systemd has read it
	read, _ := verify.CombinedOutput()                         // it fails where allot is not installed
	if !strings.Contains(string(read), "After: nvidia-fabricmanager.service") || strings.Contains(string(read), "Requires: nvidia") {
		t.Errorf("systemd reads the unit as:\n%s", read)
	}
}
