package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"syscall"

	"github.com/allot/allot/internal/base/unixsock"
)

// ErrNoServer is wrapped by the error of a call that found nobody listening on a socket.
var ErrNoServer = errors.New("no server is running")

func (a Address) dialSocket(ctx context.Context) (net.Conn, error) {
	if a.Inside != nil {
		return a.Inside.DialServer(ctx)
	}
	conn, err := unixsock.Dial(ctx, a.Socket)
	switch {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ECONNREFUSED):
		return nil, a.noServerError()
	case errors.Is(err, fs.ErrPermission):
		return nil, fmt.Errorf("you may not reach %s: a folder on the way is closed to you", a.Socket)
	case err != nil:
		return nil, err
	}
	if server, err := unixsock.Peer(conn.(*net.UnixConn)); err == nil && trusted(server.UID) {
		return conn, nil
	}
	resolved, err := filepath.EvalSymlinks(a.Socket)
	if err == nil {
		err = cmp.Or(checkOwnership(a.Socket), checkOwnership(resolved))
	}
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	return conn, nil
}

func trusted(uid int) bool { return uid == 0 || uid == os.Geteuid() }

// checkOwnership returns an error if some part of path is another user's, and lies
// in a folder such as /tmp, where anybody could have put it. That user would be
// handed the caller's environment.
func checkOwnership(path string) error {
	for ; path != filepath.Dir(path); path = filepath.Dir(path) {
		entry, err := os.Lstat(path)
		if err != nil {
			return err
		}
		folder, err := os.Stat(filepath.Dir(path))
		if err != nil {
			return err
		}
		if owner := int(entry.Sys().(*syscall.Stat_t).Uid); !trusted(owner) && folder.Mode().Perm()&0o002 != 0 {
			return fmt.Errorf("not calling the server there: %s belongs to another user (uid %d), and anybody could have put it in %s", path, owner, filepath.Dir(path))
		}
	}
	return nil
}

func (a Address) noServerError() error {
	switch {
	case a.Home == "":
		return fmt.Errorf("%w at %s, which %s names", ErrNoServer, a.Socket, ServerVariable)
	case a.Home.UsedByServer():
		return fmt.Errorf("%w in %s; start it again with `allot server`", ErrNoServer, a.Home)
	default:
		return fmt.Errorf("%w in %s; start one with `allot up`", ErrNoServer, a.Home)
	}
}
