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
	Startup
	Restarted bool // the cluster had died, and was started with its previous flags
}

// Up starts a cluster in the background, and returns once its worker has joined. It returns nil if one
// runs already. With nil flags it accepts any running cluster, and restarts one that has died with its
// previous flags.
func Up(ctx context.Context, h home.Home, flags *Flags) (*Started, error) {
	l, err := lockHome(ctx, h)
	if err != nil {
		return nil, err
	}
	defer l.unlock()
	switch {
	case l.pid != 0 && l.record == nil:
		return nil, fmt.Errorf("`allot server` is running in %s: give it a worker with `allot worker`", h)
	case l.pid != 0 && flags != nil && !reflect.DeepEqual(*flags, l.record.Flags):
		return nil, fmt.Errorf("a cluster with other flags is already up in %s: stop it first with `allot down`", h)
	case l.pid != 0:
		return nil, nil
	case flags != nil:
		return l.spawn(newRecord(*flags))
	case l.record != nil:
		return l.restart()
	default:
		return l.spawn(newRecord(Flags{}))
	}
}

// Ensure returns once api's server can take a job. If none runs in api's home it calls Up, unless
// `allot server` has used that home.
func Ensure(ctx context.Context, api *client.Client) (*Started, error) {
	h := api.Address.Home
	err := api.Probe(ctx)
	if h == "" || h.UsedByServer() {
		return nil, err
	}
	if err == nil {
		// The server may be stopping, or starting and still without its worker. Whoever does either holds the
		// lock.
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

// Restart brings back h's background cluster if it has died, and otherwise returns nil.
func Restart(ctx context.Context, h home.Home) (*Started, error) {
	if h == "" || h.UsedByServer() {
		return nil, nil
	}
	if r, err := loadRecord(h); r == nil {
		return nil, err
	}
	l, err := lockHome(ctx, h)
	if err != nil {
		return nil, err
	}
	defer l.unlock()
	if l.pid != 0 || l.record == nil {
		return nil, nil
	}
	return l.restart()
}

// Down stops h's server, waits until its process has gone, and reports whether
// there was one. Without force it refuses while tasks run.
func Down(ctx context.Context, h home.Home, force bool) (bool, error) {
	if _, err := os.Stat(string(h)); errors.Is(err, os.ErrNotExist) {
		return false, nil
	}
	l, err := lockHome(ctx, h)
	if err != nil {
		return false, err
	}
	defer l.unlock()
	if l.pid == 0 && l.record != nil {
		// Tasks may have outlived the crash, and only their worker can end them.
		if _, err := l.restart(); err != nil {
			return false, fmt.Errorf("the cluster has died, and must be up to end its tasks: %w", err)
		}
		if err := l.refresh(ctx); err != nil {
			return false, err
		}
	}
	if l.pid == 0 {
		return false, nil
	}
	if _, err := l.api.Shutdown(ctx, &allotv1.ShutdownRequest{Force: force}); err != nil {
		return false, err
	}
	l.api.Close()
	err = Forget(h)
	for running(l.pid) {
		if !pause(ctx) {
			return true, ctx.Err()
		}
	}
	return true, err
}

// lockedHome is a home whose up.lock this process holds, which gives it the sole right to start or stop
// the background cluster. A record with a pid of zero means that the cluster has died, and a pid with
// no record means that `allot server` runs.
type lockedHome struct {
	home   home.Home
	lock   *os.File
	api    *client.Client
	pid    int // the server's; zero if none runs
	record *record
}

func lockPath(h home.Home) string { return filepath.Join(string(h), "up.lock") }

func lockHome(ctx context.Context, h home.Home) (*lockedHome, error) {
	if err := h.Create(); err != nil {
		return nil, err
	}
	lock, err := os.OpenFile(lockPath(h), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	l := &lockedHome{home: h, lock: lock, api: client.New(client.InHome(h))}
	err = acquire(ctx, lock, unix.LOCK_EX)
	if err == nil {
		err = l.refresh(ctx)
	}
	if err != nil {
		l.unlock()
		return nil, err
	}
	return l, nil
}

// acquire waits for a flock on the file. It does not use gofrs/flock, which hides its file: the daemon
// must inherit the lock, so that no second start can begin even if the starter is killed.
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

func (l *lockedHome) refresh(ctx context.Context) error {
	server, err := l.api.GetServer(ctx, &allotv1.GetServerRequest{})
	if err != nil {
		// If the server was dying as it was asked, it is gone after a pause, and counts as not running.
		if !pause(ctx) || !errors.Is(l.api.Probe(ctx), client.ErrNoServer) {
			return err
		}
	}
	l.pid = int(server.GetPid())
	l.record, err = loadRecord(l.home)
	return err
}

func (l *lockedHome) restart() (*Started, error) {
	started, err := l.spawn(*l.record)
	if err != nil {
		return nil, fmt.Errorf("%w (with the flags of the last `allot up`; give it others to change them)", err)
	}
	started.Restarted = true
	return started, nil
}

func (l *lockedHome) unlock() {
	l.api.Close()
	_ = l.lock.Close()
}

// WouldStartFresh reports whether Ensure would start a cluster with no flags.
func WouldStartFresh(ctx context.Context, api *client.Client) bool {
	h := api.Address.Home
	if h == "" || h.UsedByServer() || !errors.Is(api.Probe(ctx), client.ErrNoServer) {
		return false
	}
	r, err := loadRecord(h)
	return r == nil && err == nil
}
