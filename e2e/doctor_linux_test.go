package e2e

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/allot/allot/internal/doctor"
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

func TestDoctor(t *testing.T) {
	s := newSandbox(t)
	says := func(finding doctor.Finding, status doctor.Status, words string) {
		t.Helper()
		if finding.Status != status || !strings.Contains(finding.Detail, words) {
			t.Errorf("got %+v, want %s with %q", finding, status, words)
		}
	}
	findings, _ := s.doctor(0)
	says(findings["server"], doctor.OK, "the first `allot run` starts one")
	s.assertNothingRuns()

	s.allot("up")
	release := query[struct{ Version string }](s, "version").Version
	findings, _ = s.doctor(0)
	says(findings["server"], doctor.OK, "is also "+release)
	says(findings["worker"], doctor.OK, "allot up")
	says(findings["clock"], doctor.OK, "agrees")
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
