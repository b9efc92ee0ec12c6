// Package wire holds allot's two internal protocols. wire.proto is spoken between a worker and its
// server, and supervisor.proto between a supervisor and its worker or its task.
//
// A supervisor outlives upgrades of its worker, and a worker outlives those of its server, so a field's
// number and meaning never change.
package wire

import "fmt"

// Protocol is the version that a worker gives in its Hello. It rises, by at most
// one in a release, when either side would misunderstand the other. A server goes
// on speaking the version before, so that it can be upgraded ahead of its workers.
const Protocol = 2

// CheckProtocol returns why a server of the given release refuses a worker, or nil.
func CheckProtocol(hello *Hello, release string) error {
	return checkProtocol(hello, release, Protocol)
}

func checkProtocol(hello *Hello, release string, own int32) error {
	var remedy string
	switch oldest := max(own-1, 1); {
	case hello.Protocol > own:
		remedy = "upgrade the server first"
	case hello.Protocol < oldest:
		remedy = fmt.Sprintf("upgrade the worker, since the server accepts none before protocol %d", oldest)
	default:
		return nil
	}
	return fmt.Errorf("the worker (allot %s) speaks protocol %d, but the server (allot %s) speaks %d: %s",
		hello.Release, hello.Protocol, release, own, remedy)
}
