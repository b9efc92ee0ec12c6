package slurmcmd

import (
	"context"
	"fmt"
	"os"
	"time"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/base/pace"
	"github.com/allot/allot/internal/cli/client"
	"github.com/allot/allot/internal/cli/exit"
	"github.com/allot/allot/internal/cli/step"
	"github.com/allot/allot/internal/compat/slurm/listing"
	"github.com/allot/allot/internal/compat/slurm/option"
	"github.com/allot/allot/internal/files/image"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/protocol/launch"
)

func (c *call) srun(ctx context.Context, args []string) error {
	o, err := c.options(option.Srun, args, nil)
	if err == nil {
		err = step.Check(o)
	}
	if err != nil {
		return err
	}
	c.note(o.Notes...)
	srun := &step.Srun{Options: o, Own: o.JobID == ""}
	if srun.Own {
		return c.srunAlone(ctx, srun)
	}
	srun.Request, err = step.RequestIn(o)
	if err != nil {
		return err
	}
	srun.Job, err = c.runningJob(ctx, o)
	if err != nil || o.TestOnly {
		return err
	}
	srun.Image, err = c.stepImage(ctx, o)
	if err != nil {
		return err
	}
	srun.Signals = step.CatchSignals()
	code, err := srun.Run(ctx)
	if err != nil {
		return err
	}
	return exit.Code(code)
}

// stepImage pins the image that a step names, or returns nil if it names none. It waits for a registry
// that is down, since a failure would end a job that has waited its turn.
func (c *call) stepImage(ctx context.Context, o *option.Options) (*allotv1.Image, error) {
	wanted := o.Image
	if wanted.Ref == "" {
		return nil, nil
	}
	dir, err := os.Getwd()
	if err != nil {
		return nil, err
	}
	for backoff := (pace.Backoff{First: time.Second, Max: time.Minute}); ; {
		pinned, login, err := client.PinImage(ctx, wanted.Ref, dir)
		if err == nil {
			wanted.Ref = pinned
			return launch.ImageToAPI(wanted, login, dir), nil
		} else if !image.IsOutage(err) {
			return nil, err
		}
		c.inform("%v; trying again", err)
		if !backoff.Wait(ctx) {
			return nil, err
		}
	}
}

// runningJob returns the allocation that srun's variables or its --jobid name.
func (c *call) runningJob(ctx context.Context, o *option.Options) (*step.Job, error) {
	if err := c.connect(ctx); err != nil {
		return nil, err
	}
	if current := step.Current(c.api); current != nil && (!o.Flagged("jobid") || o.JobID == os.Getenv("SLURM_JOB_ID")) {
		return current, nil
	}
	selectors, err := listing.ParseSelectors(o.JobID)
	if err != nil || len(selectors) != 1 {
		return nil, fmt.Errorf("--jobid: %q is not the id of one job", o.JobID)
	}
	records, err := c.records(ctx, query{selectors: selectors, states: []listing.State{listing.Running}})
	switch {
	case err != nil:
		return nil, err
	case len(records) == 0:
		return nil, fmt.Errorf("job %s is not running; without --jobid and $SLURM_JOB_ID, srun makes an allocation of its own", o.JobID)
	}
	return step.NewJob(c.api, records[0].Job.GetId(), records[0].Attempts), nil
}

// srunAlone runs a step in an allocation of its own.
func (c *call) srunAlone(ctx context.Context, srun *step.Srun) error {
	o := srun.Options
	spec, err := c.allocation(ctx, o, "", o.Command)
	if err != nil {
		return refusedAllocation(err)
	} else if o.TestOnly {
		return c.testOnly(ctx, spec)
	}
	spec.Environ = o.Export.ApplyToStep(spec.Environ)
	srun.Signals = step.CatchSignals()
	hold, err := c.obtain(ctx, o, spec, srun.Signals)
	if err != nil {
		return err
	}
	srun.Job, srun.Request = hold.Job, step.RequestWhole(o, hold.Allocation)
	code, err := srun.Run(ctx)
	if err != nil {
		c.release(ctx, hold, 1)
		return err
	}
	c.release(ctx, hold, code)
	return exit.Code(code)
}

// obtain submits an allocation for this command, and waits until it has that.
func (c *call) obtain(ctx context.Context, o *option.Options, spec *job.Spec, signals <-chan os.Signal) (*step.Hold, error) {
	id, err := c.submit(ctx, spec)
	if err != nil {
		return nil, refusedAllocation(err)
	}
	hold, err := step.Await(ctx, c.api, id, o, signals, func() { c.inform("job %d queued and waiting for resources", id) })
	if err == nil && hold.Waited {
		c.inform("job %d has been allocated resources", id)
	}
	return hold, err
}

// release ends an allocation, and says why if something else has ended it.
func (c *call) release(ctx context.Context, hold *step.Hold, code int) {
	delayed := func() { c.inform("job %d is out of reach; waiting to give it back", hold.ID) }
	if note := hold.Release(ctx, code, delayed); note != "" {
		c.complain(fmt.Errorf("job %d was stopped: %s", hold.ID, note))
	}
}

// inform tells of an allocation's progress, in Slurm's words.
func (c *call) inform(format string, args ...any) {
	if !c.quiet {
		fmt.Fprintf(os.Stderr, "%s: %s\n", c.Name, fmt.Sprintf(format, args...))
	}
}

func refusedAllocation(cause error) error {
	return fmt.Errorf("Unable to allocate resources: %w", cause) //nolint:staticcheck // Slurm's words
}
