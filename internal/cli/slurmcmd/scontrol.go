package slurmcmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/compat/slurm/getopt"
	"github.com/allot/allot/internal/compat/slurm/hostlist"
	"github.com/allot/allot/internal/compat/slurm/listing"
	"github.com/allot/allot/internal/compat/slurm/site"
	"github.com/allot/allot/internal/model/job"
)

const scontrolCommands = `Commands:
  show job [JOB] | node [NODES] | partition [NAME] | config
  show hostnames [NODES] | hostlist NODES | hostlistsorted NODES
  hold JOBS | release JOBS | requeue JOBS | requeuehold JOBS
  update JobId=JOB [TimeLimit=[+|-]TIME] [Priority=N] [Nice=N] [Account=NAME] [QOS=NAME]
  update NodeName=NODES State=DRAIN|DOWN|RESUME [Reason=TEXT]
  write batch_script JOB [FILE]
  ping | version`

func (c *call) scontrol(ctx context.Context, args []string) error {
	var oneLine bool
	words, err := c.parse(getopt.Table{
		{Names: "oneliner|o", Set: getopt.On(&oneLine)},
		{Names: "quiet|Q", Set: getopt.On(&c.quiet)},
		{Names: "all|details|hide|future|sibling|a|d|F", Set: getopt.Ignore},
		{Names: "h", Set: func(string) error { return c.printHelp("") }},
	}, args)
	if err != nil {
		return err
	} else if len(words) == 0 {
		return errors.New("give a command, such as `scontrol show job`; --help lists them")
	}
	switch command := complete(words[0], "show", "hold", "uhold", "release", "requeue", "requeuehold", "update", "write", "ping", "version", "help"); command {
	case "show":
		return c.show(ctx, words[1:], oneLine)
	case "hold", "uhold", "release":
		return c.hold(ctx, words[1:], command != "release")
	case "requeue", "requeuehold":
		return c.requeue(ctx, words[1:], command == "requeuehold")
	case "update":
		return c.update(ctx, words[1:])
	case "write":
		return c.writeScript(ctx, words[1:])
	case "ping":
		if _, err := c.site(ctx); err != nil {
			return err
		}
		fmt.Fprintf(c.out, "Slurmctld(primary) at %s is UP\n", site.Cluster)
		return nil
	case "version":
		return c.printVersion()
	case "help":
		return c.printHelp("")
	}
	return fmt.Errorf("%s: not supported; --help lists the commands that are", words[0])
}

// complete returns the keyword that a word is, in any letter case, or else the first that it begins.
func complete(word string, keywords ...string) string {
	word = strings.ToLower(word)
	if i := slices.IndexFunc(keywords, func(k string) bool { return strings.HasPrefix(k, word) }); i >= 0 && word != "" && !slices.Contains(keywords, word) {
		return keywords[i]
	}
	return word
}

func (c *call) show(ctx context.Context, words []string, oneLine bool) error {
	if len(words) == 0 {
		return errors.New("show needs one of job, node, partition, config, hostnames and hostlist")
	}
	entity, name, _ := strings.Cut(words[0], "=")
	names := strings.TrimSpace(name + " " + strings.Join(words[1:], " "))
	var blocks []listing.Block
	var err error
	switch entity := complete(entity, "jobs", "jobid", "nodes", "nodename", "partitions", "partitionname", "config", "hostnames", "hostlist", "hostlistsorted", "reservations"); entity {
	case "jobs", "jobid":
		blocks, err = c.showJobs(ctx, names)
	case "nodes", "nodename":
		blocks, err = c.showNodes(ctx, names)
	case "partitions", "partitionname":
		blocks, err = c.showPartitions(ctx, names)
	case "config":
		c.showConfig()
	case "hostnames", "hostlist", "hostlistsorted":
		err = c.showHosts(entity, names)
	case "reservations":
		fmt.Fprintln(c.out, "No reservations in the system")
	default:
		err = fmt.Errorf("show %s: not supported", words[0])
	}
	for _, b := range blocks {
		b.Write(c.out, oneLine)
	}
	return err
}

func (c *call) showJobs(ctx context.Context, ids string) (blocks []listing.Block, err error) {
	q := query{endedSince: time.Now().Add(-minJobAge)}
	if err := q.addSelectors(ids); err != nil {
		return nil, err
	} else if ids != "" {
		q.endedSince = ever
	}
	records, err := c.records(ctx, q)
	if err == nil && len(records) == 0 && ids != "" {
		return nil, errInvalidJob
	} else if err == nil && len(records) == 0 {
		fmt.Fprintln(c.out, "No jobs in the system")
	}
	view := c.view(ctx)
	for _, r := range ownElement(ids, records) {
		blocks = append(blocks, view.ShowJob(r))
	}
	return blocks, err
}

