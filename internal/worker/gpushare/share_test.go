package gpushare

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/protocol/taskenv"
	"github.com/allot/allot/internal/protocol/wire"
	"github.com/allot/allot/internal/worker/device"
)

const (
	enforced = allotv1.Enforcement_ENFORCEMENT_ENFORCED
	watched  = allotv1.Enforcement_ENFORCEMENT_WATCHED
	advisory = allotv1.Enforcement_ENFORCEMENT_ADVISORY
	half     = resource.One / 2
)

var offered = []resource.Device{
	{Name: "fpga", Address: "0"},
	{Name: resource.GPU, Address: "0", UUID: "GPU-a-0", Memory: 24576},
	{Name: resource.GPU, Address: "1", UUID: "GPU-b-1", Memory: 40960},
	{Name: resource.GPU, Address: "declared"},
	{Name: resource.GPU, Address: "slice", UUID: "MIG-c-2", Memory: 4864},
	{Name: resource.GPU, Address: "compute", UUID: "MIG-c-3", Model: "A100 MIG 1c.3g.20gb", Memory: 6656},
}

func settled(address string, share resource.Amount, env string, mps Route) *wire.Launch {
	launch := &wire.Launch{
		Env: strings.Fields(env), Limits: &wire.Limits{GpuShare: int64(share)},
		Devices: []*wire.Device{{Name: "fpga", Address: "0"}, {Name: "gpu", Address: address}},
	}
	variables := taskenv.Parse(launch.Env)
	visible, _ := variables.Lookup(taskenv.VisibleGPUs)
	Settle(launch, variables, strings.Fields(strings.ReplaceAll(visible, ",", " ")), offered, mps)
	launch.Env = variables.Entries()
	return launch
}

func TestSettle(t *testing.T) {
	const (
		grow = " XLA_PYTHON_CLIENT_PREALLOCATE=false TF_FORCE_GPU_ALLOW_GROWTH=true"
		jax  = " XLA_CLIENT_MEM_FRACTION=0.4875" + grow
	)
	daemon := Route{MPS: MPS{Answers: true, Pipes: "/p"}, User: "ann", Clients: []string{"ann"}}
	with := func(change func(*Route)) Route {
		route := daemon
		change(&route)
		return route
	}
	const (
		one      = "CUDA_VISIBLE_DEVICES=1"
		bypassed = one + " CUDA_MPS_PIPE_DIRECTORY=/nonexistent"
		client   = "CUDA_VISIBLE_DEVICES=GPU-b-1 CUDA_MPS_PIPE_DIRECTORY=/p"
		limited  = client + jax + " CUDA_MPS_ACTIVE_THREAD_PERCENTAGE=50 CUDA_MPS_PINNED_DEVICE_MEM_LIMIT=0=20480MB"
	)
	for _, c := range []struct {
		name, address string
		share         resource.Amount
		env           string
		mps           Route
		wantEnv       string
		wantMiB       int64
		want          allotv1.Enforcement
	}{
		{"a half", "1", half, "", Route{MPS: MPS{Pipes: "/p"}}, jax, 20480, watched},
		{"a third", "0", resource.One / 3, "", Route{}, "XLA_CLIENT_MEM_FRACTION=0.3125" + grow, 8192, watched},
		{"less than a context", "1", resource.One / 100, "", Route{}, "XLA_CLIENT_MEM_FRACTION=0.005" + grow, 410, watched},
		{"a whole", "1", resource.One, "", Route{}, "", 40960, advisory},
		{"a whole slice", "slice", resource.One, "", Route{}, "", 4864, enforced},
		{"a slice in shared memory", "compute", resource.One, "", Route{}, "", 6656, advisory},
		{"declared", "declared", half, "", daemon, "XLA_CLIENT_MEM_FRACTION=0.5" + grow, 0, advisory},
		{"half a slice", "slice", half, "", daemon, "XLA_CLIENT_MEM_FRACTION=0.3947" + grow, 2432, watched},
		{
			"the user's own", "1", half, "XLA_PYTHON_CLIENT_MEM_FRACTION=.9 TF_FORCE_GPU_ALLOW_GROWTH=false", Route{},
			"XLA_PYTHON_CLIENT_MEM_FRACTION=.9 TF_FORCE_GPU_ALLOW_GROWTH=false XLA_PYTHON_CLIENT_PREALLOCATE=false", 20480, watched,
		},
		{
			"MPS", "1", half, "CUDA_VISIBLE_DEVICES=0,1", daemon,
			"CUDA_VISIBLE_DEVICES=GPU-a-0,GPU-b-1 CUDA_MPS_PIPE_DIRECTORY=/p" + jax + " CUDA_MPS_ACTIVE_THREAD_PERCENTAGE=50 CUDA_MPS_PINNED_DEVICE_MEM_LIMIT=1=20480MB", 20480, enforced,
		},
		{"MPS, on the only card that it sees", "1", half, one, daemon, limited, 20480, enforced},
		{"a whole beside MPS", "1", resource.One, one, daemon, bypassed, 40960, advisory},
		{"a whole that asks for MPS", "1", resource.One, one + " CUDA_MPS_PIPE_DIRECTORY=/p", daemon, client, 40960, advisory},
		{"a whole of an exclusive card", "1", resource.One, one, with(func(r *Route) { r.Exclusive = true }), client, 40960, advisory},
		{"a share submitted from a whole", "1", half, bypassed, daemon, limited, 20480, enforced},
		{"MPS serves another user", "1", half, one, with(func(r *Route) { r.User = "bob" }), bypassed + jax, 20480, watched},
		{"MPS serves all users", "1", half, one, with(func(r *Route) { r.User, r.MultiUser = "bob", true }), limited, 20480, enforced},
		{"another user's daemon", "1", half, one, with(func(r *Route) { r.Owner = "bob" }), bypassed + jax, 20480, watched},
		{"before Volta", "1", half, one, with(func(r *Route) { r.Unlimited = true }), bypassed + jax, 20480, watched},
		{"another daemon", "1", half, "CUDA_MPS_PIPE_DIRECTORY=/q", daemon, "CUDA_MPS_PIPE_DIRECTORY=/q" + jax, 20480, watched},
		{
			"the user's own MPS limit", "1", half, "CUDA_MPS_PINNED_DEVICE_MEM_LIMIT=0=40G", daemon,
			"CUDA_MPS_PINNED_DEVICE_MEM_LIMIT=0=40G CUDA_MPS_PIPE_DIRECTORY=/p" + jax + " CUDA_MPS_ACTIVE_THREAD_PERCENTAGE=50", 20480, watched,
		},
	} {
		launch := settled(c.address, c.share, c.env, c.mps)
		if diff := cmp.Diff(strings.Fields(c.wantEnv), launch.Env); diff != "" || launch.Limits.Gpu != c.want || launch.Limits.GpuMemoryMib != c.wantMiB {
			t.Errorf("%s: got %v, and variables (-want +got):\n%s", c.name, launch.Limits, diff)
		}
	}
}

