package config

import (
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/allot/allot/internal/model/job"
)

// Mesos is what a pool's mesos block says.
type Mesos struct {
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

var mesosKeys = newKeySet("master", "principal", "secret_file", "role", "attributes", "failover_timeout",
	"user", "allot_path", "allot_uri", "image").
	refusing("takes its list under the key master", "masters").
	refusing("takes its list under the key role", "roles").
	refusing("does not belong in this file: put it in a file of its own, and name that in secret_file", "secret", "password")

func readMesos(block value) Mesos {
	mesos := Mesos{FailoverTimeout: 7 * 24 * time.Hour}
	given := block.fields(mesosKeys)
	for _, field := range given {
		switch field.key {
		case "master":
			for _, word := range field.words() {
				master, err := parseMaster(word)
				field.fail(err)
				mesos.Masters = append(mesos.Masters, master)
			}
		case "principal":
			mesos.Principal = field.word()
		case "secret_file":
			mesos.SecretFile = absoluteFile(field)
		case "role":
			mesos.Roles = slices.Compact(slices.Sorted(slices.Values(field.words())))
		case "attributes":
			mesos.Attributes = map[string][]string{}
			for _, attribute := range field.entries() {
				mesos.Attributes[attribute.key] = attribute.words()
			}
		case "failover_timeout":
			mesos.FailoverTimeout = parsed(field, parseFailoverTimeout)
		case "user":
			mesos.User = field.word()
		case "allot_path":
			mesos.AllotPath = parsed(field, parseRemotePath)
		case "allot_uri":
			mesos.AllotURI = field.word()
		case "image":
			mesos.Image = field.word()
		}
	}
	if len(mesos.Roles) == 0 {
		mesos.Roles = []string{"*"}
	}
	switch {
	case len(mesos.Masters) == 0:
		block.failf("mesos needs master: write mesos: {master: HOST:5050}")
	case given.has("secret_file") && !given.has("principal"):
		block.failf("secret_file needs principal, whose secret it holds")
	case given.has("allot_path") && given.has("allot_uri"):
		block.failf("allot_path and allot_uri both say where allot is: keep one")
	case given.has("image") && !given.has("allot_path") && !given.has("allot_uri"):
		block.failf("image needs allot_uri, from which agents fetch allot, or allot_path if the image has it")
	}
	return mesos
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
