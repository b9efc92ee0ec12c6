// Package unixsock opens Unix sockets by path, also where the path is longer than
// the hundred or so bytes that a socket's address can hold.
package unixsock

import (
	"context"
	"errors"
	"io/fs"
	"net"
	"os"
	"sync"
)

// Listener removes its socket when it is closed.
type Listener struct {
	*net.UnixListener
	remove func()
}

// Listen makes a socket at path, in place of any that is there: the caller must
// know, by a lock, that the path is its own.
func Listen(path string) (*Listener, error) {
	if info, err := os.Lstat(path); err == nil && info.Mode().Type() == fs.ModeSocket {
		if err := os.Remove(path); err != nil {
			return nil, err
		}
	}
	address, release, err := shorten(path)
	if err != nil {
		return nil, err
	}
	defer release()
	l, err := net.ListenUnix("unix", &net.UnixAddr{Net: "unix", Name: address})
	if err != nil {
		return nil, withPath(path, err)
	}
	l.SetUnlinkOnClose(false)
	return &Listener{l, sync.OnceFunc(func() { _ = os.Remove(path) })}, nil
}

// Close removes the socket and stops listening.
func (l *Listener) Close() error {
	l.remove()
	return l.UnixListener.Close()
}

// Dial connects to the socket at path, and returns a *net.UnixConn. If nobody
// listens there, the error wraps fs.ErrNotExist or syscall.ECONNREFUSED.
func Dial(ctx context.Context, path string) (net.Conn, error) {
	address, release, err := shorten(path)
	if err != nil {
		return nil, err
	}
	defer release()
	conn, err := new(net.Dialer).DialContext(ctx, "unix", address)
	return conn, withPath(path, err)
}

// withPath makes err name the socket by path, and not by its shortened address.
func withPath(path string, err error) error {
	if op, ok := errors.AsType[*net.OpError](err); ok {
		op.Addr = &net.UnixAddr{Net: "unix", Name: path}
	}
	return err
}

// Credentials identify the process at the other end of a connection, as the kernel reports it.
type Credentials struct {
	PID, UID, GID int
}
