// Package logind keeps a user's logout from harming their tasks on a machine that
// systemd-logind manages. It also tells
// whether the machine is shutting down. It speaks to systemd through busctl, loginctl and systemctl.
package logind

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/allot/allot/internal/base/unixuser"
	"github.com/allot/allot/internal/worker/proc"
)

const (
	commandWait = 5 * time.Second
	// firstUserID is where ordinary users begin. logind leaves the IPC of those below alone.
	firstUserID = 1000
)

// Exposure is what a logout would do to a worker and its tasks. The zero Exposure is safe.
type Exposure struct {
	// SessionKilled says that the worker is in a login session whose processes are killed as it ends.
	SessionKilled bool
	// ManagerStopped says that the worker is under its user's service manager, which
	// stops at their last logout. Desktop terminals and `systemd-run --user` put it there.
	ManagerStopped bool
	// IPCRemoved says that a user's last logout deletes their tasks' shared memory and semaphores.
	IPCRemoved bool
}

// Worker is a process that runs tasks, or would.
type Worker struct {
	PID  int
	User unixuser.User

	root string // stands for / in tests
}

// settings are logind's settings, as it applies them.
type settings struct {
	removeIPC, kill       bool
	killOnly, killExclude []string
}

// Exposure asks logind. It fails if systemd has placed the worker and logind does not answer.
func (w Worker) Exposure(ctx context.Context) (Exposure, error) {
	units := w.units()
	if !slices.ContainsFunc(units, func(unit string) bool { return strings.HasSuffix(unit, ".slice") }) {
		return Exposure{}, nil
	}
	printed, err := run(ctx, nil, "busctl", "get-property", "org.freedesktop.login1", "/org/freedesktop/login1", "org.freedesktop.login1.Manager",
		"RemoveIPC", "KillUserProcesses", "KillOnlyUsers", "KillExcludeUsers")
	if err != nil {
		return Exposure{}, err
	}
	s, err := parseSettings(printed)
	if err != nil {
		return Exposure{}, err
	}
	within := func(prefix string) bool {
		return slices.ContainsFunc(units, func(unit string) bool { return strings.HasPrefix(unit, prefix) })
	}
	_, err = os.Stat(w.path("var/lib/systemd/linger", w.User.Name))
	lingers, inManager := err == nil, within("user@")
	inSession := within("session-") && !inManager
	// A session lasts as long as it has a process, and its user does not log out before that.
	loggedOutUnder := w.User.UID >= firstUserID && !lingers && !inSession
	return Exposure{
		SessionKilled:  inSession && s.kills(w.User),
		ManagerStopped: inManager && !lingers,
		IPCRemoved:     s.removeIPC && (w.User.UID == 0 || loggedOutUnder), // root runs every user's tasks
	}, nil
}

// units returns the path of the cgroup in which systemd has the worker.
func (w Worker) units() (units []string) {
	for line := range strings.Lines(proc.ReadFile(w.path("proc", fmt.Sprint(w.PID), "cgroup"))) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		if len(fields) == 3 && (fields[1] == "name=systemd" || fields[0] == "0" && units == nil) {
			units = strings.Split(fields[2], "/")
		}
	}
	return units
}

func (w Worker) path(parts ...string) string {
	return filepath.Join(append([]string{"/", w.root}, parts...)...)
}

// parseSettings reads a line of busctl's for each property, such as `b true` or `as 1 "root"`.
func parseSettings(printed string) (settings, error) {
	lines := strings.Split(strings.TrimSpace(printed), "\n")
	if len(lines) != 4 {
		return settings{}, fmt.Errorf("busctl printed %.200q", printed)
	}
	names := func(line string) []string {
		words := strings.Fields(strings.ReplaceAll(line, `"`, ""))
		return words[min(2, len(words)):]
	}
	return settings{removeIPC: lines[0] == "b true", kill: lines[1] == "b true", killOnly: names(lines[2]), killExclude: names(lines[3])}, nil
}

// kills reports whether logind kills a user's processes at logout. As logind.conf(5) says, root is
// excluded unless KillExcludeUsers is set.
func (s settings) kills(user unixuser.User) bool {
	switch {
	case slices.Contains(s.killExclude, user.Name), len(s.killExclude) == 0 && user.UID == 0:
		return false
	case len(s.killOnly) > 0:
		return slices.Contains(s.killOnly, user.Name)
	}
	return s.kill
}

// MachineIsStopping reports whether systemd is shutting the machine down.
func MachineIsStopping() bool {
	state, _ := run(context.Background(), nil, "systemctl", "is-system-running") // it fails in every state but running
	return strings.TrimSpace(state) == "stopping"
}

// run runs a command with env added to its environment. It returns what that printed, even if it fails.
func run(ctx context.Context, env []string, program string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, commandWait)
	defer cancel()
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Env, cmd.Stderr, cmd.WaitDelay = append(os.Environ(), env...), &stderr, time.Second
	printed, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s: %w: %s", program, err, bytes.TrimSpace(stderr.Bytes()))
	}
	return string(printed), err
}
