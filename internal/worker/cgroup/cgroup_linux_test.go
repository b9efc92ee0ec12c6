package cgroup

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/worker/proc"
)

const (
	unifiedMount = "35 24 0:30 / /sys/fs/cgroup rw,nosuid shared:9 - cgroup2 cgroup2 rw,nsdelegate\n"
	hybridMounts = "37 36 0:33 / /sys/fs/cgroup/cpu rw - cgroup cgroup rw,cpu\n" +
		"40 36 0:36 / /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory\n" +
		"46 36 0:42 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw\n"
)

func TestLocate(t *testing.T) {
	for _, c := range []struct{ name, mountinfo, membership, unified, legacy string }{
		{"version 2", unifiedMount, "0::/system.slice/a:b.service\n", "/sys/fs/cgroup/system.slice/a:b.service", ""},
		{"hybrid", hybridMounts, "4:memory:/m\n1:cpu:/c\n0::/\n", "/sys/fs/cgroup/unified", "/sys/fs/cgroup/memory/m"},
		{"a container's part", "1 1 0:1 /docker/x /my\\040cg rw - cgroup cgroup rw,cpu,memory\n", "3:cpu,memory:/docker/x/y\n0::/\n", "", "/my cg/y"},
		{"another's part", "1 1 0:1 /docker/x /cg rw - cgroup cgroup rw,memory\n", "3:memory:/docker/xy\n", "", ""},
		{"outside the namespace", unifiedMount, "0::/../other\n", "", ""},
		{"not mounted", "", "0::/\n", "", ""},
	} {
		if unified, legacy := locate(c.mountinfo, c.membership); unified != c.unified || legacy != c.legacy {
			t.Errorf("%s: got %q and %q", c.name, unified, legacy)
		}
	}
}

func FuzzLocate(f *testing.F) {
	f.Add(hybridMounts, "4:memory:/m\n0::/../x\n")
	f.Fuzz(func(t *testing.T, mountinfo, membership string) {
		locate(mountinfo, membership)
		proc.Sum(mountinfo, membership)
		if dir, _ := locate(unifiedMount, membership); dir != "" && !strings.HasPrefix(dir+"/", "/sys/fs/cgroup/") {
			t.Errorf("%q is outside the mount", dir)
		}
	})
}

func TestWeight(t *testing.T) {
	for cpus, want := range map[resource.Amount]int64{0: 1, resource.One / 4: 25, resource.One: 100, resource.Whole(128): 10_000} {
		if got := weight(cpus); got != want {
			t.Errorf("%s CPUs weigh %d, want %d", cpus, got, want)
		}
	}
}

func newGroup(t *testing.T, limits Limits) (g *Group, paths []string) {
	parent, name := Find(), fmt.Sprintf("%016x", rand.Uint64())
	paths = parent.Paths(name)
	if len(paths) == 0 {
		t.Skip("needs a cgroup that it may write to")
	}
	limits.Pids = cmp.Or(limits.Pids, 100)
	g, err := parent.New(name, limits)
	if err != nil {
		t.Fatal(err)
	}
	paths = slices.DeleteFunc(paths, func(path string) bool { return filepath.Dir(path) == parent.legacyDevices }) // only a fence makes that
	t.Cleanup(func() { destroy(t, paths) })
	return g, paths
}

func destroy(t *testing.T, paths []string) {
	deadline := time.Now().Add(time.Minute)
	for _, path := range paths {
		for err := Destroy(path); err != nil; err = Destroy(path) {
			time.Sleep(5 * time.Millisecond)
			if time.Now().After(deadline) {
				t.Fatal(err)
			}
		}
	}
}

