package slurmcmd

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/compat/slurm/getopt"
	"github.com/allot/allot/internal/compat/slurm/listing"
	"github.com/allot/allot/internal/compat/slurm/option"
)

type sacctOptions struct {
	query
	style                        listing.Style
	format                       []string
	accounted                    []listing.State
	from, until                  time.Time
	allUsers, noSteps, listNames bool
}

func (o *sacctOptions) table(view *listing.View) getopt.Table {
	moment := func(into *time.Time) func(string) error {
		return getopt.Parsed(into, func(text string) (time.Time, error) { return option.ParsePast(text, view.Now) })
	}
	preset := func(format string) func(string) error {
		return func(string) error { o.format = append(o.format, format); return nil }
	}
	return append(o.style.Options(), getopt.Table{
		{Names: "jobs|j=", Set: o.addSelectors},
		{Names: "user|uid|u=", Set: o.setUsers},
		{Names: "allusers|a", Set: getopt.On(&o.allUsers)},
		{Names: "name=", Set: getopt.List(&o.names)},
		{Names: "partition|r=", Set: getopt.List(&o.partitions)},
		{Names: "accounts|A=", Set: getopt.List(&o.accounts)},
		{Names: "qos|q=", Set: getopt.List(&o.qos)},
		{Names: "nodelist|N=", Set: o.addNodes},
		{Names: "state|s=", Set: getopt.Parsed(&o.accounted, listing.ParseStates)},
		{Names: "starttime|S=", Set: moment(&o.from)},
		{Names: "endtime|E=", Set: moment(&o.until)},
		{Names: "allocations|X", Set: getopt.On(&o.noSteps)},
		{Names: "array", Set: getopt.On(&o.ungrouped)},
		{Names: "format|fields|o=", Set: getopt.List(&o.format)},
		{Names: "brief|b", Set: preset(listing.AccountingBriefFormat)},
		{Names: "long|l", Set: preset(listing.AccountingLongFormat)},
		{Names: "helpformat|e", Set: getopt.On(&o.listNames)},
		{Names: "noconvert", Set: getopt.To(&view.Unit, "M")},
		{Names: "units=", Set: getopt.Parsed(&view.Unit, listing.ParseUnit)},
		{Names: "allclusters|completion|expand-patterns|L|c", Set: getopt.Ignore},
		{Names: "duplicates|D", Set: getopt.Refuse("sacct shows a requeued job's latest run, and `allot show` all of them")},
	}...)
}

func (c *call) sacct(ctx context.Context, args []string) error {
	o, view := &sacctOptions{}, c.view(ctx)
	operands, err := c.parse(o.table(view), args)
	if err := cmp.Or(err, refuseOperands(operands)); err != nil {
		return err
	}
	fields := view.AccountingFields()
	if o.listNames {
		for names := range slices.Chunk(fields.Names(), 4) {
			fmt.Fprintln(c.out, strings.Join(names, "\t"))
		}
		return nil
	}
	format, err := fields.ParseAccounting(cmp.Or(strings.Join(o.format, ","), os.Getenv("SACCT_FORMAT"), listing.AccountingFormat))
	if err != nil {
		return err
	}
	if err := c.chooseDefaults(ctx, o, view.Now); err != nil {
		return err
	}
	records, err := c.records(ctx, o.query)
	if err != nil {
		return err
	}
	var rows []*listing.Record
	for _, r := range records {
		if o.inWindow(r) {
			rows = append(rows, o.linesOf(r)...)
		}
	}
	format.WriteAccounting(c.out, rows, o.style)
	return nil
}

// chooseDefaults narrows a query that names no jobs to today's, and to the caller's unless that is an
// administrator.
func (c *call) chooseDefaults(ctx context.Context, o *sacctOptions, now time.Time) error {
	o.endedSince = o.from
	if len(o.selectors) > 0 || o.from.Before(ever) {
		o.endedSince = ever
	}
	if len(o.selectors) > 0 {
		return nil
	}
	if o.from.IsZero() {
		o.endedSince = time.Date(now.Year(), now.Month(), now.Day(), 0, 0, 0, 0, now.Location())
	}
	if o.allUsers || len(o.users) > 0 {
		return nil
	}
	if err := c.connect(ctx); err != nil {
		return err
	}
	server, err := c.api.GetServer(ctx, &allotv1.GetServerRequest{})
	if !server.GetAdmin() {
		o.users = []string{server.GetUser()}
	}
	return err
}

func (o *sacctOptions) inWindow(r *listing.Record) bool {
	return (len(o.accounted) == 0 || slices.Contains(o.accounted, r.Accounted())) &&
		(r.Ended().IsZero() || !r.Ended().Before(o.from)) && (o.until.IsZero() || r.Submitted().Unix() <= o.until.Unix())
}

// linesOf returns a job's own line and its script's, or only the one that was asked for.
func (o *sacctOptions) linesOf(r *listing.Record) (lines []*listing.Record) {
	wants := func(step string) bool {
		return len(o.selectors) == 0 || slices.ContainsFunc(o.selectors, func(s listing.Selector) bool {
			return s.Step == step && (r.Grouped || s.Names(r))
		})
	}
	if wants("") {
		lines = append(lines, r)
	}
	if !o.noSteps && r.HasScript() && len(r.Attempts) > 0 && (len(lines) > 0 || wants("batch")) {
		step := *r
		step.Batch = true
		lines = append(lines, &step)
	}
	return lines
}
