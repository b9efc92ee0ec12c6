//go:build !linux

package unixsock

import (
	"errors"
	"net"
)

func shorten(path string) (address string, release func(), err error) {
	return path, func() {}, nil
}

// Peer always fails, since it is implemented only for Linux.
func Peer(*net.UnixConn) (Credentials, error) {
	return Credentials{}, errors.ErrUnsupported
}
