package launch

import (
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// places are the variables that name a file or folder of the submitter's machine or session.
var places = []struct {
	name   string
	usable func(path string) bool
	// ofNode returns the node's own value. Without one the variable is unset, and programs take their defaults.
	ofNode func() string
}{
	{"HOME", mayEnter, nil}, // nameUser then sets it
	{"TMPDIR", mayWriteIn, nodeTempDir},
	{"TMP", mayWriteIn, nodeTempDir},
	{"TEMP", mayWriteIn, nodeTempDir},
	{"TEMPDIR", mayWriteIn, nodeTempDir},
	{"XDG_RUNTIME_DIR", mayWriteIn, func() string { return "/run/user/" + itoa(os.Geteuid()) }},
	{"XDG_CACHE_HOME", mayEnterOrMake, nil},
	{"XDG_CONFIG_HOME", mayEnterOrMake, nil},
	{"XDG_DATA_HOME", mayEnterOrMake, nil},
	{"XDG_STATE_HOME", mayEnterOrMake, nil},
	{"SHELL", exists, nil},
	{"SSH_AUTH_SOCK", exists, nil},
	{"XAUTHORITY", exists, nil},
	{"KRB5CCNAME", exists, nil},
}

// replaceMissingPlaces replaces the inherited paths that this node lacks with the node's own.
func (a *assembly) replaceMissingPlaces() {
	for _, place := range places {
		value, _ := a.env.Lookup(place.name)
		path := strings.TrimPrefix(value, "FILE:") // as Kerberos writes one
		if !filepath.IsAbs(path) || a.jobNames(place.name) || place.usable(path) {
			continue
		}
		a.env.Unset(place.name)
		if place.ofNode == nil {
			continue
		}
		if own := place.ofNode(); place.usable(own) {
			a.env.Set(place.name, own)
		}
	}
	if a.env.Has("HOSTNAME") {
		if host, err := os.Hostname(); err == nil {
			a.propose("HOSTNAME", host)
		}
	}
}

// nodeTempDir is the worker's TMPDIR, if the task's user can write there.
func nodeTempDir() string {
	if dir := os.TempDir(); mayWriteIn(dir) {
		return dir
	}
	return "/tmp"
}

func exists(path string) bool    { return may(path, unix.F_OK) }
func mayEnter(dir string) bool   { return may(dir+"/.", unix.X_OK) }
func mayWriteIn(dir string) bool { return may(dir+"/.", unix.W_OK|unix.X_OK) }

func mayEnterOrMake(dir string) bool {
	if exists(dir) {
		return mayEnter(dir)
	}
	for dir != "/" && !exists(dir) {
		dir = filepath.Dir(dir)
	}
	return mayWriteIn(dir)
}

// may asks as the effective user; access(2) would ask as the real one.
func may(path string, mode uint32) bool {
	return unix.Faccessat(unix.AT_FDCWD, path, mode, unix.AT_EACCESS) == nil
}
