// Package home finds the folder that holds all of a server's state, and names the files and folders in
// it.
package home

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/gofrs/flock"
	"golang.org/x/sys/unix"

	"github.com/allot/allot/internal/base/unixsock"
)

// Home is the absolute path of a state folder, which need not exist yet.
type Home string

// Variable is the environment variable that names the home.
const Variable = "ALLOT_HOME"

// MachineWide is the home of a server that the whole machine shares.
const MachineWide Home = "/var/lib/allot"

// ErrLocked is wrapped by Lock's error if another server is using the home.
var ErrLocked = errors.New("a server is already running")

// Default returns ALLOT_HOME if that is set, else MachineWide if a server runs
// there, else this host's folder under the user's state folder.
func Default() (Home, error) { return find(MachineWide) }

func find(shared Home) (Home, error) {
	if dir := os.Getenv(Variable); dir != "" {
		dir, err := filepath.Abs(dir)
		return Home(dir), err
	}
	if conn, err := unixsock.Dial(context.Background(), shared.Socket()); err == nil {
		return shared, conn.Close()
	}
	state := os.Getenv("XDG_STATE_HOME")
	if !filepath.IsAbs(state) {
		dir, err := os.UserHomeDir()
		if err != nil {
			return "", fmt.Errorf("no folder for allot's state: %w; set %s", err, Variable)
		}
		state = filepath.Join(dir, ".local", "state")
	}
	// Hosts often share a user's home directory, and must not share a database.
	host, err := os.Hostname()
	return Home(filepath.Join(state, "allot", host)), err
}

// StandsIn reports whether Default gives the user's own home only because the
// machine-wide server is stopped.
func StandsIn() bool { return standsIn(MachineWide) }

func standsIn(shared Home) bool {
	h, err := find(shared)
	return err == nil && os.Getenv(Variable) == "" && h != shared && shared.UsedByServer()
}

// Anchor makes a relative ALLOT_HOME in environ absolute, so that it names the same
// folder to a process that runs in another directory than dir.
func Anchor(environ []string, dir string) {
	for i, entry := range environ {
		if path, ok := strings.CutPrefix(entry, Variable+"="); ok && path != "" && !filepath.IsAbs(path) {
			environ[i] = Variable + "=" + filepath.Join(dir, path)
		}
	}
}

// LoginFile returns the path of the saved login. It lies in ALLOT_HOME if that is
// set and no other user's, and else in the user's folder for settings.
func LoginFile() (string, error) {
	if dir := os.Getenv(Variable); dir != "" {
		if info, err := os.Stat(dir); errors.Is(err, fs.ErrNotExist) || err == nil && ownerOf(info) == os.Geteuid() {
			return filepath.Join(dir, "login.json"), nil
		}
	}
	dir, err := os.UserConfigDir()
	return filepath.Join(dir, "allot", "login.json"), err
}

func ownerOf(info fs.FileInfo) int { return int(info.Sys().(*syscall.Stat_t).Uid) }

// Socket returns the path on which the server listens.
func (h Home) Socket() string { return h.join("allot.sock") }

// Database returns the path of the SQLite database.
func (h Home) Database() string { return h.join("allot.db") }

// LastJob returns the path of the file that records the highest job number outside the database.
func (h Home) LastJob() string { return h.join("last-job") }

// Logs returns the folder of the attempts' stored output.
func (h Home) Logs() string { return h.join("logs") }

// Workers returns the parent of each local worker's own folder.
func (h Home) Workers() string { return h.join("workers") }

// Images returns the folder in which this machine's workers keep container images.
func (h Home) Images() string { return h.join("images") }

// LogFile returns the path to which a server in the background writes its own messages.
func (h Home) LogFile() string { return h.join("allot.log") }

// DashboardPort returns the path of the file that remembers the dashboard's port on the loopback.
func (h Home) DashboardPort() string { return h.join("dashboard.port") }

func (h Home) serverMark() string { return h.join("used-by-server") }

func (h Home) join(name string) string { return filepath.Join(string(h), name) }

// Create makes the folder, which only its user can enter. A folder that exists keeps its mode, since it
// may hold other things. It must belong to the caller, or belong to root and be writable by the caller.
func (h Home) Create() error {
	if err := os.MkdirAll(string(h), 0o700); err != nil {
		return fmt.Errorf("no folder for allot's state: %w; set %s to one that you can write to", err, Variable)
	}
	info, err := os.Stat(string(h))
	if err != nil {
		return err
	}
	switch owner := ownerOf(info); {
	case owner == os.Geteuid():
	case owner != 0:
		return fmt.Errorf("%s belongs to another user (uid %d): run this as that user, or set %s to a folder of your own", h, owner, Variable)
	case errors.Is(unix.Access(string(h), unix.W_OK), fs.ErrPermission):
		return fmt.Errorf("%s belongs to root: run this as root, or set %s to a folder of your own", h, Variable)
	}
	return nil
}

// CreateForServer is Create for `allot server`. If the home is the machine-wide one, or root creates
// it, other users may reach the socket in it but cannot list it.
func (h Home) CreateForServer() error {
	_, err := os.Stat(string(h))
	shared := h == MachineWide || os.Geteuid() == 0 && errors.Is(err, fs.ErrNotExist)
	if err := h.Create(); err != nil || !shared {
		return err
	}
	return os.Chmod(string(h), 0o711)
}

// Lock creates the home and takes it for one server, until the result is closed
// or the process ends.
func (h Home) Lock() (io.Closer, error) {
	if err := h.Create(); err != nil {
		return nil, err
	}
	lock := flock.New(h.join("server.lock"))
	switch locked, err := lock.TryLock(); {
	case err != nil:
		return nil, err
	case !locked:
		return nil, fmt.Errorf("%w in %s", ErrLocked, h)
	}
	return lock, nil
}

// UsedByServer reports whether `allot server` has ever run in this home. If it has, no command may
// start a server there automatically, since that server would lack the operator's settings.
func (h Home) UsedByServer() bool {
	_, err := os.Stat(h.serverMark())
	return err == nil
}

// MarkUsedByServer makes UsedByServer true from now on.
func (h Home) MarkUsedByServer() error {
	if err := h.Create(); err != nil {
		return err
	}
	return os.WriteFile(h.serverMark(), nil, 0o600)
}
