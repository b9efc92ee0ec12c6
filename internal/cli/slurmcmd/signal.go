package slurmcmd

import (
	"cmp"
	"context"
	"fmt"
	"strconv"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/cli/step"
	"github.com/allot/allot/internal/compat/slurm/listing"
)

// signal sends scancel's signal to the named steps of r or, with none, to those that its options choose.
func (c *call) signal(ctx context.Context, o *scancelOptions, r *listing.Record, steps []string) error {
	if r.Stage.Slurm == nil {
		return fmt.Errorf("not supported: a signal for %s, which Slurm's commands did not submit", r.ID())
	}
	var running []int64
	for _, attempt := range r.Attempts {
		if attempt.GetOutcome() == allotv1.Outcome_OUTCOME_RUNNING {
			running = append(running, attempt.GetId())
		}
	}
	signal := cmp.Or(o.signal, "KILL")
	if steps == nil {
		request := &allotv1.SignalRequest{Signal: signal, Shell: o.shell || o.full, BelowShell: o.full, Steps: o.full || !o.shell}
		return step.Signal(ctx, c.api, r.Job.GetId(), running, request)
	}
	for _, name := range steps {
		request := &allotv1.SignalRequest{Signal: signal, Shell: true}
		if name != "batch" {
			number, err := strconv.ParseInt(name, 10, 32)
			if err != nil {
				return fmt.Errorf("%q is not a step", name)
			}
			request = &allotv1.SignalRequest{Signal: signal, Step: new(int32(number))}
		}
		if err := step.Signal(ctx, c.api, r.Job.GetId(), running, request); err != nil {
			return err
		}
	}
	return nil
}
