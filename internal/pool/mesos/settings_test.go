package mesos

import (
	"net/url"
	"path/filepath"
	"testing"
	"time"

	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/config/yamlkeys/yamltest"
)

func TestMesosBlock(t *testing.T) {
	mesos, err := yamltest.ReadBlock(`mesos:
  Master: [m1, "mesos://m2:5051", "HTTPS://[::1]/", "m3:1, m4:2"]
  role: [b, a, b]
  principal: allot
  secret-file: secret
  attributes: {zone: [x, y], rack: 3}
  failover_timeout: 1d
  user: u1
  allot_uri: https://files.example/allot
  image: example/torch
`, ReadSettings)
	secret, _ := filepath.Abs("secret")
	expect.Equal(t, "error", err, nil)
	expect.Equal(t, "settings", mesos, Settings{
		Masters:   []string{"http://m1:5050", "http://m2:5051", "https://[::1]:5050", "http://m3:1", "http://m4:2"},
		Principal: "allot", SecretFile: secret, Roles: []string{"a", "b"}, Attributes: map[string][]string{"zone": {"x", "y"}, "rack": {"3"}},
		FailoverTimeout: 24 * time.Hour, User: "u1", AllotURI: "https://files.example/allot", Image: "example/torch",
	})

	mesos, _ = yamltest.ReadBlock("mesos: {master: m}", ReadSettings)
	expect.Equal(t, "defaults", mesos, Settings{Masters: []string{"http://m:5050"}, Roles: []string{"*"}, FailoverTimeout: 7 * 24 * time.Hour})
}

func TestMistakesInMesosBlocks(t *testing.T) {
	for block, want := range map[string]string{
		"":                                  "mesos needs master",
		"{master: 'mesos://zk://z:2181/m'}": "master: allot does not read ZooKeeper",
		"{master: 'http://u:p@m'}":          "master: an address holds no credentials",
		"{master: 'm:x'}":                   `master: "m:x" is not a master's address`,
		"{master: 'ftp://m'}":               `master: "ftp://m" is not a master's address`,
		"{master: m, secret: s}":            "secret does not belong in this file",
		"{master: m, secret_file: s}":       "secret_file needs principal",
		"{master: m, failover_timeout: 0}":  "failover_timeout: the least is 1m",
		"{master: m, allot_path: allot}":    `allot_path: "allot" is a path on the engine's machines`,
		"{master: m, image: i}":             "image needs allot_uri",

		"{master: m, allot_path: /a, allot_uri: b}": "allot_path and allot_uri both",
	} {
		_, err := yamltest.ReadBlock("mesos: "+block, ReadSettings)
		yamltest.ExpectMistakes(t, err, "s.yaml:1: "+want)
	}
}

func FuzzParseMaster(f *testing.F) {
	for _, text := range []string{"m1", "mesos://m2:5051", "HTTPS://[::1]/", "zk://m1/mesos", "u:secret@m1"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		master, err := parseMaster(text)
		if err != nil {
			return
		}
		if u, err := url.Parse(master); err != nil || u.Hostname() == "" || u.Port() == "" || u.User != nil || u.Path != "" {
			t.Errorf("%q gives %q: %v", text, master, err)
		}
	})
}
