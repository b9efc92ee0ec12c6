package admin

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/allot/allot/e2e/harness"
	"github.com/allot/allot/internal/cli/doctor"
	"github.com/allot/allot/internal/worker/device/smitest"
)

// runDoctor returns the findings by check, and all that was printed.
func runDoctor(s *harness.Sandbox, exitCode int) (map[string]doctor.Finding, string) {
	s.Helper()
	p := s.Start("doctor", "--json").Exits(exitCode)
	var found doctor.Report
	s.Check(json.Unmarshal([]byte(p.Stdout()), &found))
	findings := map[string]doctor.Finding{}
	for _, finding := range found.Findings {
		findings[finding.Check] = finding
	}
	return findings, p.Stdout() + p.Stderr()
}

func wantFinding(s *harness.Sandbox, finding doctor.Finding, status doctor.Status, words string) {
	s.Helper()
	if finding.Status != status || !strings.Contains(finding.Detail, words) {
		s.Errorf("got %+v, want %s with %q", finding, status, words)
	}
}

func TestDoctorStartsNoServer(t *testing.T) {
	s := harness.New(t)
	findings, _ := runDoctor(s, 0)
	wantFinding(s, findings["server"], doctor.OK, "the first `allot run` starts one")
	s.AssertNothingRuns()
}

func TestDoctorComparesVersionsAndClocks(t *testing.T) {
	s := harness.New(t)
	s.Allot("up")
	release := harness.Query[struct{ Version string }](s, "version").Version
	findings, _ := runDoctor(s, 0)
	wantFinding(s, findings["server"], doctor.OK, "is also "+release)
	wantFinding(s, findings["worker"], doctor.OK, "allot up")
	wantFinding(s, findings["clock"], doctor.OK, "agrees")
	if node := harness.Query[[]struct{ Version string }](s, "nodes")[0]; node.Version != release || !strings.Contains(s.Allot("nodes"), release) {
		t.Errorf("the node's version is %q, want %q", node.Version, release)
	}
}

func TestDoctorGivesAFixForAWrongAddressAndShowsNoToken(t *testing.T) {
	s := harness.New(t)
	s.Allot("up")
	token := strings.TrimSpace(s.Allot("token", "create", "--worker"))
	s.Allot("down")
	for _, server := range []string{"unix://" + s.Path("none.sock"), token} {
		s.Env = append(s.Env, "ALLOT_SERVER="+server, "ALLOT_TOKEN="+token)
		findings, printed := runDoctor(s, 1)
		if findings["server"].Status != doctor.Fail || findings["server"].Fix == "" || strings.Contains(printed, token[len(token)-20:]) {
			t.Errorf("want a failure with a fix, and no token:\n%s", printed)
		}
	}
}

func TestDoctorReachesAServerWithAWorkersToken(t *testing.T) {
	l := harness.New(t).StartTLSServer("")
	findings, _ := runDoctor(l.WithToken(l.NewToken("--worker")), 0)
	wantFinding(l.Sandbox, findings["server"], doctor.OK, "is also")
}

func TestDoctorReportsTheDriversFaults(t *testing.T) {
	cards := smitest.Cards(2)
	cards[1].Says = map[string]string{"compute_mode": "Prohibited", "persistence_mode": "Disabled"}
	h := harness.NewGPUHost(t, cards...)
	findings, _ := runDoctor(h.Sandbox, 1)
	wantFinding(h.Sandbox, findings["driver"], doctor.OK, "with 2 GPUs")
	wantFinding(h.Sandbox, findings["gpu 0"], doctor.OK, "compute mode Default")
	wantFinding(h.Sandbox, findings["gpu 1"], doctor.Fail, "Prohibited")
	wantFinding(h.Sandbox, findings["persistence"], doctor.Warn, "off")

	h.SMI.Change(func(s *smitest.State) { s.Broken = "Failed to initialize NVML: Driver/library version mismatch" })
	findings, _ = runDoctor(h.Sandbox, 1)
	wantFinding(h.Sandbox, findings["driver"], doctor.Fail, "version mismatch")
}