// ownElement narrows records to the caller's own, if id is SLURM_JOB_ID. An array's first element has the
// array's number, and by it means only itself.
func ownElement(id string, records []*listing.Record) []*listing.Record {
	if id == "" || id != os.Getenv("SLURM_JOB_ID") || id != os.Getenv("SLURM_ARRAY_JOB_ID") {
		return records
	}
	return slices.DeleteFunc(records, func(r *listing.Record) bool { return r.Element != 0 })
}

func (c *call) showNodes(ctx context.Context, list string) (blocks []listing.Block, _ error) {
	names, listErr := hostlist.Expand(list)
	cluster, err := c.site(ctx)
	if err := cmp.Or(listErr, err); err != nil {
		return nil, err
	}
	view, partitions := c.view(ctx), listing.Partitions(cluster)
	for _, n := range cluster.GetNodes() {
		if n.GetName() != "" && (list == "" || slices.Contains(names, n.GetName()) || slices.Contains(names, n.GetHost())) {
			blocks = append(blocks, view.ShowNode(n, partitions))
		}
	}
	if len(blocks) == 0 && list != "" {
		return nil, fmt.Errorf("node %s not found", list)
	}
	return blocks, nil
}

func (c *call) showPartitions(ctx context.Context, name string) (blocks []listing.Block, _ error) {
	cluster, err := c.site(ctx)
	if err != nil {
		return nil, err
	}
	for _, p := range listing.Partitions(cluster) {
		if name == "" || name == p.Partition {
			blocks = append(blocks, c.view(ctx).ShowPartition(p))
		}
	}
	if len(blocks) == 0 {
		return nil, fmt.Errorf("partition %s not found", name)
	}
	return blocks, nil
}

// showConfig prints the settings that clients look for, with the values that match what allot does.
func (c *call) showConfig() {
	seconds := func(d time.Duration) string { return fmt.Sprint(d.Seconds(), " sec") }
	fmt.Fprintln(c.out, "Configuration data as of", time.Now().Format("2006-01-02T15:04:05"))
	for _, setting := range [][2]string{
		{"AccountingStorageEnforce", "none"}, {"AccountingStorageType", "accounting_storage/slurmdbd"}, {"ClusterName", site.Cluster},
		{"DefMemPerNode", "UNLIMITED"}, {"GresTypes", "gpu"}, {"JobRequeue", "1"}, {"KillWait", seconds(job.DefaultGrace)},
		{"MaxArraySize", fmt.Sprint(job.MaxTasks)}, {"MaxMemPerNode", "UNLIMITED"}, {"MaxTasksPerNode", fmt.Sprint(job.MaxTasksPerNode)},
		{"MinJobAge", seconds(minJobAge)}, {"MpiDefault", "none"}, {"PreemptMode", "REQUEUE"}, {"SelectType", "select/cons_tres"},
		{"SelectTypeParameters", "CR_CPU_MEMORY"}, {"SLURM_VERSION", listing.Version},
	} {
		fmt.Fprintf(c.out, "%-23s = %s\n", setting[0], setting[1])
	}
}

// showHosts needs no server.
func (c *call) showHosts(form, list string) error {
	if form == "hostnames" {
		list = cmp.Or(list, os.Getenv("SLURM_JOB_NODELIST"), os.Getenv("SLURM_NODELIST"))
	}
	names, err := readHosts(list, strings.HasPrefix(list, "/"))
	switch {
	case err != nil:
		return err
	case len(names) == 0:
		return errors.New("host list is empty")
	case form == "hostnames":
		fmt.Fprintln(c.out, strings.Join(names, "\n"))
		return nil
	case form == "hostlistsorted":
		slices.SortFunc(names, listing.CompareNaturally)
	}
	fmt.Fprintln(c.out, hostlist.Compress(names))
	return nil
}

func (c *call) writeScript(ctx context.Context, words []string) error {
	if len(words) < 2 || len(words) > 3 || complete(words[0], "batch_script") != "batch_script" {
		return errors.New("write takes batch_script, a job, and a file or -")
	}
	records, err := c.named(ctx, words[1])
	if err != nil {
		return err
	}
	found, err := c.api.GetJob(ctx, &allotv1.GetJobRequest{Job: records[0].Job.GetId()})
	if err != nil {
		return err
	}
	script, path := found.GetSpec().GetStages()[0].GetSlurm().GetScript(), append(words, "slurm-"+words[1]+".sh")[2]
	switch {
	case script == "":
		return fmt.Errorf("job %s has no script that you may read", words[1])
	case path == "-":
		fmt.Fprint(c.out, script)
		return nil
	}
	if err := os.WriteFile(path, []byte(script), 0o666); err != nil {
		return err
	}
	fmt.Fprintf(c.out, "batch script for job %s written to %s\n", words[1], path)
	return nil
}
