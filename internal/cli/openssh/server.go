// Package openssh lets OpenSSH, and the tools that are built on it, reach a task.
//
// ssh runs allot as its ProxyCommand, and allot answers it as an SSH server on that pipe (server). Each
// session becomes an exec, and each forwarded connection a forward (channel). So SSH never leaves the
// user's machine, and the node needs neither a daemon nor a port. Only SFTP runs there, as a command
// (sftp). config has the host key, and the lines for ssh's own file.
package openssh

import (
	"errors"
	"io"
	"net"
	"os"
	"time"

	"golang.org/x/crypto/ssh"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/protocol/duplex"
)

// Task is the task that a connection leads to.
type Task interface {
	// Open begins a stream to it. The opening need not name the attempt.
	Open(*allotv1.Opening) (*duplex.End, error)
	// Note tells the user of a failure that SSH has no message for.
	Note(err error)
}

// serverVersion begins with OpenSSH, since ssh tells no other server that its stdout has been closed.
// Without that, `ssh HOST yes | head` would never end.
const serverVersion = "SSH-2.0-OpenSSH_compatible allot"

// Serve answers one SSH connection on stdin and stdout, until the client leaves.
//
// It asks for no password or key: the client is the process that started this one, and allot's server
// decides by the user's own login whom it lets into the task.
func Serve(key HostKey, task Task) error {
	config := &ssh.ServerConfig{NoClientAuth: true, ServerVersion: serverVersion}
	config.AddHostKey(key.signer)
	_, channels, requests, err := ssh.NewServerConn(stdio{}, config)
	if errors.Is(err, io.EOF) {
		return nil // the client has said why it left
	} else if err != nil {
		return err
	}
	go ssh.DiscardRequests(requests) // this refuses ssh -R, and answers keepalives
	for offer := range channels {
		switch offer.ChannelType() {
		case "session":
			go serveSession(task, offer)
		case "direct-tcpip":
			go servePort(task, offer)
		default:
			_ = offer.Reject(ssh.UnknownChannelType, "allot carries only sessions and TCP ports") // it fails only if the client has left
		}
	}
	return nil
}

// stdio is this process's stdin and stdout as a connection.
type stdio struct{}

func (stdio) Read(data []byte) (int, error)    { return os.Stdin.Read(data) }
func (stdio) Write(data []byte) (int, error)   { return os.Stdout.Write(data) }
func (stdio) Close() error                     { return errors.Join(os.Stdin.Close(), os.Stdout.Close()) }
func (stdio) LocalAddr() net.Addr              { return new(net.UnixAddr) }
func (stdio) RemoteAddr() net.Addr             { return new(net.UnixAddr) }
func (stdio) SetDeadline(time.Time) error      { return os.ErrNoDeadline }
func (stdio) SetReadDeadline(time.Time) error  { return os.ErrNoDeadline }
func (stdio) SetWriteDeadline(time.Time) error { return os.ErrNoDeadline }
