package e2e

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/allot/allot/internal/cli/doctor"
	"github.com/allot/allot/internal/worker/device/smitest"
)

// doctor returns the findings by check, and all that was printed.
func (s *sandbox) doctor(exitCode int) (map[string]doctor.Finding, string) {
	s.Helper()
	p := s.start("doctor", "--json").exits(exitCode)
	var found doctor.Report
	s.check(json.Unmarshal([]byte(p.stdout()), &found))
	findings := map[string]doctor.Finding{}
	for _, finding := range found.Findings {
		findings[finding.Check] = finding
	}
	return findings, p.stdout() + p.stderr()
}

func (s *sandbox) wantFinding(finding doctor.Finding, status doctor.Status, words string) {
	s.Helper()
	if finding.Status != status || !strings.Contains(finding.Detail, words) {
		s.Errorf("got %+v, want %s with %q", finding, status, words)
	}
}

func TestDoctor(t *testing.T) {
	s := newSandbox(t)
	findings, _ := s.doctor(0)
	s.wantFinding(findings["server"], doctor.OK, "the first `allot run` starts one")
	s.assertNothingRuns()

	s.allot("up")
	release := query[struct{ Version string }](s, "version").Version
	findings, _ = s.doctor(0)
	s.wantFinding(findings["server"], doctor.OK, "is also "+release)
	s.wantFinding(findings["worker"], doctor.OK, "allot up")
	s.wantFinding(findings["clock"], doctor.OK, "agrees")
	if node := query[[]struct{ Version string }](s, "nodes")[0]; node.Version != release || !strings.Contains(s.allot("nodes"), release) {
		t.Errorf("the node's version is %q, want %q", node.Version, release)
	}

	token := strings.TrimSpace(s.allot("token", "create", "--worker"))
	s.allot("down")
	for _, server := range []string{"unix://" + s.path("none.sock"), token} {
		s.env = append(s.env, "ALLOT_SERVER="+server, "ALLOT_TOKEN="+token)
		findings, printed := s.doctor(1)
		if findings["server"].Status != doctor.Fail || findings["server"].Fix == "" || strings.Contains(printed, token[len(token)-20:]) {
			t.Errorf("want a failure with a fix, and no token:\n%s", printed)
		}
	}
}

func TestDoctorReachesAServerWithAWorkersToken(t *testing.T) {
	l := newSandbox(t).listening("")
	findings, _ := l.holding(l.newToken("--worker")).doctor(0)
	l.wantFinding(findings["server"], doctor.OK, "is also")
}

func TestDoctorAsksTheDriver(t *testing.T) {
	cards := smitest.Cards(2)
	cards[1].Says = map[string]string{"compute_mode": "Prohibited", "persistence_mode": "Disabled"}
	h := newGPUHost(t, cards...)
	findings, _ := h.doctor(1)
	h.wantFinding(findings["driver"], doctor.OK, "with 2 GPUs")
	h.wantFinding(findings["gpu 0"], doctor.OK, "compute mode Default")
	h.wantFinding(findings["gpu 1"], doctor.Fail, "Prohibited")
	h.wantFinding(findings["persistence"], doctor.Warn, "off")

	h.smi.Change(func(s *smitest.State) { s.Broken = "Failed to initialize NVML: Driver/library version mismatch" })
	findings, _ = h.doctor(1)
	h.wantFinding(findings["driver"], doctor.Fail, "version mismatch")
}
