package slurmcmd

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/base/textfile"
	"github.com/allot/allot/internal/cli/client"
	"github.com/allot/allot/internal/compat/slurm/hostlist"
	"github.com/allot/allot/internal/compat/slurm/listing"
	"github.com/allot/allot/internal/compat/slurm/option"
	"github.com/allot/allot/internal/compat/slurm/request"
	"github.com/allot/allot/internal/files/home"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/protocol/convert"
	"github.com/allot/allot/internal/worker/rlimit"
)

// options reads the options of sbatch, srun or salloc, and answers --help and --version.
func (c *call) options(command option.Command, args []string, script *option.Script) (*option.Options, error) {
	o, err := option.Parse(command, option.Input{Args: args, Getenv: os.Getenv, Now: time.Now(), Script: script})
	switch {
	case err != nil:
		return nil, err
	case o.Help:
		return nil, c.printHelp(option.Summary(command))
	case o.Version:
		return nil, c.printVersion()
	}
	c.quiet = o.Quiet
	return o, nil
}

// allocation returns the job that some options ask for, and notes the names that were passed over. argv is
// the script's path or the command, with its arguments. For srun and salloc, script is empty.
func (c *call) allocation(ctx context.Context, o *option.Options, script string, argv []string) (spec *job.Spec, err error) {
	asked := request.Call{Options: o, Script: script, Argv: argv, Environ: os.Environ()} // Main has removed allot's secrets
	var errs [5]error
	var fromFile []string
	asked.Dir, errs[0] = os.Getwd()
	asked.Host, errs[1] = os.Hostname()
	asked.Include, errs[2] = readHosts(o.NodeList, strings.Contains(o.NodeList, "/"))
	fromFile, errs[3] = readHosts(o.NodeFile, o.NodeFile != "")
	asked.Excluded, errs[4] = readHosts(o.Exclude, strings.Contains(o.Exclude, "/"))
	if err := errors.Join(errs[:]...); err != nil {
		return nil, err
	}
	asked.Include = append(asked.Include, fromFile...)
	if o.ExportFile != "" {
		asked.Environ, err = readExportFile(o.ExportFile)
		if err != nil {
			return nil, fmt.Errorf("--export-file: %w", err)
		}
	}
	home.Anchor(asked.Environ, asked.Dir)
	asked.Site, err = c.site(ctx)
	if err != nil {
		return nil, err
	}
	spec, notes, err := asked.Spec()
	if err != nil {
		return nil, err
	}
	c.note(notes...)

	umask := syscall.Umask(0o077) // it can only be read by setting it
	syscall.Umask(umask)
	spec.Umask, spec.ProcessLimits = new(uint32(umask)), rlimit.Inherited()
	maps.DeleteFunc(spec.ProcessLimits, func(name job.ProcessLimit, _ uint64) bool { return !slices.Contains(o.Propagate, name) })
	spec.Dependencies, err = c.dependencies(ctx, o.Dependencies.On)
	return spec, err
}

// readHosts expands a host list, or the one in the file of that name.
func readHosts(text string, isFile bool) ([]string, error) {
	const maxBytes = 1 << 20
	if isFile {
		data, err := textfile.Read(text, maxBytes)
		if err != nil {
			return nil, err
		}
		text = string(data)
	}
	return hostlist.Expand(text)
}

// readExportFile reads variables with NUL bytes between them, from a path or a file descriptor.
func readExportFile(name string) ([]string, error) {
	if strings.Trim(name, "0123456789") == "" {
		name = "/dev/fd/" + name
	}
	data, err := textfile.Read(name, job.MaxEnvironBytes)
	return strings.FieldsFunc(string(data), func(r rune) bool { return r == 0 }), err
}

var events = map[string]job.Event{
	"after": job.OnStart, "afterany": job.OnEnd, "afterok": job.OnSuccess, "afternotok": job.OnFailure, "aftercorr": job.OnEachSuccess,
}

// dependencies finds the jobs and the elements that Slurm's ids stand for.
func (c *call) dependencies(ctx context.Context, typed []option.Dependency) (all []job.Dependency, err error) {
	selectors := make([]listing.Selector, len(typed))
	for i, d := range typed {
		selectors[i].Number = d.Job.Number
		if d.Job.IsElement {
			selectors[i].Indices = []job.Range{{First: d.Job.Index, Last: d.Job.Index, Step: 1}}
		}
	}
	if len(typed) == 0 {
		return nil, nil
	}
	records, err := c.records(ctx, query{selectors: selectors, endedSince: ever, ungrouped: true})
	if err != nil {
		return nil, err
	}
	for i, d := range typed {
		at := slices.IndexFunc(records, selectors[i].Names)
		if at < 0 {
			return nil, fmt.Errorf("--dependency: there is no job %s", d.Job)
		}
		dependency := job.Dependency{Job: job.ID(records[at].Job.GetId()), On: events[d.Kind], Delay: d.Delay}
		if d.Job.IsElement || d.Job.Number != int64(dependency.Job) {
			dependency.Element = &records[at].Element
		}
		all = append(all, dependency)
	}
	return all, nil
}

// submit submits a job, and returns its id.
func (c *call) submit(ctx context.Context, spec *job.Spec) (int64, error) {
	if err := client.PinImages(ctx, spec); err != nil {
		return 0, err
	}
	accepted, err := c.api.Submit(ctx, &allotv1.SubmitJobRequest{Spec: convert.SpecToAPI(spec), IdempotencyKey: rand.Text()}, nil)
	c.note(accepted.GetWarnings()...)
	return accepted.GetJob(), err
}

// testOnly says on stderr, as Slurm does, whether a job would start now. It submits nothing.
func (c *call) testOnly(ctx context.Context, spec *job.Spec) error {
	if err := client.PinImages(ctx, spec); err != nil {
		return err
	}
	answer, err := c.api.RehearseJob(ctx, &allotv1.RehearseJobRequest{Spec: convert.SpecToAPI(spec), Estimate: true})
	if err != nil {
		return fmt.Errorf("allocation failure: %w", err)
	}
	start := time.Now()
	if waits := answer.GetWaits(); answer.GetStartNow() == 0 && len(waits) > 0 {
		start = convert.TimeFromAPI(waits[0].GetEstimate().GetStartTime())
	}
	if start.IsZero() {
		fmt.Fprintf(os.Stderr, "%s: Job 0 would wait: %s\n", c.Name, answer.GetWaits()[0].GetMessage())
	} else {
		fmt.Fprintf(os.Stderr, "%s: Job 0 to start at %s in partition %s\n", c.Name, start.In(time.Local).Format("2006-01-02T15:04:05"), spec.Stages[0].Slurm.Partition)
	}
	return nil
}
