package logind

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/base/unixuser"
)

// What busctl prints for logind's settings, and where systemd puts processes.
const (
	defaults = "b true\nb false\nas 0\nas 0\n"
	killing  = "b true\nb true\nas 0\nas 0\n"

	session  = "0::/user.slice/user-1000.slice/session-3.scope\n"
	terminal = "0::/user.slice/user-1000.slice/user@1000.service/app.slice/vte-spawn-1.scope\n"
	service  = "0::/system.slice/allot-worker.service/allot-worker\n"
)

var (
	root = unixuser.User{Name: "root"}
	user = unixuser.User{Name: "u", UID: 1000}
)

func (w Worker) write(t *testing.T, name, text string) {
	expect.OK(t, os.MkdirAll(filepath.Dir(w.path(name)), 0o755))
	expect.OK(t, os.WriteFile(w.path(name), []byte(text), 0o755))
}

// newWorker has stand-ins for systemd's commands, which do what the real ones would to the files under its root.
func newWorker(t *testing.T, owner unixuser.User, cgroup, settings string) Worker {
	w := Worker{PID: 7, User: owner, root: t.TempDir()}
	t.Setenv("PATH", w.path("bin")+":"+os.Getenv("PATH"))
	w.write(t, "proc/7/cgroup", cgroup)
	w.write(t, "settings", settings)
	for name, code := range map[string]string{
		"busctl": `[ $1 = --user ] || exec cat settings
			echo "0::/user.slice/user-1000.slice/user@1000.service/app.slice/$8" >proc/7/cgroup`,
		"loginctl":  `mkdir -p var/lib/systemd/linger; touch var/lib/systemd/linger/u`,
		"systemctl": `grep -qx RemoveIPC=no run/systemd/logind.conf.d/*.conf && printf 'b false\nb false\nas 0\nas 0\n' >settings`,
	} {
		w.write(t, "bin/"+name, "#!/bin/sh\ncd '"+w.root+"'\n"+code+"\n")
	}
	return w
}

func TestWhatALogoutWouldEndIsFoundAndPrevented(t *testing.T) {
	for name, c := range map[string]struct {
		owner            unixuser.User
		cgroup, settings string
		want             Exposure
	}{
		"a login shell":          {user, session, defaults, Exposure{}},
		"a session that's ended": {user, session, killing, Exposure{SessionKilled: true}},
		"cgroup v1":              {user, "4:memory:/user.slice\n1:name=systemd:/user.slice/user-1000.slice/session-c1.scope\n0::/\n", killing, Exposure{SessionKilled: true}},
		"an excluded user":       {user, session, "b true\nb true\nas 0\nas 2 \"root\" \"u\"\n", Exposure{}},
		"a listed user":          {user, session, "b true\nb false\nas 1 \"u\"\nas 0\n", Exposure{SessionKilled: true}},
		"a desktop's terminal":   {user, terminal, defaults, Exposure{ManagerStopped: true, IPCRemoved: true}},
		"a user's service":       {user, service, defaults, Exposure{IPCRemoved: true}},
		"a system user's":        {unixuser.User{Name: "allot", UID: 998}, service, defaults, Exposure{}},
		"root's service":         {root, service, defaults, Exposure{IPCRemoved: true}},
		"root's session":         {root, session, "b false\nb true\nas 0\nas 0\n", Exposure{}},
		"a container":            {root, "0::/\n", defaults, Exposure{}},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorker(t, c.owner, c.cgroup, c.settings)
			expect.Equal(t, "before", expect.Value(w.Exposure(t.Context())), c.want)
			notes := w.protect(t.Context())
			expect.Equal(t, "it changed something", len(notes) > 0, c.want != Exposure{})
			expect.Equal(t, "after", expect.Value(w.Exposure(t.Context())), Exposure{})
		})
	}
}

func TestAWorkerThatMayNotLingerStaysWhereItIsAndSaysSo(t *testing.T) {
	w := newWorker(t, user, session, killing)
	w.write(t, "bin/loginctl", "#!/bin/sh\necho 'Could not enable linger: Access denied' >&2; exit 1")
	notes := w.protect(t.Context())
	if len(notes) != 1 || !strings.Contains(notes[0], "Access denied") {
		t.Errorf("got %q", notes)
	}
	expect.Equal(t, "after", expect.Value(w.Exposure(t.Context())), Exposure{SessionKilled: true})
}

func FuzzParseSettings(f *testing.F) {
	f.Add(killing)
	f.Add("b\n\nas\nas 1 \"")
	f.Fuzz(func(t *testing.T, printed string) {
		if s, err := parseSettings(printed); err == nil && s.kill && !strings.Contains(printed, "b true") {
			t.Errorf("%q gave %+v", printed, s)
		}
	})
}