func TestProbeMPS(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("PATH", dir)
	t.Setenv(MPSPipes, "/pipes")
	if mps := ProbeMPS(t.Context()); mps.Answers {
		t.Error("a missing program answers")
	}
	for script, want := range map[string]bool{
		`read command; [ $command = get_default_active_thread_percentage ] && echo 100.0`: true,
		`echo "Cannot find MPS control daemon process" >&2; exit 1`:                       false,
		`echo "Cannot find MPS control daemon process"`:                                   false,
	} {
		if err := os.WriteFile(filepath.Join(dir, mpsControl), []byte("#!/bin/sh\n"+script), 0o700); err != nil {
			t.Fatal(err)
		}
		if mps := ProbeMPS(t.Context()); mps != (MPS{Answers: want, Pipes: "/pipes"}) {
			t.Errorf("%s: got %+v", script, mps)
		}
	}
}

const (
	own, neighbour = 1, 2
	stranger       = 77 // a pid that is known to be no task's
)

// follow gives a watch one sample of card 1 each second, and says when it warned and ended.
func follow(share resource.Amount, samples ...[]device.Process) (warned []int, ended int, use *allotv1.Use) {
	w, use := NewWatch(settled("1", share, "", Route{})), new(allotv1.Use)
	elsewhere := device.Card{Device: offered[1], Processes: []device.Process{{Attempt: own, Memory: 24000}}}
	for second, processes := range samples {
		card := device.Card{Device: offered[2], Utilisation: 10 * second, Processes: processes}
		known := func(pid int) bool { return pid == stranger }
		warning, ending := w.Observe([]*wire.GPUReading{Read(&card, own, known), Read(&elsewhere, own, known)}, time.Duration(second)*time.Second)
		if warning != "" {
			warned = append(warned, second)
		}
		if ending != "" && ended == 0 {
			ended = second
		}
	}
	w.Report(use, time.Duration(len(samples))*time.Second)
	return warned, ended, use
}

