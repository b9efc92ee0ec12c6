package pool

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/allot/allot/internal/base/pace"
	"github.com/allot/allot/internal/model/job"
)

const (
	callTimeout = 20 * time.Second
	// A round begins roundEvery after the last one, or as soon as roundGap after it if the driver is
	// woken.
	roundGap   = 200 * time.Millisecond
	roundEvery = time.Second
	// The engine is listed every listEvery while it has workers. Without any it is still listed, every
	// listEmptyEvery, since a Start that failed may yet create one.
	listEvery      = 3 * time.Second
	listEmptyEvery = 30 * time.Second
	// A dry run that failed is repeated after checkEvery, until one passes or a worker starts.
	checkEvery = time.Minute
	// abandonAfter is how long the driver of a retired pool keeps trying an engine that does not answer.
	abandonAfter = 24 * time.Hour
)

// Cluster is what a Driver needs of the server.
type Cluster interface {
	// Open returns the pool's engine. It passes changed on as Host.Changed.
	Open(changed func()) (Engine, error)
	// Apply calls decide while nothing else changes the cluster, and then carries out and stores the
	// decision. It returns one Worker for each of Decision.Provision, in the same order. After an error no
	// worker is started.
	Apply(ctx context.Context, decide func(View) (Decision, Report)) ([]Worker, error)
}

// Driver runs a Provisioner against an Engine, in rounds: it lists the engine's workers, asks for a
// decision, and then stops and starts workers. It is the only caller of the engine, so a slow engine
// holds up nothing else.
//
// Wake and Retry may be called from any goroutine. Everything else belongs to the one in Run.
type Driver struct {
	cluster     Cluster
	provisioner *Provisioner
	log         *slog.Logger
	now         func() time.Time

	wake              pace.Signal
	changed, retryNow atomic.Bool

	engine      Engine       // nil until it has been opened
	used        bool         // a worker has been asked of the engine, by this server or an earlier one
	outages     pace.Backoff // the pauses between listings that fail
	listAt      time.Time
	accepted    bool // the engine has accepted a worker, or a dry run of one, since the last Retry
	checkAt     time.Time
	unsureUntil time.Time // until then, a Start that timed out may still take effect
	emptyAt     time.Time // since when the pool has been retiring without instances
}

// NewDriver returns a driver that has not opened its engine yet. Set used if a worker may ever have
// been asked of that engine: the driver then keeps looking for leftovers when the pool retires.
func NewDriver(cluster Cluster, provisioner *Provisioner, used bool, log *slog.Logger) *Driver {
	return &Driver{
		cluster: cluster, provisioner: provisioner, used: used, log: log, now: time.Now, wake: pace.NewSignal(),
		outages: pace.Backoff{First: time.Second, Max: listEmptyEvery},
	}
}

// Wake brings the next round forward. It never blocks.
func (d *Driver) Wake() { d.wake.Raise() }

// Retry ends any pause after a failure. The server calls it when the cause may have been mended.
func (d *Driver) Retry() {
	d.retryNow.Store(true)
	d.engineChanged()
}

func (d *Driver) engineChanged() {
	d.changed.Store(true)
	d.Wake()
}

