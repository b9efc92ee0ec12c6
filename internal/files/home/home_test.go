package home

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/allot/allot/internal/base/unixsock"
)

func TestFind(t *testing.T) {
	host, err := os.Hostname()
	if err != nil {
		t.Fatal(err)
	}
	t.Chdir("/")
	vacant, served := Home(t.TempDir()), Home(t.TempDir())
	listener, err := unixsock.Listen(served.Socket())
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	for _, c := range []struct {
		name, variable, state string
		shared, want          Home
	}{
		{"the variable comes first", "/a", "/state", served, "/a"},
		{"a relative variable", "b/c", "", vacant, "/b/c"},
		{"a machine-wide server", "", "/state", served, served},
		{"the state folder", "", "/state", vacant, Home("/state/allot/" + host)},
		{"a relative state folder is invalid", "", "state", vacant, Home("/u/.local/state/allot/" + host)},
	} {
		t.Setenv(Variable, c.variable)
		t.Setenv("XDG_STATE_HOME", c.state)
		t.Setenv("HOME", "/u")
		if got, err := find(c.shared); got != c.want || err != nil {
			t.Errorf("%s: got %q, %v; want %q", c.name, got, err, c.want)
		}
	}
}

func TestOneServerHasAPrivateHome(t *testing.T) {
	h := Home(filepath.Join(t.TempDir(), "new", "home"))
	lock, err := h.Lock()
	if err != nil {
		t.Fatal(err)
	}
	if info, err := os.Stat(string(h)); err != nil || info.Mode().Perm() != 0o700 {
		t.Errorf("the home is %v, %v; want mode 0700", info, err)
	}
	if _, err := h.Lock(); !errors.Is(err, ErrLocked) {
		t.Errorf("a second lock gave %v", err)
	}
	lock.Close()
	lock, err = h.Lock()
	if err != nil {
		t.Fatalf("after release: %v", err)
	}
	lock.Close()
}

func TestAnotherUsersHomeIsRefused(t *testing.T) {
	h := Home(t.TempDir())
	if err := os.Chown(string(h), os.Geteuid()+1, -1); err != nil {
		t.Skip("only root can give a folder away")
	}
	if err := h.Create(); err == nil || !strings.Contains(err.Error(), "another user") {
		t.Errorf("got %v", err)
	}
}

func TestOwnHomeStandsInForAStoppedSharedServer(t *testing.T) {
	t.Setenv(Variable, "")
	t.Setenv("XDG_STATE_HOME", t.TempDir())
	shared := Home(t.TempDir())
	if standsIn(shared) {
		t.Error("it stands in for a server that never ran")
	}
	if err := shared.MarkUsedByServer(); err != nil || !standsIn(shared) {
		t.Errorf("it does not stand in for a stopped server: %v", err)
	}
	t.Setenv(Variable, t.TempDir())
	if standsIn(shared) {
		t.Error("a home that was named stands in")
	}
}

func TestUsedByServer(t *testing.T) {
	h := Home(filepath.Join(t.TempDir(), "home"))
	if h.UsedByServer() {
		t.Error("a new home counts as used")
	}
	if err := h.MarkUsedByServer(); err != nil || !h.UsedByServer() {
		t.Errorf("not marked: %v", err)
	}
}

func TestOnlyAHomeThatRootMakesForAServerIsShared(t *testing.T) {
	personal, fresh := Home(filepath.Join(t.TempDir(), "a")), Home(filepath.Join(t.TempDir(), "b"))
	want := map[Home]os.FileMode{personal: 0o700, fresh: 0o700}
	if os.Geteuid() == 0 {
		want[fresh] = 0o711
	}
	if err := errors.Join(personal.Create(), personal.CreateForServer(), fresh.CreateForServer()); err != nil {
		t.Fatal(err)
	}
	for h, mode := range want {
		if info, err := os.Stat(string(h)); err != nil || info.Mode().Perm() != mode {
			t.Errorf("%s: %v, %v; want %s", h, info.Mode(), err, mode)
		}
	}
}

func TestAnchor(t *testing.T) {
	for entry, want := range map[string]string{
		"ALLOT_HOME=state":    "ALLOT_HOME=/work/state",
		"ALLOT_HOME=../state": "ALLOT_HOME=/state",
		"ALLOT_HOME=/state/":  "ALLOT_HOME=/state/",
		"ALLOT_HOME=":         "ALLOT_HOME=",
		"ALLOT_HOMES=state":   "ALLOT_HOMES=state",
	} {
		environ := []string{entry}
		Anchor(environ, "/work")
		if environ[0] != want {
			t.Errorf("%s became %s, want %s", entry, environ[0], want)
		}
	}
}
