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

var settingsKeys = yamlkeys.NewKeySet("master", "principal", "secret_file", "role", "attributes", "failover_timeout",
	"user", "allot_path", "allot_uri", "image").
	Refusing("takes its list under the key master", "masters").
	Refusing("takes its list under the key role", "roles").
	Refusing("does not belong in this file: put it in a file of its own, and name that in secret_file", "secret", "password")

// ReadSettings reads a pool's mesos block.
func ReadSettings(block yamlkeys.Value) Settings {
	settings := Settings{FailoverTimeout: 7 * 24 * time.Hour}
	given := block.Fields(settingsKeys)
	for _, field := range given {
		switch field.Key {
		case "master":
			for _, word := range field.Words() {
				master, err := parseMaster(word)
				field.Fail(err)
				settings.Masters = append(settings.Masters, master)
			}
		case "principal":
			settings.Principal = field.Word()
		case "secret_file":
			settings.SecretFile = field.AbsoluteFile()
		case "role":
			settings.Roles = slices.Compact(slices.Sorted(slices.Values(field.Words())))
		case "attributes":
			settings.Attributes = map[string][]string{}
			for _, attribute := range field.Entries() {
				settings.Attributes[attribute.Key] = attribute.Words()
			}
		case "failover_timeout":
			settings.FailoverTimeout = yamlkeys.Parse(field, parseFailoverTimeout)
		case "user":
			settings.User = field.Word()
		case "allot_path":
			settings.AllotPath = yamlkeys.Parse(field, pool.ParseRemotePath)
		case "allot_uri":
			settings.AllotURI = field.Word()
		case "image":
			settings.Image = field.Word()
		}
	}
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

func parseFailoverTimeout(text string) (time.Duration, error) {
	timeout, err := job.ParseDuration(text)
	if err == nil && timeout < time.Minute {
		return 0, errors.New("the least is 1m, since Mesos kills every worker once the server has been away this long")
	}
	return timeout, err
}
