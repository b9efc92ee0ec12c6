package supervise

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/allot/allot/internal/base/unixsock"
	"github.com/allot/allot/internal/files/home"
	"github.com/allot/allot/internal/protocol/auth"
	"github.com/allot/allot/internal/protocol/wire"
)

// ErrGone means that a supervisor has exited or was killed. [Folder.SavedResults] says which.
var ErrGone = errors.New("the supervisor has gone")

// Link is a worker's connection to one supervisor.
type Link struct {
	ID    ID
	conn  *conn
	child *exec.Cmd // nil if it was adopted
}

// Spawn starts a supervisor from this process's own program, even if that file
// has been replaced. It does not wait for the first status.
func (f Folder) Spawn() (*Link, error) {
	if err := os.MkdirAll(f.supervisors(), 0o700); err != nil {
		return nil, err
	}
	id := newID()
	link, err := f.spawn(id)
	if err != nil {
		return nil, errors.Join(err, f.Forget(id))
	}
	return link, nil
}

func (f Folder) spawn(id ID) (*Link, error) {
	// The socket gets its final name after the supervisor has started, and before the supervisor is told
	// anything. So whenever this process is killed, the next worker can tell whether an attempt may have
	// begun.
	listener, err := unixsock.Listen(f.draft(id))
	if err != nil {
		return nil, err
	}
	defer listener.UnixListener.Close()
	listening, err := listener.File()
	if err != nil {
		return nil, err
	}
	defer listening.Close()
	ours, theirs, err := socketPair()
	if err != nil {
		return nil, err
	}
	defer CloseAll([]*os.File{ours, theirs})
	crashLog, err := home.OpenLogFile(filepath.Join(string(f), "supervisors.log"))
	if err != nil {
		return nil, err
	}
	defer crashLog.Close()
	socket, err := net.FileConn(ours)
	if err != nil {
		return nil, err
	}

	child := &exec.Cmd{
		Path:        "/proc/self/exe",
		Args:        []string{"allot", Command, string(f), id.String()},
		Env:         append(slices.DeleteFunc(os.Environ(), isSecret), "GOMAXPROCS=1"),
		Dir:         "/",
		Stderr:      crashLog,
		ExtraFiles:  []*os.File{listenerFD - 3: listening, workerFD - 3: theirs},
		SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	if err := startSupervisor(child); err != nil {
		socket.Close()
		return nil, err
	}
	if err := os.Rename(f.draft(id), f.socket(id)); err != nil {
		socket.Close()
		return nil, errors.Join(err, child.Wait())
	}
	return &Link{ID: id, conn: newConn(socket), child: child}, nil
}

// isSecret picks out the variables that a task of the worker's own user must not find in /proc.
func isSecret(variable string) bool {
	name, _, _ := strings.Cut(variable, "=")
	return name == auth.TokenVariable || name == auth.StoreVariable || name == "PGPASSWORD"
}

// Adopt takes over a supervisor whose worker has gone. It returns the supervisor's
// full status, and the claim files of the attempt that it runs.
func (f Folder) Adopt(ctx context.Context, id ID) (*Link, *wire.Status, []*os.File, error) {
	socket, err := unixsock.Dial(ctx, f.socket(id))
	if err != nil {
		return nil, nil, nil, orGone(err)
	}
	c := newConn(socket)
	defer context.AfterFunc(ctx, c.close)()
	c.send(&wire.Request{Adopt: true})
	status := new(wire.Status)
	for status.GetPid() == 0 {
		if err := c.receive(status); err != nil {
			c.close()
			CloseAll(c.takeFiles())
			return nil, nil, nil, orGone(err)
		}
	}
	return &Link{ID: id, conn: c}, status, c.takeFiles(), nil
}

// orGone returns ErrGone if err shows that the supervisor is absent, rather than hard to reach.
func orGone(err error) error {
	for _, absence := range []error{fs.ErrNotExist, syscall.ECONNREFUSED, syscall.ECONNRESET, io.EOF, io.ErrUnexpectedEOF} {
		if errors.Is(err, absence) {
			return ErrGone
		}
	}
	return fmt.Errorf("adopting a supervisor: %w", err)
}

// Send queues a directive, and never waits. The claims must stay open while the link is in use.
func (l *Link) Send(d *wire.Directive, claims ...*os.File) { l.conn.send(d, claims...) }

// Receive returns the next status. It fails once the supervisor has gone or, after
// Release, has let go of the worker.
func (l *Link) Receive() (*wire.Status, error) {
	status := new(wire.Status)
	if err := l.conn.receive(status); err != nil {
		l.conn.close()
		return nil, err
	}
	return status, nil
}

// Release leaves the supervisor without a worker, once it has read what was sent.
func (l *Link) Release() { l.conn.finish() }

// Wait waits for the exit of a supervisor that this process spawned.
func (l *Link) Wait() error {
	if l.child == nil {
		return nil
	}
	return l.child.Wait()
}