func TestWatch(t *testing.T) {
	type sample = []device.Process
	var (
		exact   = sample{{Attempt: own, Memory: 20480}}
		over    = sample{{Attempt: own, Memory: 15000}, {Attempt: own, Memory: 15000}}
		crowded = sample{{Attempt: own, Memory: 100}, {Attempt: neighbour, Memory: 30000}, {PID: stranger, Memory: 9000}}
		foreign = sample{{PID: stranger, Memory: 39000}}
		outside = sample{{PID: 4242, Memory: 39000}}
		unknown = sample{{Attempt: own, Memory: device.Unknown}}
	)
	long := func(l sample) []sample { return []sample{l, l, l, l, l, l, l} }
	for _, c := range []struct {
		name    string
		share   resource.Amount
		samples []sample
		warned  []int
		ended   int
		peak    int64
		percent *int32
		held    allotv1.Enforcement
	}{
		{"at its share", half, long(exact), nil, 0, 20480, new(int32(30)), watched},
		{"over, in two processes", half, append([]sample{nil}, long(over)...), []int{1}, 6, 30000, new(int32(40)), watched},
		{"back in time", half, []sample{over, over, over, over, exact, over, over, over, over}, []int{0}, 0, 30000, new(int32(40)), watched},
		{"beside the greedy", half, append(long(crowded), exact), nil, 0, 20480, nil, watched},
		{"idle beside a stranger", half, long(foreign), nil, 0, 0, nil, watched},
		{"pids of another namespace", half, append([]sample{nil}, long(outside)...), nil, 0, 0, nil, advisory},
		{"memory not given", half, long(unknown), nil, 0, 0, new(int32(30)), advisory},
		{"a whole card", resource.One, long(sample{{Attempt: own, Memory: 41000}}), nil, 0, 41000, new(int32(30)), advisory},
	} {
		warned, ended, use := follow(c.share, c.samples...)
		if !cmp.Equal(warned, c.warned) || ended != c.ended || use.PeakGpuMemoryMib != c.peak || !cmp.Equal(use.GpuPercent, c.percent) ||
			use.Gpu != c.held || (use.Warning != "") != (warned != nil) {
			t.Errorf("%s: warned at %v and ended at %d, with %v", c.name, warned, ended, use)
		}
	}
}

func TestWatchFollowsARenumberedCard(t *testing.T) {
	launch := settled("1", half, "", Route{})
	launch.Devices[1].Uuid = "GPU-b-1"
	w, use := NewWatch(launch), new(allotv1.Use)
	w.Observe([]*wire.GPUReading{{Address: "0", Uuid: "GPU-b-1", MemoryMib: new(int64(7))}, {Address: "1", Uuid: "GPU-a-0", MemoryMib: new(int64(30000))}}, 0)
	w.Report(use, 0)
	if use.PeakGpuMemoryMib != 7 || use.Warning != "" {
		t.Errorf("got %v", use)
	}
}

func TestHiddenProcessesAreNoWatch(t *testing.T) {
	w, use := NewWatch(settled("1", half, "", Route{})), new(allotv1.Use)
	w.Observe([]*wire.GPUReading{Read(&device.Card{Device: offered[2], Used: 30000, Hidden: true}, own, nil)}, 0)
	w.Report(use, 0)
	if use.Gpu != advisory {
		t.Errorf("got %v", use)
	}
}

func TestASilentDriverIsNoWatch(t *testing.T) {
	use := new(allotv1.Use)
	NewWatch(settled("1", half, "", Route{})).Report(use, time.Hour)
	if use.Gpu != advisory {
		t.Errorf("got %v", use)
	}
}

func TestWatchEndsATaskOnAnotherCard(t *testing.T) {
	intruding := []*wire.GPUReading{{Address: "0", Uuid: "GPU-a-0", MemoryMib: new(int64(17000)), Intruding: true}}
	for name, c := range map[string]struct {
		given []*wire.Device
		want  string
	}{
		"given another":    {[]*wire.Device{{Name: "gpu", Address: "1", Uuid: "GPU-b-1"}}, "it used 17000Mi of GPU 0's memory, and was given GPU 1"},
		"given none":       {[]*wire.Device{{Name: "fpga", Address: "0"}}, "was given no GPU; ask for one with --gpu"},
		"given that one":   {[]*wire.Device{{Name: "gpu", Address: "5", Uuid: "GPU-a-0"}}, ""},
		"given an unknown": {[]*wire.Device{{Name: "gpu", Address: "mine"}}, ""},
	} {
		w := NewWatch(&wire.Launch{Devices: c.given})
		warning, early := w.Observe(intruding, 0)
		w.Observe(nil, time.Second) // it let go, so its time begins anew
		w.Observe(intruding, 2*time.Second)
		_, stillEarly := w.Observe(intruding, time.Second+Patience)
		_, ending := w.Observe(intruding, 2*time.Second+Patience)
		if blamed := c.want != ""; (warning != "") != blamed || (ending != "") != blamed || early+stillEarly != "" || !strings.Contains(ending, c.want) {
			t.Errorf("%s: warned %q, and ended with %q, %q and %q", name, warning, early, stillEarly, ending)
		}
	}
}
