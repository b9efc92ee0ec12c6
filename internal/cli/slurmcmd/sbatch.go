package slurmcmd

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/cli/exit"
	"github.com/allot/allot/internal/compat/slurm/listing"
	"github.com/allot/allot/internal/compat/slurm/option"
)

func (c *call) sbatch(ctx context.Context, args []string) error {
	o, err := c.options(option.Sbatch, args, nil)
	if err != nil {
		return err
	}
	script, argv, err := findScript(o)
	if err != nil {
		return err
	}
	if !o.Given("wrap") {
		o, err = c.options(option.Sbatch, args, script)
		if err != nil {
			return err
		} else if o.Given("wrap") {
			return errors.New("--wrap takes the place of a script, so it cannot be a directive in one")
		}
	}
	c.note(o.Notes...)
	spec, err := c.allocation(ctx, o, script.Text, argv)
	if err == nil && o.TestOnly {
		return c.testOnly(ctx, spec)
	}
	var id int64
	if err == nil {
		id, err = c.submit(ctx, spec)
	}
	switch {
	case err != nil:
		return fmt.Errorf("Batch job submission failed: %w", err) //nolint:staticcheck // clients look for Slurm's words
	case o.Parsable:
		fmt.Fprintln(c.out, id)
	case !o.Quiet:
		fmt.Fprintln(c.out, "Submitted batch job", id)
	}
	if err := c.out.Flush(); err != nil || !o.Wait {
		return err
	}
	return c.awaitEnd(ctx, id)
}

// findScript reads the script that a call names, or else stdin. It also returns the script's path, or
// what Slurm calls a job without one, followed by the script's arguments.
func findScript(o *option.Options) (*option.Script, []string, error) {
	switch {
	case o.Given("wrap") && len(o.Command) > 0:
		return nil, nil, fmt.Errorf("--wrap takes no script and no arguments, and %q follows it: put the whole command in quotes", o.Command[0])
	case o.Given("wrap"):
		return option.Wrapped(o.Wrap), []string{"wrap"}, nil
	case len(o.Command) == 0:
		script, err := option.ReadScript(os.Stdin, "stdin")
		return script, []string{"sbatch"}, err
	}
	path := o.Command[0]
	if _, err := os.Stat(path); err != nil {
		if onPath, err := exec.LookPath(path); err == nil {
			path = onPath
		}
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, nil, fmt.Errorf("unable to open file %s: %w", path, errors.Unwrap(err))
	}
	defer file.Close()
	script, err := option.ReadScript(file, path)
	if err != nil {
		return nil, nil, err
	}
	path, err = filepath.Abs(path)
	return script, append([]string{path}, o.Command[1:]...), err
}

// awaitEnd returns the job's exit code: an array's highest, and 1 for a script that was ended by force.
func (c *call) awaitEnd(ctx context.Context, id int64) error {
	var last *allotv1.Job
	err := c.api.Watch(ctx, &allotv1.WatchJobRequest{Job: id, Follow: true}, func(response *allotv1.WatchJobResponse) error {
		if response.GetJob() != nil {
			last = response.GetJob()
		}
		return nil
	})
	if err != nil || last.GetState() == allotv1.State_STATE_SUCCEEDED {
		return err
	}
	records, err := c.records(ctx, query{selectors: []listing.Selector{{Number: id}}, endedSince: ever})
	if err != nil {
		return err
	}
	highest := 1
	for _, r := range records {
		code, _ := r.ExitCode()
		highest = max(highest, code)
	}
	return exit.Code(highest)
}