func start(t *testing.T, g *Group, script string) *os.Process {
	pid, err := g.ForkExec("/bin/sh", []string{"sh", "-c", script}, &syscall.ProcAttr{Env: os.Environ(), Sys: new(syscall.SysProcAttr)})
	if err != nil {
		t.Fatal(err)
	}
	process, _ := os.FindProcess(pid)
	return process
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func TestOnlyTheChildIsInTheGroup(t *testing.T) {
	g, paths := newGroup(t, Limits{CPUs: resource.Whole(3), Memory: 16})
	child := start(t, g, "exec sleep 600")
	for _, path := range paths {
		if got := members(path); !slices.Equal(got, []int{child.Pid}) {
			t.Errorf("%s holds %v, want %d", path, got, child.Pid)
		}
	}
	if got := proc.ReadFile(paths[0], "cpu.weight"); g.WeighsCPUs() != (got == "300\n") {
		t.Errorf("the weight is %q", got)
	}
	last := paths[len(paths)-1]
	if got := proc.ReadFile(last, "memory.max") + proc.ReadFile(last, "memory.limit_in_bytes"); g.LimitsMemory() != (got == "16777216\n") {
		t.Errorf("the limit is %q", got)
	}
	destroy(t, paths)
	if state, err := child.Wait(); err != nil || state.String() != "signal: killed" || slices.ContainsFunc(paths, exists) {
		t.Errorf("after Destroy: %v, %v", state, err)
	}
}

func TestAMissingProgramDoesNotCostTheGroup(t *testing.T) {
	g, paths := newGroup(t, Limits{Memory: 100})
	capped := g.LimitsMemory()
	_, err := g.ForkExec("/no/such/program", nil, &syscall.ProcAttr{Sys: new(syscall.SysProcAttr)})
	if !os.IsNotExist(err) || !exists(paths[0]) || g.LimitsMemory() != capped {
		t.Errorf("got %v, and %+v", err, g)
	}
}

func TestTidyTakesOnlyWhatIsForsaken(t *testing.T) {
	held, kept := newGroup(t, Limits{Memory: 100})
	spared := start(t, held, "exec sleep 600")
	t.Cleanup(func() { _ = spared.Kill(); _, _ = spared.Wait() })
	busy, occupied := newGroup(t, Limits{Memory: 100})
	child := start(t, busy, "exec sleep 600")
	t.Cleanup(func() { _ = child.Kill(); _, _ = child.Wait() })
	empty, forsaken := newGroup(t, Limits{Memory: 100})
	if err := os.Mkdir(filepath.Join(forsaken[0], "nested"), 0o755); err != nil {
		t.Fatal(err)
	}
	for _, folder := range []*os.File{busy.unified, busy.legacy, busy.legacyPids, empty.unified, empty.legacy, empty.legacyPids} {
		folder.Close() // as their makers' deaths would
	}
	// Another test's worker may hold the lock for a moment.
	for deadline := time.Now().Add(time.Minute); slices.ContainsFunc(slices.Concat(forsaken, occupied), exists); time.Sleep(5 * time.Millisecond) {
		Find().Tidy()
		if time.Now().After(deadline) {
			t.Fatalf("%v stays", forsaken)
		}
	}
	if !slices.Contains(members(kept[0]), spared.Pid) {
		t.Errorf("%v has lost its process", kept)
	}
}

func TestAFailedForkIsNotTriedOutsideTheGroup(t *testing.T) {
	g, paths := newGroup(t, Limits{Memory: 100})
	if g.unified == nil {
		t.Skip("needs cgroup v2")
	}
	// Only a process outside the group could start now.
	if err := os.Remove(paths[0]); err != nil {
		t.Fatal(err)
	}
	if pid, err := g.ForkExec("/bin/true", []string{"true"}, &syscall.ProcAttr{Sys: new(syscall.SysProcAttr)}); !errors.Is(err, ErrEntry) {
		t.Errorf("got process %d, and %v", pid, err)
	}
}

func TestPidsAreLimited(t *testing.T) {
	if !Find().LimitsPids() {
		t.Skip("needs a pids cgroup")
	}
	g, _ := newGroup(t, Limits{Pids: 32})
	if g.OutOfPids() {
		t.Error("a new group is out of pids")
	}
	if state, err := start(t, g, "for i in $(seq 50); do sleep 600 & done").Wait(); err != nil || state.Success() || !g.OutOfPids() {
		t.Errorf("got %v, %v, with %q pids", state, err, proc.ReadFile(g.counted, "pids.current"))
	}
	g.KillAll()
	for deadline := time.Now().Add(time.Minute); len(members(g.counted)) > 0; time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("%v live on", members(g.counted))
		}
	}
}

func TestDestroyLeavesOtherFoldersAlone(t *testing.T) {
	for _, name := range []string{"allot-worker", "other"} {
		dir := filepath.Join(t.TempDir(), name)
		if err := os.Mkdir(dir, 0o700); err != nil || Destroy(dir) != nil || !exists(dir) {
			t.Errorf("%s has gone: %v", name, err)
		}
	}
}

func TestAGroupThatTheKernelRefusesClaimsNothing(t *testing.T) {
	notACgroup, err := os.Open(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	g := &Group{unified: notACgroup, weighed: true, capped: true}
	if state, err := start(t, g, "exit 7").Wait(); err != nil || state.ExitCode() != 7 || g.WeighsCPUs() || g.LimitsMemory() {
		t.Errorf("got %v, %v, and %+v", state, err, g)
	}
}
