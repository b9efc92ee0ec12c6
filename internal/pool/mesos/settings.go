package mesos

import (
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/allot/allot/internal/config/yamlkeys"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/pool"
)

// Settings are what a pool's mesos block says.
type Settings struct {
	Masters    []string `json:"masters"` // each as SCHEME://HOST:PORT
	Principal  string   `json:"principal,omitempty"`
	SecretFile string   `json:"secret_file,omitempty"`

	Roles           []string            `json:"roles"`
	Attributes      map[string][]string `json:"attributes,omitempty"` // an agent has one of the values of each
	FailoverTimeout time.Duration       `json:"failover_timeout"`

	User      string `json:"user,omitempty"`       // empty for the server's
	AllotPath string `json:"allot_path,omitempty"` // empty for the server's
	AllotURI  string `json:"allot_uri,omitempty"`
	Image     string `json:"image,omitempty"`
}

// Traits has a worker ask for an overhead, as Spark's executors on Mesos do.
func (s Settings) Traits() pool.Traits {
	return pool.Traits{HostUser: true, User: s.User, OverheadProperty: "spark.mesos.executor.memoryOverhead"}
}

// ReadSettings reads a pool's mesos block.
func ReadSettings(block yamlkeys.Value) Settings {
	settings := Settings{FailoverTimeout: 7 * 24 * time.Hour}
	table := yamlkeys.Table{
		yamlkeys.Into("master", &settings.Masters, readMasters),
		yamlkeys.Into("principal", &settings.Principal, yamlkeys.Value.Word),
		yamlkeys.Into("secret_file", &settings.SecretFile, yamlkeys.Value.AbsoluteFile),
		{Name: "role", Read: func(v yamlkeys.Value) { settings.Roles = slices.Compact(slices.Sorted(slices.Values(v.Words()))) }},
		{Name: "attributes", Read: func(v yamlkeys.Value) { settings.Attributes = yamlkeys.Map(v, yamlkeys.Value.Words) }},
		yamlkeys.Parsed("failover_timeout", &settings.FailoverTimeout, parseFailoverTimeout),
		yamlkeys.Into("user", &settings.User, yamlkeys.Value.Word),
		yamlkeys.Parsed("allot_path", &settings.AllotPath, pool.ParseRemotePath),
		yamlkeys.Into("allot_uri", &settings.AllotURI, yamlkeys.Value.Word),
		yamlkeys.Into("image", &settings.Image, yamlkeys.Value.Word),
	}
	given := block.Fields(table.Keys().
		Refusing("takes its list under the key master", "masters").
		Refusing("takes its list under the key role", "roles").
		Refusing("does not belong in this file: put it in a file of its own, and name that in secret_file", "secret", "password"))
	table.Read(given)
	if len(settings.Roles) == 0 {
		settings.Roles = []string{"*"}
	}
	switch {
	case len(settings.Masters) == 0:
		block.Failf("mesos needs master: write mesos: {master: HOST:5050}")
	case given.Has("secret_file") && !given.Has("principal"):
		block.Failf("secret_file needs principal, whose secret it holds")
	case given.Has("allot_path") && given.Has("allot_uri"):
		block.Failf("allot_path and allot_uri both say where allot is: keep one")
	case given.Has("image") && !given.Has("allot_path") && !given.Has("allot_uri"):
		block.Failf("image needs allot_uri, from which agents fetch allot, or allot_path if the image has it")
	}
	return settings
}

func readMasters(v yamlkeys.Value) []string {
	return yamlkeys.Each(v.Words(), func(word string) string {
		master, err := parseMaster(word)
		v.Fail(err)
		return master
	})
}

// parseMaster reads HOST, HOST:PORT or a URL, also as Spark writes it. It never
// repeats a password.
func parseMaster(text string) (string, error) {
	scheme, address, found := strings.Cut(strings.TrimPrefix(text, "mesos://"), "://")
	if !found {
		scheme, address = "http", scheme
	}
	master, err := url.Parse(scheme + "://" + address)
	switch {
	case strings.EqualFold(scheme, "zk"):
		return "", errors.New("allot does not read ZooKeeper: list the masters themselves, and it finds the leader")
	case strings.Contains(text, "@"):
		return "", errors.New("an address holds no credentials: use principal and secret_file")
	case err != nil || master.Hostname() == "" || master.Scheme != "http" && master.Scheme != "https" || strings.Trim(master.Path, "/") != "":
		return "", fmt.Errorf("%q is not a master's address: write HOST:5050 or https://HOST:5050", text)
	case master.Port() == "":
		master.Host = net.JoinHostPort(master.Hostname(), "5050")
	}
	return (&url.URL{Scheme: master.Scheme, Host: master.Host}).String(), nil
}

var parseFailoverTimeout = yamlkeys.AtLeast(job.ParseDuration, time.Minute,
	"the least is 1m, since Mesos kills every worker once the server has been away this long")
