package config

import (
	"path/filepath"
	"testing"
	"time"

	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/config/yamlkeys/yamltest"
	"github.com/allot/allot/internal/sched"
	"github.com/allot/allot/internal/sched/place"
)

const serverFile = `
placement: Round-Robin
lease: 45s
hold-after: never
half_life: Off
log_limit: 2M
groups: {research: [u1, u2], admins: u2}
listen: ":7420"
tls: {cert: /etc/c.pem, key: k.pem}
admins: [u1, "@admins"]
store: PostgreSQL://allot@db/Allot
retention: Forever
log_dir: /shared/logs
log_budget: 1G
snapshot_budget: 2G
`

func TestServerFile(t *testing.T) {
	yamltest.InFolder(t, map[string]string{"server.yaml": serverFile})
	server, err := LoadServer("server.yaml")
	if err != nil {
		t.Fatal(err)
	}
	expect.Equal(t, "placement", server.Sched.Placement, place.RoundRobin)
	expect.Equal(t, "lease", server.Sched.Lease, 45*time.Second)
	expect.Equal(t, "hold_after", server.Sched.HoldAfter, sched.NoHolds)
	expect.Equal(t, "half_life", server.Sched.HalfLife, 0)
	expect.Equal(t, "log_limit", server.LogLimit, 2<<20)
	key, _ := filepath.Abs("k.pem")
	expect.Equal(t, "access", []string{server.Listen, server.TLSCert, server.TLSKey}, []string{":7420", "/etc/c.pem", key})
	expect.Equal(t, "admins", server.Admins, []string{"u1", "@admins"})
	expect.Equal(t, "places", []string{server.Store, server.LogDir}, []string{"postgres://allot@db/Allot", "/shared/logs"})
	expect.Equal(t, "retention", server.Retention, 0)
	expect.Equal(t, "log_budget", server.LogBudget, 1<<30)
	expect.Equal(t, "snapshot_budget", server.SnapshotBudget, 2<<30)
	expect.Equal(t, "groups", server.GroupsByUser(), map[string][]string{"u1": {"research"}, "u2": {"admins", "research"}})
}

func TestEmptyServerFileHasTheDefaults(t *testing.T) {
	server, err := parseServer("server.yaml", []byte("# nothing yet\n"))
	if err != nil {
		t.Fatal(err)
	}
	expect.Equal(t, "placement", server.Sched.Placement, place.Pack)
	expect.Equal(t, "times", []time.Duration{server.Sched.Lease, server.Sched.HoldAfter}, []time.Duration{2 * time.Minute, 30 * time.Second})
	expect.Equal(t, "log_limit", server.LogLimit, 256<<20)
	expect.Equal(t, "log_budget", server.LogBudget, 0)
	expect.Equal(t, "retention", server.Retention, 90*24*time.Hour)
	expect.Equal(t, "groups", server.Groups, nil)
}

func TestMistakesInServerFiles(t *testing.T) {
	_, err := parseServer("s.yaml", []byte("placement: spread\nlease: 0s\nhold_afer: 1s\nlog_limit: 100\nlisten: x\npools: x\ngroups: [a]\nstore: allot.db\nretention: 0\ntls: {cert: c}\nhalf_life: 0s"))
	yamltest.ExpectMistakes(t, err,
		`s.yaml:1: placement: "spread" is not a placement policy`,
		"s.yaml:2: lease: a lease of 0",
		`s.yaml:3: unknown key "hold_afer": did you mean "hold_after"?`,
		"s.yaml:4: log_limit: the size 100 has no unit",
		`s.yaml:5: listen: "x" is not a host and a port`,
		"s.yaml:6: pools takes a list",
		"s.yaml:7: groups takes keys with values",
		"s.yaml:8: store: write postgres://",
		"s.yaml:9: retention: the least is 1s",
		"s.yaml:10: tls takes both cert and key",
		"s.yaml:11: half_life: the least is 1s; off lets",
	)
}

func FuzzServerFile(f *testing.F) {
	f.Add(serverFile)
	f.Fuzz(func(t *testing.T, text string) {
		yamltest.SkipIfItNamesAFile(t, text)
		if server, err := parseServer("in.yaml", []byte(text)); err != nil {
			yamltest.ExpectPlace(t, err)
		} else if server.Sched.Lease <= 0 || server.LogLimit <= 0 || server.Sched.Queues == nil {
			t.Errorf("accepted invalid settings: %+v", server)
		}
	})
}
