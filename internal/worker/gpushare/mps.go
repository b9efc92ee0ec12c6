package gpushare

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/protocol/taskenv"
	"github.com/allot/allot/internal/protocol/wire"
	"github.com/allot/allot/internal/worker/proc"
)

// The variable that names the folder in which an MPS daemon listens, and its default.
const (
	MPSPipes        = "CUDA_MPS_PIPE_DIRECTORY"
	DefaultMPSPipes = "/tmp/nvidia-mps"
)

const (
	mpsControl = "nvidia-cuda-mps-control"
	// noMPS is a folder in which no daemon listens. A program that is sent there runs without MPS.
	noMPS     = "/nonexistent"
	probeTime = 5 * time.Second
)

// MPS is what is known of the control daemon of NVIDIA's Multi-Process Service. A
// client that cannot reach it runs without limits, and says nothing.
type MPS struct {
	Answers bool
	Pipes   string // its folder
	// MultiUser is set if it serves all users at once. Otherwise one user's client waits until another
	// user's have ended.
	MultiUser bool
	// Owner is the only user whom it serves, if it does not run as root.
	Owner string
}

// ProbeMPS puts a harmless question to the daemon that this process's environment names.
func ProbeMPS(ctx context.Context) MPS {
	ctx, cancel := context.WithTimeout(ctx, probeTime)
	defer cancel()
	cmd := exec.CommandContext(ctx, mpsControl)
	cmd.Stdin = strings.NewReader("get_default_active_thread_percentage\n")
	answered := make(chan bool, 1)
	go func() {
		answer, err := cmd.Output()
		_, notANumber := strconv.ParseFloat(strings.TrimSpace(string(answer)), 64)
		answered <- err == nil && notANumber == nil
	}()
	select {
	case answers := <-answered:
		mps := MPS{Answers: answers, Pipes: cmp.Or(os.Getenv(MPSPipes), DefaultMPSPipes)}
		mps.inspectDaemon()
		return mps
	case <-ctx.Done(): // a process stuck in the driver does not die
		return MPS{}
	}
}

// inspectDaemon finds out whom the daemon serves, if its process can be seen from here.
func (m *MPS) inspectDaemon() {
	dir := "/proc/" + strings.TrimSpace(proc.ReadFile(m.Pipes, mpsControl+".pid"))
	args := strings.Split(proc.ReadFile(dir, "cmdline"), "\x00")
	info, err := os.Stat(dir)
	if err != nil || filepath.Base(args[0]) != mpsControl {
		return
	}
	m.MultiUser = slices.ContainsFunc(args, func(arg string) bool { return strings.TrimLeft(arg, "-") == "multiuser-server" })
	if uid := info.Sys().(*syscall.Stat_t).Uid; uid != 0 {
		m.Owner = strconv.Itoa(int(uid))
		if owner, err := user.LookupId(m.Owner); err == nil {
			m.Owner = owner.Username
		}
	}
}

// Route is what decides whether one task goes through MPS.
type Route struct {
	MPS
	User string // whom the task runs as
	// Clients are the users whose tasks go through it now.
	Clients []string
	// Exclusive is set if a card of the task's takes one process at a time. MPS's server is then that process.
	Exclusive bool
	// Unlimited is set if its card is older than Volta, where MPS has no limits.
	Unlimited bool
}

// wouldWait reports whether the daemon would keep the task waiting, or refuse it.
func (r Route) wouldWait() bool {
	other := func(user string) bool { return user != r.User }
	return r.Owner != "" && other(r.Owner) || !r.MultiUser && slices.ContainsFunc(r.Clients, other)
}

// direct decides whether a task goes through the daemon, unless the task names a daemon's folder
// itself. It reports whether the task will be a client. A task with a whole card bypasses the daemon if
// it can, since it would gain nothing, and clients suffer from each other's faults.
func (r Route) direct(env *taskenv.Env, share resource.Amount) bool {
	if folder, _ := env.Lookup(MPSPipes); folder == noMPS { // it was submitted from another task
		env.Unset(MPSPipes)
	}
	if r.Exclusive || share < resource.One && !r.Unlimited && !r.wouldWait() {
		return env.SetDefault(MPSPipes, r.Pipes)
	}
	env.SetDefault(MPSPipes, noMPS)
	folder, _ := env.Lookup(MPSPipes)
	return folder == r.Pipes
}

// nameByUUID names a client's GPUs by UUID, since a daemon that was started on only some of the cards
// renumbers them.
func nameByUUID(env *taskenv.Env, visible []string, offered []resource.Device) {
	cards := make([]string, len(visible))
	for i, address := range visible {
		cards[i] = cmp.Or(find(offered, &wire.Device{Name: string(resource.GPU), Address: address}).UUID, address)
	}
	if len(cards) > 0 {
		env.Set(taskenv.VisibleGPUs, strings.Join(cards, ","))
	}
}

// limitClient sets a client's limits, unless it has its own, and reports whether it set the one on
// memory. That limit names the card by its position among those that the task sees, since drivers
// ignore a UUID there.
func limitClient(env *taskenv.Env, place int, share resource.Amount, allowed resource.MiB) bool {
	const percent = resource.One / 100
	env.SetDefault(taskenv.MPSThreads, strconv.Itoa(int((share+percent-1)/percent)))
	return place >= 0 && env.SetDefault(taskenv.MPSMemory, fmt.Sprintf("%d=%dMB", place, allowed))
}
