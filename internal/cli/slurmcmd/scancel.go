package slurmcmd

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/cli/exit"
	"github.com/allot/allot/internal/compat/slurm/getopt"
	"github.com/allot/allot/internal/compat/slurm/listing"
)

type scancelOptions struct {
	query
	signal      string // without SIG
	shell, full bool
}

func (c *call) scancel(ctx context.Context, args []string) error {
	o := &scancelOptions{}
	operands, err := c.parse(getopt.Table{
		{Names: "signal|s=", Set: getopt.Parsed(&o.signal, parseSignal)},
		{Names: "batch|b", Set: getopt.On(&o.shell)},
		{Names: "full|f", Set: getopt.On(&o.full)},
		{Names: "user|u=", Set: o.setUsers},
		{Names: "me", Set: getopt.On(&o.mine)},
		{Names: "name|jobname|n=", Set: func(name string) error { o.names = []string{name}; return nil }},
		{Names: "partition|p=", Set: getopt.List(&o.partitions)},
		{Names: "account|A=", Set: getopt.List(&o.accounts)},
		{Names: "qos|q=", Set: getopt.List(&o.qos)},
		{Names: "nodelist|w=", Set: o.addNodes},
		{Names: "state|t=", Set: getopt.Parsed(&o.states, listing.ParseStates)},
		{Names: "quiet|Q", Set: getopt.On(&c.quiet)},
		{Names: "ctld|hurry|H", Set: getopt.Ignore},
		{Names: "interactive|i", Set: getopt.Refuse("squeue takes the same filters, and shows what they select")},
	}, withVariables(args, "SCANCEL_USER", "--user=", "SCANCEL_NAME", "--name=", "SCANCEL_PARTITION", "--partition=",
		"SCANCEL_ACCOUNT", "--account=", "SCANCEL_QOS", "--qos=", "SCANCEL_STATE", "--state=", "SCANCEL_BATCH", "--batch", "SCANCEL_FULL", "--full"))
	if err != nil {
		return err
	}
	// An empty argument is a script's unset variable. Passing over it could leave a filter that selects all.
	if slices.Contains(args, "") {
		return errors.New("an argument is empty")
	}
	o.selectors, err = listing.ParseSelectors(operands...)
	if err != nil {
		return err
	}
	if len(o.selectors)+len(slices.Concat(o.users, o.names, o.partitions, o.accounts, o.qos, o.nodes))+len(o.states) == 0 && !o.mine {
		return errors.New("No job identification provided") //nolint:staticcheck // Slurm's words
	}
	return c.cancelSelected(ctx, o)
}

func parseSignal(text string) (string, error) {
	name := "SIG" + strings.TrimPrefix(strings.ToUpper(text), "SIG")
	if number, err := strconv.Atoi(text); err == nil {
		name = unix.SignalName(syscall.Signal(number))
	}
	if unix.SignalNum(name) == 0 {
		return "", fmt.Errorf("%q is not a signal", text)
	}
	return strings.TrimPrefix(name, "SIG"), nil
}

// cancelSelected goes on past a job that it may not touch. As in Slurm, one that has ended is no error.
func (c *call) cancelSelected(ctx context.Context, o *scancelOptions) error {
	if len(o.selectors) == 0 && len(o.users) == 0 && !o.mine {
		if err := c.connect(ctx); err != nil {
			return err
		}
		server, err := c.api.GetServer(ctx, &allotv1.GetServerRequest{})
		if err != nil {
			return err
		}
		o.mine = !server.GetAdmin()
	}
	records, err := c.records(ctx, o.query)
	if err != nil {
		return err
	}
	var failure error
	for len(records) > 0 {
		id := records[0].Job.GetId()
		ofJob := slices.IndexFunc(append(slices.Clip(records), nil), func(r *listing.Record) bool { return r == nil || r.Job.GetId() != id })
		if err := c.cancelJob(ctx, o, records[:ofJob]); err != nil {
			c.complain(fmt.Errorf("job %d: %w", id, err))
			failure = exit.Code(1)
		}
		records = records[ofJob:]
	}
	return failure
}

// cancelJob cancels or signals some records of one job.
func (c *call) cancelJob(ctx context.Context, o *scancelOptions, records []*listing.Record) error {
	request := &allotv1.CancelJobRequest{Job: records[0].Job.GetId(), Force: o.signal == "KILL"}
	cancel := func() error {
		_, err := c.api.CancelJob(ctx, request)
		return err
	}
	ends := o.signal == "" || o.signal == "KILL"
	if ends && o.stepsOf(records[0]) == nil && isWholeJob(records) {
		return cancel()
	}
	// Those that wait go first, or they would start in the room that the others leave.
	slices.SortStableFunc(records, func(a, b *listing.Record) int { return int(a.State - b.State) })
	for _, r := range records {
		if steps := o.stepsOf(r); steps != nil || !ends && r.State != listing.Pending {
			if err := c.signal(ctx, o, r, steps); err != nil {
				return err
			}
			continue
		} else if !ends {
			return fmt.Errorf("%s has not started, so it cannot be signalled", r.ID())
		}
		for _, indices := range r.Indices {
			for index := indices.First; index <= indices.Last; index++ {
				request.Task = r.Task(index)
				if err := cancel(); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// isWholeJob reports whether some records of one job are all of it that has not ended.
func isWholeJob(records []*listing.Record) bool {
	if !records[0].InArray() {
		return true
	}
	var selected int64
	for _, r := range records {
		tasks := 1
		if r.Stage.Gang {
			tasks = r.Stage.Tasks()
		}
		for _, indices := range r.Indices {
			selected += int64(tasks * (indices.Last - indices.First + 1))
		}
	}
	counts := records[0].Job.GetCounts()
	return selected == counts.GetWaiting()+counts.GetRunning()
}

// stepsOf returns the steps of r that were named, or nil if r as a whole was.
func (o *scancelOptions) stepsOf(r *listing.Record) (steps []string) {
	for _, s := range o.selectors {
		if s.Names(r) && s.Step == "" {
			return nil
		} else if s.Names(r) {
			steps = append(steps, s.Step)
		}
	}
	return steps
}
