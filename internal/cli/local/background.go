package local

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"

	"golang.org/x/sys/unix"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/cli/client"
	"github.com/allot/allot/internal/files/home"
)

// Started describes a background cluster that a call has started.
type Started struct {
	Greeting
	Revived bool // it had died, and has the flags that it had then
}

// Up starts a cluster in the background, and returns once its worker has
// joined. It returns nil if one runs already. Nil flags accept any running
// cluster, and bring back one that died as it was.
func Up(ctx context.Context, h home.Home, flags *Flags) (*Started, error) {
	t, err := takeTurn(ctx, h)
	if err != nil {
		return nil, err
	}
	defer t.end()
	switch {
	case t.pid != 0 && t.record == nil:
		return nil, fmt.Errorf("`allot server` is running in %s: give it a worker with `allot worker`", h)
	case t.pid != 0 && flags != nil && !reflect.DeepEqual(*flags, t.record.Flags):
		return nil, fmt.Errorf("a cluster with other flags is already up in %s: stop it first with `allot down`", h)
	case t.pid != 0:
		return nil, nil
	case flags != nil:
		return t.spawn(newRecord(*flags))
	case t.record != nil:
		return t.revive()
	default:
		return t.spawn(newRecord(Flags{}))
	}
}

// Ensure returns once api's server can take a job. If none runs in api's home
// it does Up, unless `allot server` has used that home.
func Ensure(ctx context.Context, api *client.Client) (*Started, error) {
	h := api.Address.Home
	err := api.Probe(ctx)
	if h == "" || h.UsedByServer() {
		return nil, err
	}
	if err == nil {
		// The server may be starting, without its worker yet, or stopping.
		if lock, err := os.Open(lockPath(h)); err == nil {
			_ = acquire(ctx, lock, unix.LOCK_SH)
			_ = lock.Close()
		}
		err = api.Probe(ctx)
	}
	if !errors.Is(err, client.ErrNoServer) {
		return nil, err
	}
	started, err := Up(ctx, h, nil)
	if err != nil {
		return nil, err
	}
	return started, api.Probe(ctx)
}

// Revive brings back h's background cluster if it has died, and otherwise returns nil.
func Revive(ctx context.Context, h home.Home) (*Started, error) {
	if h == "" || h.UsedByServer() {
		return nil, nil
	}
	if r, err := loadRecord(h); r == nil {
		return nil, err
	}
	t, err := takeTurn(ctx, h)
	if err != nil {
		return nil, err
	}
	defer t.end()
	if t.pid != 0 || t.record == nil {
		return nil, nil
	}
	return t.revive()
}

// Down stops h's server, waits until its process has gone, and reports whether
// there was one. Without force it refuses while tasks run.
func Down(ctx context.Context, h home.Home, force bool) (bool, error) {
	if _, err := os.Stat(string(h)); errors.Is(err, os.ErrNotExist) {
		return false, nil
	}
	t, err := takeTurn(ctx, h)
	if err != nil {
		return false, err
	}
	defer t.end()
	if t.pid == 0 && t.record != nil {
		// Tasks may have outlived the crash, and only their worker can end them.
		if _, err := t.revive(); err != nil {
			return false, fmt.Errorf("the cluster has died, and must be up to end its tasks: %w", err)
		}
		if err := t.look(ctx); err != nil {
			return false, err
		}
	}
	if t.pid == 0 {
		return false, nil
	}
	if _, err := t.api.Shutdown(ctx, &allotv1.ShutdownRequest{Force: force}); err != nil {
		return false, err
	}
	t.api.Close()
	err = Forget(h)
	for running(t.pid) {
		if !pause(ctx) {
			return true, ctx.Err()
		}
	}
	return true, err
}

// turn is the sole right to start or stop a home's background cluster.
type turn struct {
	home   home.Home
	lock   *os.File
	api    *client.Client
	pid    int // of the server; zero if none runs
	record *record
}

func lockPath(h home.Home) string { return filepath.Join(string(h), "up.lock") }

func takeTurn(ctx context.Context, h home.Home) (*turn, error) {
	if err := h.Create(); err != nil {
		return nil, err
	}
	lock, err := os.OpenFile(lockPath(h), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	t := &turn{home: h, lock: lock, api: client.New(client.InHome(h))}
	err = acquire(ctx, lock, unix.LOCK_EX)
	if err == nil {
		err = t.look(ctx)
	}
	if err != nil {
		t.end()
		return nil, err
	}
	return t, nil
}

// acquire takes a flock itself, not through a library, because the new process
// must inherit it: a start then stays whole even if the starter is killed.
func acquire(ctx context.Context, lock *os.File, mode int) error {
	for {
		if err := unix.Flock(int(lock.Fd()), mode|unix.LOCK_NB); !errors.Is(err, unix.EWOULDBLOCK) {
			return os.NewSyscallError("flock", err)
		}
		if !pause(ctx) {
			return ctx.Err()
		}
	}
}

func (t *turn) look(ctx context.Context) error {
	server, err := t.api.GetServer(ctx, &allotv1.GetServerRequest{})
	if err != nil {
		// A server that was dying as it was asked is gone by now.
		if !pause(ctx) || !errors.Is(t.api.Probe(ctx), client.ErrNoServer) {
			return err
		}
	}
	t.pid = int(server.GetPid())
	t.record, err = loadRecord(t.home)
	return err
}

func (t *turn) revive() (*Started, error) {
	started, err := t.spawn(*t.record)
	if err != nil {
		return nil, fmt.Errorf("%w (with the flags of the last `allot up`; give it others to change them)", err)
	}
	started.Revived = true
	return started, nil
}

func (t *turn) end() {
	t.api.Close()
	_ = t.lock.Close()
}
