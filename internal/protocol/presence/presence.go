// Package presence lets a process tell whether a server on its own machine is down, or merely cannot be
// reached.
//
// A server that can have no standby listens on an abstract Unix socket, which the kernel frees when the
// server exits. Such a socket is visible only within one network namespace, so a worker first makes
// sure that it sees the socket while the server is up.
package presence

import (
	"errors"
	"io"
	"net"
	"syscall"
)

// Address names a server's socket. The empty address is neither up nor down.
type Address string

// Of returns the address of the server of a store.
func Of(store string) Address { return Address("@allot-server-" + store) }

// Announce listens on the address, which is then up until the result is closed.
func (a Address) Announce() (io.Closer, error) {
	listener, err := net.Listen("unix", string(a))
	if err != nil {
		return nil, err
	}
	go func() {
		// If Accept fails, the socket's backlog fills, and the address still does not count as down.
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			conn.Close()
		}
	}()
	return listener, nil
}

// Up reports whether a server is known to have the address.
func (a Address) Up() bool { return a != "" && a.probe() == nil }

// Down reports whether it is known that no server has the address.
func (a Address) Down() bool { return a != "" && errors.Is(a.probe(), syscall.ECONNREFUSED) }

// probe connects to the address. It never blocks, since the kernel answers for the server, even if its
// process is stopped.
func (a Address) probe() error {
	conn, err := net.Dial("unix", string(a))
	if err != nil {
		return err
	}
	return conn.Close()
}
