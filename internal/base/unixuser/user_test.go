package unixuser

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
)

func TestOnlyAnExactNameIsAUser(t *testing.T) {
	if root, err := Lookup("root"); err != nil || root.UID != 0 || root.GroupIDs[0] != root.GID {
		t.Errorf("root is %+v, %v", root, err)
	}
	for _, name := range []string{"", "0", "+0", " root", "root\n", "root\x00", "--help", "-s", "no-such-user-here"} {
		if found, err := Lookup(name); !errors.Is(err, ErrUnknown) {
			t.Errorf("%q is %+v, %v", name, found, err)
		}
	}
}

func TestFilesServeWhereThereIsNoGetent(t *testing.T) {
	want, _ := find("root")
	t.Setenv("PATH", t.TempDir())
	for _, key := range []string{"root", "0"} {
		got, err := find(key)
		if err != nil || got.Name != want.Name || got.Home != want.Home || got.Groups[0] != want.Groups[0] {
			t.Errorf("%s is %+v, %v; want %+v", key, got, err, want)
		}
	}
	if _, err := find("no-such-user-here"); !errors.Is(err, ErrUnknown) {
		t.Errorf("got %v", err)
	}
}

// nameService puts scripts in place of getent and id.
func nameService(t testing.TB, getent, id string) {
	dir := t.TempDir()
	for name, script := range map[string]string{"getent": getent, "id": id} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte("#!/bin/sh\n"+script), 0o700); err != nil {
			t.Fatal(err)
		}
	}
	t.Setenv("PATH", dir)
}

func TestUserOfADirectory(t *testing.T) {
	nameService(t, `[ $2 = passwd ] && echo 'ada:*:70001:513:Ada L:/home/ada:/bin/sh' && exit
echo 'domain users:*:513:'; echo 'video:x:44:ada,bo'; exit 2`, "echo 513 44 9000")
	got, err := find("ada")
	want := User{"ada", 70001, 513, "/home/ada", []int{513, 44, 9000}, []string{"domain users", "video", "9000"}}
	if diff := cmp.Diff(want, got); err != nil || diff != "" {
		t.Errorf("%v (-want +got):\n%s", err, diff)
	}
}

func TestBadAnswerIsAnErrorAndNeverRoot(t *testing.T) {
	for _, script := range []string{"exit 1", "echo ada", "echo ada:x::1:::", "echo ada:x:4294967295:1:::", "echo ada:x:4294967296:1:::", "echo ada:x:1:-1:::"} {
		nameService(t, script, "echo 1")
		if found, err := find("ada"); err == nil || errors.Is(err, ErrUnknown) {
			t.Errorf("%s: got %+v, %v", script, found, err)
		}
	}
}

func TestOwnUserIsLookedUpOnce(t *testing.T) {
	want, err := LookupID(os.Geteuid())
	if err != nil {
		t.Skip(err)
	}
	nameService(t, "exit 1", "exit 1")
	asked := &own.entries[strconv.Itoa(want.UID)].asked
	*asked = asked.Add(-time.Hour)
	if got, err := LookupID(want.UID); err != nil || !cmp.Equal(want, got) {
		t.Errorf("an hour later: %+v, %v", got, err)
	}
}

func TestCacheIsBriefAndKeepsNoFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		asked := 0
		c := cache{freshFor: freshFor, find: func(string) (User, error) {
			asked++
			if asked == 1 {
				return User{}, ErrUnknown
			}
			return User{UID: asked}, nil
		}}
		var uids []int
		for _, pause := range []time.Duration{0, 0, freshFor / 2, freshFor / 2} {
			time.Sleep(pause)
			found, _ := c.get("ada")
			uids = append(uids, found.UID)
		}
		if diff := cmp.Diff([]int{0, 2, 2, 3}, uids); diff != "" {
			t.Error(diff)
		}
	})
}

func TestOnlyAnExactNameIsAGroup(t *testing.T) {
	root, _ := Lookup("root")
	for name, want := range map[string]bool{root.Groups[0]: true, "0": false, "--help": false, "a\x00": false, "no-such-group-here": false} {
		if got, err := IsGroup(t.Context(), name); got != want || err != nil {
			t.Errorf("%q: %t, %v", name, got, err)
		}
	}
}
