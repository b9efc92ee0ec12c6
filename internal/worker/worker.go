// Package worker joins a server as one node, and keeps that node's attempts running.
//
// What to start, report and forget is decided by [Reconciler], a pure state
// machine. Around it, a session talks to the server and a pool to the supervisors
// of package supervise, which run the tasks.
//
// # Restarts
//
// A worker has a folder, named for its node and locked while it runs. Stopping or
// killing it leaves its tasks running. The next worker in that folder adopts their
// supervisors, takes back their device claims, reads the results of those that have
// exited, and kills what killed ones left behind. Only then does it claim devices
// and join. It does not wait for a supervisor that is stuck, but takes that to be running
// what it was last given.
//
// The server may restart too: while it is away tasks run on, and the
// worker reconnects for ever and says again whatever was not acknowledged.
//
// No attempt starts twice. A supervisor keeps each result until the server has
// stored it, so an attempt that a joining worker does not list never began, and the
// server orders it again. Where that may be untrue, after a reboot or a supervisor's
// death that no worker saw, the worker draws a new ledger id, and the server counts
// such attempts as lost. Nothing on the path of a task is synced to disk.
//
// A worker that hears nothing from its server dials again, and its [Lease] says when
// supervisors must end the attempts that may not overlap a replacement. The others
// run on; if they have been given up meanwhile, the server orders them stopped.
//
// Attempt ids mean something only within one store. A worker that meets another
// store kills its attempts and drops all their traces before it joins.
package worker

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"os"

	"github.com/allot/allot/internal/protocol/wire"
	"github.com/allot/allot/internal/worker/device"
)

// Config describes a worker. StateDir, Inventory and Client are required.
type Config struct {
	// StateDir holds a folder for each worker.
	StateDir string
	// Name is the node's. If empty, it is the first of HOSTNAME, HOSTNAME-2, ...
	// that is free, or by preference one that has attempts to adopt.
	Name string
	// Host is how a gang's other members reach this machine. By default it is the
	// address from which it reaches the server or, if that is local, its name.
	Host      string
	Partition string
	Labels    map[string]string
	// AllowUsers are those whose tasks it runs beside its own user's. Without any, a
	// root worker runs everyone's.
	AllowUsers []string

	Inventory *device.Inventory
	// SkipDeclaredClaims offers declared devices without claiming them.
	SkipDeclaredClaims bool
	// Personal claims a device only while an attempt uses it.
	Personal bool
	// Ephemeral ends the attempts when the worker ends, even if it is killed.
	Ephemeral bool
	// Loan is set if a pool has borrowed the worker.
	Loan *Loan

	Client wire.WorkerServiceClient
	// Release is allot's version, for the server's messages.
	Release string
	Log     *slog.Logger
	// Joined is called once, when the server has stored the node.
	Joined func(node string)
}

// Run is a worker until ctx ends, and then returns nil. It fails if it cannot claim
// its devices, or the server refuses or removes it. When it returns, its idle
// supervisors have exited; if it is Ephemeral, no process or file of its own is left.
//
// The program must hand the command supervise.Command to supervise.Main.
func Run(ctx context.Context, cfg Config) error {
	hostname, err := os.Hostname()
	if err != nil {
		return err
	}
	cfg.Log = cmp.Or(cfg.Log, slog.New(slog.DiscardHandler))
	prepareCgroups(cfg.Log)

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

// runIn is Run under one name.
func runIn(ctx context.Context, cfg Config, folder *folder) (err error) {
	defer func() { err = errors.Join(err, folder.unlock(cfg.Ephemeral)) }()
	cfg.Log = cfg.Log.With("node", folder.name)
	s := &sessions{cfg: cfg, folder: folder}
	for {
		s.node, err = newNode(cfg, folder)
		if err != nil {
			return err
		}
		var better *device.Inventory
		err = s.node.open(ctx)
		if err == nil {
			yielding, yielded := s.node.outlastShutdown(ctx)
			lasting, conclude := s.node.borrow(yielding)
			stop := s.node.followMPS(ctx)
			stopLooking := s.node.fitness.watch(lasting)
			watched, stopWatching := s.node.devices.watch(lasting)
			err = conclude(s.run(watched))
			yielded()
			better = stopWatching()
			stopLooking()
			stop()
		}
		if errors.Is(err, errRemoved) {
			return errors.Join(err, s.node.discard(ctx, ""))
		}
		other, changed := errors.AsType[otherStore](err)
		if !changed && better != nil && ctx.Err() == nil {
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
