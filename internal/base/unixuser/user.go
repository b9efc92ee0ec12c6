// Package unixuser looks up this machine's Unix users, with their groups.
//
// A static binary cannot load the C library's name services, so it asks getent
// and id, and thereby sees LDAP and SSSD too. Answers are remembered briefly.
package unixuser

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"slices"
	"strconv"
	"strings"
)

// ErrUnknown is wrapped by the error for a user whom this machine does not know.
var ErrUnknown = errors.New("no such user")

// User is a Unix user. Its lists are shared, and must not be changed.
type User struct {
	Name     string
	UID, GID int
	Home     string
	GroupIDs []int    // the primary group first
	Groups   []string // parallel to GroupIDs; a group with no name goes by its number
}

// Lookup finds the user of exactly this name. A number is not taken for a uid.
func Lookup(name string) (User, error) {
	found, err := recent.get(name)
	if err == nil && found.Name != name {
		err = ErrUnknown
	}
	if err != nil {
		return User{}, fmt.Errorf("looking up the user %q: %w", name, err)
	}
	return found, nil
}

// LookupID finds the user who has a uid. This process's own is looked up only once.
func LookupID(uid int) (User, error) {
	known := &recent
	if uid == os.Geteuid() {
		known = &own
	}
	found, err := known.get(strconv.Itoa(uid))
	if err != nil {
		return User{}, fmt.Errorf("looking up the uid %d: %w", uid, err)
	}
	return found, nil
}

// IsGroup reports whether this machine knows a group of exactly this name.
func IsGroup(ctx context.Context, name string) (bool, error) {
	if strings.ContainsRune(name, 0) {
		return false, nil
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	groups, err := getent(ctx, "group", name)
	if errors.Is(err, exec.ErrNotFound) {
		_, unknown := user.LookupGroup(name)
		return unknown == nil, nil
	}
	return slices.ContainsFunc(groups, func(fields []string) bool { return fields[0] == name }), err
}

// Self returns this process's user. If the machine does not know the user, their uid serves as their
// name.
func Self() (User, error) {
	uid, gid := os.Geteuid(), os.Getegid()
	self, err := LookupID(uid)
	if errors.Is(err, ErrUnknown) {
		return User{strconv.Itoa(uid), uid, gid, os.Getenv("HOME"), []int{gid}, []string{strconv.Itoa(gid)}}, nil
	}
	return self, err
}
