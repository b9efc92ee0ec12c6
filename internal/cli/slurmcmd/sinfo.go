package slurmcmd

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"strings"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/compat/slurm/getopt"
	"github.com/allot/allot/internal/compat/slurm/hostlist"
	"github.com/allot/allot/internal/compat/slurm/listing"
)

type sinfoOptions struct {
	format                                            formatChoice
	partitions, nodes, states                         []string
	sort                                              string
	iterate                                           int
	eachNode, long, summary, reasons, exact, noHeader bool
	dead, responding                                  bool
}

func (o *sinfoOptions) table() getopt.Table {
	return append(o.format.options(), getopt.Table{
		{Names: "partition|p=", Set: getopt.List(&o.partitions)},
		{Names: "nodes|n=", Set: getopt.Parsed(&o.nodes, hostlist.Expand)},
		{Names: "states|t=", Set: getopt.List(&o.states)},
		{Names: "dead|d", Set: getopt.On(&o.dead)},
		{Names: "responding|r", Set: getopt.On(&o.responding)},
		{Names: "Node|N", Set: getopt.On(&o.eachNode)},
		{Names: "long|l", Set: getopt.On(&o.long)},
		{Names: "summarize|s", Set: getopt.On(&o.summary)},
		{Names: "list-reasons|R", Set: getopt.On(&o.reasons)},
		{Names: "exact|e", Set: getopt.On(&o.exact)},
		{Names: "noheader|h", Set: getopt.On(&o.noHeader)},
		{Names: "sort|S=", Set: getopt.Text(&o.sort)},
		{Names: "iterate|i=", Set: getopt.Parsed(&o.iterate, strconv.Atoi)},
		{Names: "all|hide|noconvert|a", Set: getopt.Ignore},
		{Names: "reservation|T", Set: getopt.Refuse("allot has no reservations")},
	}...)
}

func (o *sinfoOptions) defaultFormat() string {
	switch {
	case o.summary:
		return listing.InfoSummaryFormat
	case o.reasons:
		return listing.InfoReasonsFormat
	case o.eachNode && o.long:
		return listing.InfoNodeLongFormat
	case o.eachNode:
		return listing.InfoNodeFormat
	case o.long:
		return listing.InfoLongFormat
	}
	return listing.InfoFormat
}

func (o *sinfoOptions) admits(n *allotv1.Node) bool {
	long, short := listing.NodeState(n)
	names := []string{"all", strings.TrimSuffix(long, "*"), strings.TrimSuffix(short, "*")}
	if strings.HasPrefix(long, "drain") {
		names = append(names, "drain")
	}
	switch {
	case o.dead && n.GetConnected(), o.responding && !n.GetConnected():
		return false
	case o.reasons && !slices.Contains(names, "drain") && !slices.Contains(names, "down"):
		return false
	case len(o.nodes) > 0 && !slices.Contains(o.nodes, n.GetName()):
		return false
	}
	return len(o.states) == 0 || slices.ContainsFunc(o.states, func(state string) bool { return slices.Contains(names, strings.ToLower(state)) })
}

func (c *call) sinfo(ctx context.Context, args []string) error {
	o := &sinfoOptions{}
	operands, err := c.parse(o.table(), withVariables(args, "SINFO_FORMAT", "--format=", "SINFO_PARTITION", "--partition=", "SINFO_SORT", "--sort="))
	if err := cmp.Or(err, refuseOperands(operands)); err != nil {
		return err
	}
	fields := listing.InfoFields()
	format, err := parseFormat(fields, o.format, o.defaultFormat())
	if err != nil {
		return err
	}
	if o.eachNode {
		o.sort = cmp.Or(o.sort, "N")
	}
	return c.repeat(o.iterate, !o.noHeader && (o.long || o.iterate > 0), func() error {
		cluster, err := c.site(ctx)
		if err != nil {
			return err
		}
		partitions := slices.DeleteFunc(listing.Partitions(cluster), func(p *listing.Nodes) bool {
			p.Nodes = slices.DeleteFunc(p.Nodes, func(n *allotv1.Node) bool { return !o.admits(n) })
			return len(o.partitions) > 0 && !slices.Contains(o.partitions, p.Partition)
		})
		rows := listing.Rows(partitions, format, o.eachNode, o.exact)
		if err := fields.Sort(rows, o.sort); err != nil {
			return err
		}
		format.Write(c.out, rows, !o.noHeader)
		return nil
	})
}
