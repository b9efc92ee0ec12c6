package config

import (
	"testing"
	"time"

	"github.com/allot/allot/internal/place"
	"github.com/allot/allot/internal/sched"
)

const serverFile = `
placement: Round-Robin
lease: 45s
hold-after: never
log_limit: 2M
groups: {research: [u1, u2], admins: u2}
`

func TestServerFile(t *testing.T) {
	inFolder(t, map[string]string{"server.yaml": serverFile})
	server, err := LoadServer("server.yaml")
	if err != nil {
		t.Fatal(err)
	}
	expect(t, "placement", server.Sched.Placement, place.RoundRobin)
	expect(t, "lease", server.Sched.Lease, 45*time.Second)
	expect(t, "hold_after", server.Sched.HoldAfter, sched.NoHolds)
	expect(t, "log_limit", server.LogLimit, 2<<20)
	expect(t, "groups", server.GroupsByUser(), map[string][]string{"u1": {"research"}, "u2": {"admins", "research"}})
}

func TestEmptyServerFileHasTheDefaults(t *testing.T) {
	server, err := parseServer("server.yaml", []byte("# nothing yet\n"))
	if err != nil {
		t.Fatal(err)
	}
	expect(t, "placement", server.Sched.Placement, place.Pack)
	expect(t, "times", []time.Duration{server.Sched.Lease, server.Sched.HoldAfter}, []time.Duration{2 * time.Minute, 30 * time.Second})
	expect(t, "log_limit", server.LogLimit, 256<<20)
	expect(t, "groups", server.Groups, nil)
}

func TestMistakesInServerFiles(t *testing.T) {
	_, err := parseServer("s.yaml", []byte("placement: spread\nlease: 0s\nhold_afer: 1s\nlog_limit: 100\nlisten: x\npools: []\ngroups: [a]"))
	expectMistakes(t, err,
		`s.yaml:1: placement: "spread" is not a placement policy`,
		"s.yaml:2: lease: a lease of 0",
		`s.yaml:3: unknown key "hold_afer": did you mean "hold_after"?`,
		"s.yaml:4: log_limit: the size 100 has no unit",
		"s.yaml:5: listen is not available in this version",
		"s.yaml:6: pools is not available in this version",
		"s.yaml:7: groups takes keys with values",
	)
}
