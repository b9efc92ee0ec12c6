package harness

import (
	"os"
	"strings"
	"testing"

	"github.com/allot/allot/internal/worker/cgroup"
	"github.com/allot/allot/internal/worker/device/smitest"
)

// FenceKinds are the kinds of fence that a worker can have.
var FenceKinds = []cgroup.FenceKind{cgroup.Controller, cgroup.Filter}

// NewFencedHost returns a host whose cards have real device files. It skips the test unless a worker can
// fence them.
func NewFencedHost(tb testing.TB, cards ...smitest.Card) *GPUHost {
	if os.Geteuid() != 0 || cgroup.Find().FenceKind() == cgroup.NoFence {
		tb.Skip("needs root, and a cgroup that it may write to")
	}
	h := NewGPUHost(tb, cards...)
	h.SMI.InstallDeviceFiles(h.Path("sysroot"))
	return h
}

// StartFencedWorker starts the worker of node n, and returns once that is ready. Where the machine has both
// kinds of fence, it gives a worker version 2's by hiding the other in a mount namespace. It skips the
// test if the machine lacks the kind.
func (s *Sandbox) StartFencedWorker(kind cgroup.FenceKind, flags ...string) *Process {
	s.Helper()
	mounts, err := os.ReadFile("/proc/self/mounts")
	s.Check(err)
	cmd := s.Command(append([]string{"worker", "--node-name", "n"}, flags...)...)
	switch usual := cgroup.Find().FenceKind(); {
	case kind == usual:
	case kind == cgroup.Filter && strings.Contains(string(mounts), " cgroup2 "):
		const hide = `umount $(awk '$3 == "cgroup" && $4 ~ /devices/ { print $2 }' /proc/self/mounts) && exec "$@"`
		cmd = s.Program("unshare", append([]string{"--mount", "sh", "-c", hide, "sh"}, cmd.Args...)...)
	default:
		s.Skipf("this machine has no %s for devices", kind)
	}
	worker := s.Launch(cmd)
	if !Await(func() bool { return s.Node("n").State == "ready" }) {
		s.Fatalf("never joined: %s", worker)
	}
	return worker
}
