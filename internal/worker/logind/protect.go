package logind

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/allot/allot/internal/base/pace"
	"github.com/allot/allot/internal/base/unixuser"
)

// dropIn is a settings file that lasts until the next boot. A file in /etc whose name sorts later
// overrides it.
const (
	dropIn     = "run/systemd/logind.conf.d/50-allot.conf"
	dropInText = "# From allot's worker: a logout must not delete the shared memory of running tasks.\n[Login]\nRemoveIPC=no\n"
)

// OutliveLogout makes the calling process and its future tasks safe from a logout, and changes nothing
// if they already are. It returns notes for the user on what it changed, or could not.
func OutliveLogout(ctx context.Context) (notes []string) {
	self, err := unixuser.Self()
	if err != nil {
		return nil // logind has no sessions for a user without a name
	}
	return Worker{PID: os.Getpid(), User: self}.protect(ctx)
}

func (w Worker) protect(ctx context.Context) (notes []string) {
	exposure, err := w.Exposure(ctx)
	if err != nil {
		return nil // logind does not run, so a logout does no harm
	}
	step := func(done string, do func(context.Context) error) bool {
		err := do(ctx)
		if err != nil {
			done = fmt.Sprintf("a logout may harm running tasks, and `allot doctor` says how to prevent that: %v", err)
		}
		notes = append(notes, done)
		return err == nil
	}
	isRoot := w.User.UID == 0
	if exposure.IPCRemoved && isRoot {
		step("turned logind's RemoveIPC off until the next boot, so that a logout leaves tasks their shared memory", w.keepIPC)
	}
	if exposure.SessionKilled || exposure.ManagerStopped || exposure.IPCRemoved && !isRoot {
		lingers := step("turned lingering on for "+w.User.Name+", so that tasks outlive a logout; `loginctl disable-linger` turns it off", w.linger)
		if lingers && exposure.SessionKilled {
			step("left the login session, whose processes logind kills as it ends", w.leaveSession)
		}
	}
	return notes
}

func (w Worker) keepIPC(ctx context.Context) error {
	path := w.path(dropIn)
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	if err := os.WriteFile(path, []byte(dropInText), 0o644); err != nil {
		return err
	}
	// On SIGHUP logind reads its settings again. A restart would end some desktops' sessions.
	_, err := run(ctx, nil, "systemctl", "kill", "--kill-who=main", "--signal=HUP", "systemd-logind.service")
	return err
}

// linger has logind keep the user's service manager and IPC when they have no session. By default users
// may ask for that themselves.
func (w Worker) linger(ctx context.Context) error {
	_, err := run(ctx, nil, "loginctl", "--no-ask-password", "enable-linger", fmt.Sprint(w.User.UID))
	return err
}

// leaveSession moves the worker to a scope of its own under its user's manager, as `systemd-run --user --scope` does.
func (w Worker) leaveSession(ctx context.Context) error {
	scope := fmt.Sprintf("allot-%d.scope", w.PID)
	_, err := run(ctx, []string{fmt.Sprint("XDG_RUNTIME_DIR=/run/user/", w.User.UID)},
		"busctl", "--user", "call", "org.freedesktop.systemd1", "/org/freedesktop/systemd1", "org.freedesktop.systemd1.Manager",
		"StartTransientUnit", "ssa(sv)a(sa(sv))", scope, "fail", "2", "PIDs", "au", "1", fmt.Sprint(w.PID), "Delegate", "b", "true", "0")
	if err != nil {
		return err
	}
	// The call returns once the move is queued.
	ctx, cancel := context.WithTimeout(ctx, commandWait)
	defer cancel()
	for !slices.Contains(w.units(), scope) {
		if !pace.Sleep(ctx, 10*time.Millisecond) {
			return fmt.Errorf("systemd did not move the worker to %s", scope)
		}
	}
	return nil
}
