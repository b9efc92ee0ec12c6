//go:build !linux

package unixsock

import (
	"errors"
	"net"
)

func shorten(path string) (address string, release func(), err error) {
	return path, func() {}, nil
}

// Peer needs Linux.
func Peer(*net.UnixConn) (Credentials, error) {
	return Credentials{}, errors.ErrUnsupported
}
