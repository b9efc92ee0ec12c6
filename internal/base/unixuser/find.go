package unixuser

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os/exec"
	"os/user"
	"slices"
	"strconv"
	"strings"
	"time"
)

// timeout bounds the wait for a directory service.
const timeout = 15 * time.Second

// find looks up a user without the cache. As for getent, key is a uid or a name.
func find(key string) (User, error) {
	if key == "" || strings.ContainsRune(key, 0) {
		return User{}, ErrUnknown
	}
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	found, err := askNameService(ctx, key)
	switch {
	case errors.Is(err, exec.ErrNotFound):
		return readFiles(key)
	case err != nil && ctx.Err() != nil:
		return User{}, fmt.Errorf("the name service did not answer within %v", timeout)
	}
	return found, err
}

func askNameService(ctx context.Context, key string) (User, error) {
	users, err := getent(ctx, "passwd", key)
	if err != nil {
		return User{}, err
	} else if len(users) == 0 {
		return User{}, ErrUnknown
	}
	fields := users[0]
	if len(fields) != 7 {
		return User{}, fmt.Errorf("getent gave an entry of %d fields", len(fields))
	}
	listed, err := run(ctx, "id", "-G", "--", fields[0])
	if err != nil {
		return User{}, err
	}
	found, err := assemble(&user.User{Username: fields[0], Uid: fields[2], Gid: fields[3], HomeDir: fields[5]}, strings.Fields(listed))
	if err != nil {
		return User{}, err
	}
	groups, err := getent(ctx, "group", found.Groups...)
	for _, fields := range groups {
		if len(fields) > 2 {
			gid, _ := parseID(fields[2])
			if i := slices.Index(found.GroupIDs, gid); i >= 0 {
				found.Groups[i] = fields[0]
			}
		}
	}
	return found, err
}

// getent returns the fields of those entries that exist.
func getent(ctx context.Context, database string, keys ...string) (entries [][]string, err error) {
	const someMissing = 2 // getent's exit code if a key has no entry
	text, err := run(ctx, "getent", append([]string{"--", database}, keys...)...)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.ExitCode() == someMissing {
		err = nil
	}
	for line := range strings.Lines(text) {
		entries = append(entries, strings.Split(strings.TrimSuffix(line, "\n"), ":"))
	}
	return entries, err
}

func run(ctx context.Context, program string, args ...string) (string, error) {
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Env = []string{}
	cmd.WaitDelay = time.Second
	text, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s: %w", program, err)
	}
	return string(text), err
}

// readFiles looks a user up in /etc/passwd, for a container image that has no getent.
func readFiles(key string) (User, error) {
	lookUp := user.Lookup
	if _, err := parseID(key); err == nil {
		lookUp = user.LookupId
	}
	entry, err := lookUp(key)
	if err != nil {
		return User{}, ErrUnknown
	}
	groupIDs, _ := entry.GroupIds() // there may be no /etc/group
	found, err := assemble(entry, groupIDs)
	for i, id := range found.Groups {
		if group, err := user.LookupGroupId(id); err == nil {
			found.Groups[i] = group.Name
		}
	}
	return found, err
}

// assemble builds a User from its entry. Groups holds only numbers, which the caller replaces by names.
func assemble(entry *user.User, groupIDs []string) (found User, err error) {
	found = User{Name: entry.Username, Home: entry.HomeDir}
	found.UID, err = parseID(entry.Uid)
	if err != nil {
		return User{}, err
	}
	for _, text := range append([]string{entry.Gid}, groupIDs...) {
		gid, err := parseID(text)
		if err != nil {
			return User{}, err
		}
		if !slices.Contains(found.GroupIDs, gid) {
			found.GroupIDs, found.Groups = append(found.GroupIDs, gid), append(found.Groups, strconv.Itoa(gid))
		}
	}
	found.GID = found.GroupIDs[0]
	return found, nil
}

// parseID reads a uid or a gid. It refuses the largest one, which the kernel takes to mean "leave the
// id unchanged".
func parseID(text string) (int, error) {
	id, err := strconv.ParseUint(text, 10, 32)
	if err != nil || id == math.MaxUint32 {
		return -1, fmt.Errorf("%q is not the id of a user or group", text)
	}
	return int(id), nil
}
