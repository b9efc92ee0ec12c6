// Package worker joins a server as one node, and keeps that node's attempts running.
//
// [Reconciler], a pure state machine, decides what to start, report and forget. Around it, a session
// talks to the server, and a supervisorSet talks to the processes of package supervise, which run the
// tasks.
//
// # Where things are
//
//	starting up     worker, folder, adopt
//	the server      session, joined, lease, calls
//	attempts        reconciler, node, supervisors, spool, users
//	their files     copies, archives, resume, inputs, workplace, keeper, left, transfers
//	the machine     devices, gpus, fitness, pressure, images
//	leaving         shutdown, provisioned
//
// # Restarts
//
// A worker has a folder, which is named for its node and locked while it runs. Stopping or killing a
// worker leaves its tasks running. The next worker in that folder adopts their supervisors, takes back
// their device claims, reads the results of those that have exited, and kills what killed ones left
// behind. Only then does it claim devices and join. It does not wait for a supervisor that is stuck,
// but presumes that it still runs its last attempt. The server may restart too. While it is away, tasks
// keep running, and the worker reconnects for ever and sends again whatever was not acknowledged.
//
// No attempt starts twice. A supervisor keeps each result until the server has stored it. So an attempt
// that a joining worker does not list never began, and the server orders it again. That may be untrue
// after a reboot, or after a supervisor died while no worker ran. The worker then begins a new
// incarnation, and the server counts the unlisted attempts as lost. Nothing on the path of a task is
// synced to disk.
//
// A worker that hears nothing from its server dials again. Its [Lease] says when supervisors must pause
// or end the attempts that may not overlap a replacement. The other attempts keep running. If the
// server has given them up meanwhile, it orders them stopped as orphans.
//
// Attempt ids mean something only within one store. A worker that meets another store kills its
// attempts and drops all their traces before it joins.
package worker

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"os"
	"sync"

	"github.com/allot/allot/internal/files/image"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/protocol/wire"
	"github.com/allot/allot/internal/worker/cgroup"
	"github.com/allot/allot/internal/worker/device"
)

// Config describes a worker. StateDir, Inventory, Client and Files are required.
type Config struct {
	// StateDir holds a folder for each worker.
	StateDir string
	// Name is the node's name. If it is empty, the worker takes the first of HOSTNAME, HOSTNAME-2, ...
	// that is free, but prefers one that has attempts to adopt.
	Name string
	// Host is how a gang's other members reach this machine. By default it is the
	// address from which it reaches the server or, if that is local, its name.
	Host      string
	Partition string
	Labels    map[string]string
	// AllowUsers are the users whose tasks it runs, beside its own user's. If there are none, a root
	// worker runs everyone's.
	AllowUsers []string

	Inventory *device.Inventory
	// SkipDeclaredClaims offers declared devices without claiming them.
	SkipDeclaredClaims bool
	// Personal claims a device only while an attempt uses it.
	Personal bool
	// Images is the cache of images. Without a path the node runs none, and a budget of zero is the default.
	Images image.Cache
	// Ephemeral ends the attempts when the worker ends, even if it is killed.
	Ephemeral bool
	// Provisioned is set if a pool has provisioned the worker.
	Provisioned *Provisioned

	Client wire.WorkerServiceClient
	// NewTransport, if set, returns a way to the server for the calls that an allocation makes.
	NewTransport func() Transport
	Files        wire.WorkerFileServiceClient
	// Release is allot's version, for the server's messages.
	Release string
	Log     *slog.Logger
	// Joined is called once, when the server has stored the node.
	Joined func(node string)
}

// Run runs a worker until ctx ends, and then returns nil. It fails if it cannot claim its devices, or
// if the server refuses or removes it. When it returns, its idle supervisors have exited. If it is
// Ephemeral, no process or file of its own is left.
//
// The program must call [supervise.Main] when it is started with [supervise.Command].
func Run(ctx context.Context, cfg Config) error {
	hostname, err := os.Hostname()
	if err != nil {
		return err
	}
	cfg.Log = cmp.Or(cfg.Log, slog.New(slog.DiscardHandler))
	prepareCgroups(cfg.Log)
	cfg.Images = prepareImages(ctx, cfg)

	names := folderPicker{stateDir: cfg.StateDir, name: cfg.Name, hostname: hostname, taken: map[string]bool{}}
	for {
		folder, err := names.lock(ctx)
		if err != nil {
			return unlessStopped(ctx, err)
		}
		err = runIn(ctx, cfg, folder)
		if !errors.Is(err, errNameTaken) {
			return err
		}
		cfg.Log.Info("the server has a node of this name; trying the next", "node", folder.name)
		names.taken[folder.name] = true
	}
}

// runIn runs a worker in one folder, and so under one name.
func runIn(ctx context.Context, cfg Config, folder *folder) (err error) {
	defer func() { err = errors.Join(err, folder.unlock(cfg.Ephemeral)) }()
	cfg.Log = cfg.Log.With("node", folder.name)
	stopRelaying, err := relayCalls(folder.Folder, cfg.NewTransport)
	if err != nil {
		return err
	}
	defer stopRelaying()
	s := &sessions{cfg: cfg, folder: folder}
	for {
		s.node, err = newNode(cfg, folder)
		if err != nil {
			return err
		}
		err = s.node.open(ctx)
		if err == nil {
			yielding, yielded := s.node.outlastShutdown(ctx)
			lasting, conclude := s.node.beginProvisioned(yielding)
			background, stop := context.WithCancel(lasting)
			var watchers sync.WaitGroup
			s.node.followMPS(background, &watchers)
			s.node.fitness.watch(background, &watchers)
			watched := s.node.devices.watch(background, &watchers)
			err = conclude(s.run(watched))
			yielded()
			stop()
			watchers.Wait()
		}
		if errors.Is(err, errRemoved) {
			return errors.Join(err, s.node.discard(ctx, ""))
		}
		other, changed := errors.AsType[otherStore](err)
		if better := s.node.devices.better; !changed && better != nil && ctx.Err() == nil {
			cfg.Log.Info("more GPUs answer now, so the worker joins anew")
			cfg.Inventory, err = better, s.node.close()
			if err != nil {
				return err
			}
			continue
		}
		if !changed {
			return errors.Join(unlessStopped(ctx, err), s.node.close())
		}
		cfg.Log.Warn("the server has another store than before, so every attempt from before is being ended")
		if err := s.node.discard(ctx, string(other)); err != nil {
			return unlessStopped(ctx, err)
		}
	}
}

func unlessStopped(ctx context.Context, err error) error {
	if ctx.Err() == nil {
		return err
	}
	return nil
}

// prepareCgroups readies the worker's cgroup, and logs which requests can be enforced. It must run
// before the worker has any child.
func prepareCgroups(log *slog.Logger) {
	parent, err := cgroup.Prepare()
	cpus, memory := job.Advisory, job.Watched
	if parent.WeighsCPUs() {
		cpus = job.Enforced
	}
	if parent.LimitsMemory() {
		memory = job.Enforced
	}
	log = log.With("cpus", cpus, "memory", memory)
	if err != nil {
		log = log.With("cgroup2", err)
	}
	log.Info("how tasks are held to their requests")
}
