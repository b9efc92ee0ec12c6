package slurmcmd

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/allot/allot/internal/compat/slurm/getopt"
	"github.com/allot/allot/internal/compat/slurm/listing"
)

var errInvalidJob = errors.New("Invalid job id specified") //nolint:staticcheck // clients look for Slurm's words

type squeueOptions struct {
	query
	format                      formatChoice
	sort, unit                  string
	iterate                     int
	byID, long, start, noHeader bool
}

func (o *squeueOptions) table() getopt.Table {
	const noSteps = "allot keeps no list of steps"
	return append(o.format.options(), getopt.Table{
		{Names: "jobs|j?", Set: func(list string) error { o.byID = true; return o.addSelectors(list) }},
		{Names: "user|users|u=", Set: o.setUsers},
		{Names: "me", Set: getopt.On(&o.mine)},
		{Names: "name|n=", Set: getopt.List(&o.names)},
		{Names: "partition|partitions|p=", Set: getopt.List(&o.partitions)},
		{Names: "account|accounts|A=", Set: getopt.List(&o.accounts)},
		{Names: "qos|q=", Set: getopt.List(&o.qos)},
		{Names: "nodelist|nodes|w=", Set: o.addNodes},
		{Names: "states|t=", Set: getopt.Parsed(&o.states, listing.ParseStates)},
		{Names: "array|r", Set: getopt.On(&o.ungrouped)},
		{Names: "sort|S=", Set: getopt.Text(&o.sort)},
		{Names: "priority|P", Set: getopt.Ignore},
		{Names: "long|l", Set: getopt.On(&o.long)},
		{Names: "start", Set: getopt.On(&o.start)},
		{Names: "noheader|h", Set: getopt.On(&o.noHeader)},
		{Names: "noconvert", Set: getopt.To(&o.unit, "M")},
		{Names: "iterate|i=", Set: getopt.Parsed(&o.iterate, strconv.Atoi)},
		{Names: "all|hide|sibling|only-job-state|array-unique|expand-patterns|a", Set: getopt.Ignore},
		{Names: "steps|s?", Set: getopt.Refuse(noSteps)},
		{Names: "reservation|R=", Set: getopt.Refuse("allot has no reservations")},
		{Names: "licenses|L=", Set: getopt.Refuse("allot has no licenses")},
	}...)
}

func (c *call) squeue(ctx context.Context, args []string) error {
	o := &squeueOptions{sort: "P,t"}
	operands, err := c.parse(o.table(), withVariables(args,
		"SQUEUE_FORMAT", "--format=", "SQUEUE_FORMAT2", "--Format=", "SQUEUE_SORT", "--sort=", "SQUEUE_STATES", "--states=", "SQUEUE_USERS", "--user=",
		"SQUEUE_PARTITION", "--partition=", "SQUEUE_ACCOUNT", "--account=", "SQUEUE_QOS", "--qos=", "SQUEUE_NAMES", "--name=", "SQUEUE_ARRAY", "--array"))
	if err != nil {
		return err
	}
	for ; o.byID && len(operands) > 0; operands = operands[1:] {
		if err := o.addSelectors(operands[0]); err != nil {
			return err
		}
	}
	if err := refuseOperands(operands); err != nil {
		return err
	}
	if o.start && o.states == nil {
		o.states = []listing.State{listing.Pending}
	}
	return c.repeat(o.iterate, !o.noHeader && (o.long || o.iterate > 0), func() error { return c.listQueue(ctx, o) })
}

func (c *call) listQueue(ctx context.Context, o *squeueOptions) error {
	view, byDefault := c.view(ctx), listing.QueueFormat
	view.Unit = o.unit
	if o.start {
		byDefault = listing.QueueStartFormat
	} else if o.long {
		byDefault = listing.QueueLongFormat
	}
	fields := view.QueueFields()
	format, err := parseFormat(fields, o.format, byDefault)
	if err != nil {
		return err
	}
	q := o.query
	if slices.ContainsFunc(q.states, listing.State.Ended) {
		q.endedSince = time.Now().Add(-minJobAge)
	}
	records, err := c.records(ctx, q)
	if err != nil {
		return err
	}
	if len(records) == 0 && len(q.selectors) == 1 {
		// Scripts wait for a job until this fails, which in Slurm it does once the job is forgotten.
		known, err := c.records(ctx, query{selectors: []listing.Selector{{Number: q.selectors[0].Number}}, endedSince: time.Now().Add(-minJobAge)})
		if len(known) == 0 {
			return cmp.Or(err, errInvalidJob)
		}
	}
	slices.SortStableFunc(records, func(a, b *listing.Record) int { return cmp.Compare(b.Job.GetPriority(), a.Job.GetPriority()) })
	if err := fields.Sort(records, o.sort); err != nil {
		return err
	}
	format.Write(c.out, records, !o.noHeader)
	return nil
}
