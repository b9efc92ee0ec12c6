package supervise

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/protocol/taskenv"
	"github.com/allot/allot/internal/protocol/wire"
)

// newSharedRig has a task folder in which everyone may write.
func newSharedRig(t *testing.T) *rig {
	if os.Geteuid() != 0 {
		t.Skip("needs root, to run tasks as other users")
	}
	t.Parallel()
	r := newRig(t)
	expect.OK(t, os.Chmod(filepath.Dir(r.dir), 0o755))
	expect.OK(t, os.Chmod(r.dir, 0o777))
	return r
}

func asNobody(order *wire.Order) *wire.Order {
	order.Launch.User = "nobody"
	return order
}

func TestSupervisorIsRootAgainAfterAnotherUsersTask(t *testing.T) {
	r := newSharedRig(t)
	r.write("private/tool", "#!/bin/sh\nid -u", 0o700)
	for range 3 {
		r.want(r.run(asNobody(r.order("private/tool"))), exited, ExitCannotRun)
		r.want(r.run(asNobody(r.script("id -u > /dev/stdout; id -ru"))), exited, 0)
		if stdout, _ := r.output(); stdout != "65534\n65534\n" {
			t.Errorf("as nobody: %q", stdout)
		}
		r.want(r.run(r.order("private/tool")), exited, 0)
		if stdout, _ := r.output(); stdout != "0\n" {
			t.Errorf("as root: %q", stdout)
		}
	}
}

func TestSearchPassesOverWhatOnlyRootCouldRun(t *testing.T) {
	r := newSharedRig(t)
	r.write("first/tool", "#!/bin/sh\nexit 1", 0o750)
	r.write("second/tool", "#!/bin/sh\nexit 2", 0o755)
	order := asNobody(r.order("tool"))
	order.Launch.Env = []string{"PATH=first:second"}
	r.want(r.run(order), exited, 2)
}

func TestBarrierListenerRefusesProcessesOutsideTheAttempt(t *testing.T) {
	r := newSharedRig(t)
	order := asNobody(r.script("echo $" + taskenv.Supervisor + "; exec sleep 600"))
	order.Launch.Rendezvous = &wire.Rendezvous{Host: "localhost", Port: 1}
	r.start(order)
	_, socket, _ := strings.Cut(r.lines(1)[0], ":")
	if _, err := (address{r.attempt, socket}).barrier(t.Context(), ""); err == nil || !strings.Contains(err.Error(), "did not answer") {
		t.Errorf("got %v", err)
	}
}

func TestSweepSparesTheGroupOfAStranger(t *testing.T) {
	t.Parallel()
	start := func(group int) *exec.Cmd {
		cmd := exec.CommandContext(t.Context(), "sleep", "600")
		cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pgid: group}
		expect.OK(t, cmd.Start())
		t.Cleanup(func() { _ = cmd.Wait() })
		return cmd
	}
	id, stranger := newID(), start(0).Process.Pid
	member := start(stranger).Process.Pid
	expect.OK(t, unix.Prlimit(member, unix.RLIMIT_LOCKS, &unix.Rlimit{Cur: uint64(id), Max: unix.RLIM_INFINITY}, nil))
	expect.OK(t, Folder(t.TempDir()).Sweep(t.Context(), id, func(err error) { t.Log(err) }))
	if alive(member) || !alive(stranger) {
		t.Errorf("the marked process is alive: %t; the stranger: %t", alive(member), alive(stranger))
	}
}