// Run does rounds until the pool has retired and left nothing behind, and then returns nil. Otherwise
// it returns the error that stopped it, and may be called again.
func (d *Driver) Run(ctx context.Context) error {
	defer func() {
		if d.engine != nil {
			d.engine.Close()
			d.engine, d.listAt = nil, time.Time{}
		}
	}()
	for {
		if retired, err := d.round(ctx); retired || err != nil {
			return err
		}
		if !pace.Sleep(ctx, roundGap) {
			return ctx.Err()
		}
		select {
		case <-d.wake:
		case <-time.After(roundEvery - roundGap):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// round lists, decides, stops and starts once. It reports whether the pool has retired.
func (d *Driver) round(ctx context.Context) (retired bool, err error) {
	if d.retryNow.Swap(false) {
		d.provisioner.ResetBackoff()
		d.accepted, d.checkAt = false, time.Time{}
	}
	fresh := d.changed.Swap(false) || !d.now().Before(d.listAt)
	if fresh {
		d.list(ctx)
	}
	var decision Decision
	var retiring bool
	var size Size
	workers, err := d.cluster.Apply(ctx, func(view View) (Decision, Report) {
		decision, retiring, size = d.provisioner.Decide(d.now(), view), view.Retiring, view.Size
		report := d.provisioner.Report(d.now())
		if limiter, limits := d.engine.(Limiter); limits {
			report.Lifetime = limiter.Lifetime()
		}
		return decision, report
	})
	if err != nil {
		return false, err
	}
	d.stop(ctx)
	d.start(ctx, decision.Provision, workers)
	if !retiring {
		d.check(ctx, size)
	}
	if len(decision.Remove)+len(decision.Provision) > 0 || retiring && d.emptyAt.IsZero() && d.provisioner.Empty() {
		d.engineChanged()
	}
	return retiring && len(d.provisioner.instances) == 0 && d.retire(ctx, fresh), ctx.Err()
}

func (d *Driver) list(ctx context.Context) {
	var statuses []Status
	err := call(ctx, func(ctx context.Context) (err error) {
		if d.engine == nil {
			engine, err := d.cluster.Open(d.engineChanged)
			if err != nil {
				return err
			}
			d.engine = engine
		}
		statuses, err = d.engine.List(ctx)
		return err
	})
	if err != nil {
		if err.Error() != d.provisioner.outage && ctx.Err() == nil {
			d.log.Warn("cannot reach the pool's engine; the server keeps trying", "error", err)
		}
		d.provisioner.Unreachable(err)
		d.listAt = d.now().Add(d.outages.Next())
		return
	}
	d.provisioner.Listed(statuses)
	d.outages.Reset()
	d.listAt = d.now().Add(listEvery)
	if d.provisioner.Empty() {
		d.listAt = d.now().Add(listEmptyEvery)
	}
}

func (d *Driver) start(ctx context.Context, instances []Instance, workers []Worker) {
	for i, worker := range workers {
		d.used = true
		if err := call(ctx, func(ctx context.Context) error { return d.engine.Start(ctx, worker) }); err != nil {
			if errors.Is(err, errNoAnswer) {
				d.unsureUntil = d.now().Add(3 * callTimeout)
			}
			d.provisioner.StartFailed(instances[i:], err)
			return
		}
		d.accepted = true
		d.provisioner.Checked(nil)
	}
}

// check asks the engine for a dry run, so that a mistake in the pool's settings shows before any work
// waits for the pool. It asks only while the pool has no workers, since those would count against a
// quota.
func (d *Driver) check(ctx context.Context, size Size) {
	checker, checks := d.engine.(Checker)
	if !checks || d.accepted || !d.provisioner.listed || !d.provisioner.Empty() || d.now().Before(d.checkAt) {
		return
	}
	err := call(ctx, func(ctx context.Context) error { return checker.Check(ctx, size) })
	if err != nil && err.Error() != d.provisioner.refusal && ctx.Err() == nil {
		d.log.Warn("the pool's engine would refuse its workers", "error", err)
	}
	d.provisioner.Checked(err)
	d.accepted, d.checkAt = err == nil, d.now().Add(checkEvery)
	d.Wake() // the next round reports the result
}

// stop asks the engine to stop the leftovers that are due. If the engine is slow, it leaves the rest
// for the next round.
func (d *Driver) stop(ctx context.Context) {
	began := d.now()
	for _, name := range d.provisioner.ToStop(began) {
		if d.engine == nil || d.now().Sub(began) >= callTimeout || ctx.Err() != nil {
			return
		}
		err := call(ctx, func(ctx context.Context) error { return d.engine.Stop(ctx, name) })
		d.provisioner.Stopped(d.now(), name, err)
	}
}

// retire is called in each round of a retiring pool that has no instances. It reports whether the pool
// can be forgotten: either the engine has nothing of it left, or the engine cannot be reached and is
// given up.
func (d *Driver) retire(ctx context.Context, justListed bool) bool {
	if d.emptyAt.IsZero() {
		d.emptyAt = d.now()
	}
	if justListed && d.provisioner.listed && d.provisioner.Empty() && !d.now().Before(d.unsureUntil) {
		retirer, isRetirer := d.engine.(Retirer)
		if !isRetirer {
			return true
		}
		err := call(ctx, retirer.Retire)
		if err == nil {
			return true
		}
		d.provisioner.Unreachable(err)
	}
	if d.provisioner.listed || d.used && d.now().Sub(d.emptyAt) < abandonAfter {
		return false
	}
	if d.used {
		d.log.Warn("giving up on an engine that the pool no longer uses; remove its leftovers by hand", "error", d.provisioner.outage)
	}
	return true
}

var errNoAnswer = fmt.Errorf("the engine did not answer within %s", job.FormatDuration(callTimeout))

// call makes one call to the engine, under callTimeout.
func call(ctx context.Context, f func(context.Context) error) error {
	ctx, cancel := context.WithTimeoutCause(ctx, callTimeout, errNoAnswer)
	defer cancel()
	err := f(ctx)
	if err != nil && errors.Is(context.Cause(ctx), errNoAnswer) {
		return fmt.Errorf("%w: %w", errNoAnswer, err)
	}
	return err
}
