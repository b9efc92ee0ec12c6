// Package slurmcmd is Slurm's command line over allot: sbatch, squeue and the rest. They run as
// `allot sbatch`, or through a link of that name.
//
// Each command has a file named after it. They share submit.go, which makes the job of an allocation, and
// query.go, which finds jobs. What they read and print is in the packages below compat/slurm.
package slurmcmd

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/cli/client"
	"github.com/allot/allot/internal/cli/exit"
	"github.com/allot/allot/internal/cli/local"
	"github.com/allot/allot/internal/compat/slurm/getopt"
	"github.com/allot/allot/internal/compat/slurm/listing"
)

// Command is one of Slurm's programs.
type Command struct {
	Name, Summary string
	usage         string // what follows the name
	run           func(c *call, ctx context.Context, args []string) error
}

// Commands lists them all.
var Commands = []Command{
	{"sbatch", "Submit a batch script", "[OPTION...] [SCRIPT [ARG...]]", (*call).sbatch},
	{"srun", "Run tasks in an allocation, or in one of their own", "[OPTION...] COMMAND [ARG...]", (*call).srun},
	{"salloc", "Hold an allocation for a command or a shell", "[OPTION...] [COMMAND [ARG...]]", (*call).salloc},
	{"squeue", "List the jobs that wait or run", "[OPTION...]", (*call).squeue},
	{"sacct", "List jobs, ended ones too", "[OPTION...]", (*call).sacct},
	{"scancel", "Cancel or signal jobs", "[OPTION...] [JOB[_INDEX][.STEP]...]", (*call).scancel},
	{"sinfo", "List partitions and nodes", "[OPTION...]", (*call).sinfo},
	{"scontrol", "Show or change a job or a node", "[OPTION...] COMMAND\n\n" + scontrolCommands, (*call).scontrol},
	{"sacctmgr", "List accounts, which are queues", "[OPTION...] show account|association|cluster|qos|user [format=FIELD,...]", (*call).sacctmgr},
}

// Find returns the command of this name, or nil.
func Find(name string) *Command {
	if i := slices.IndexFunc(Commands, func(c Command) bool { return c.Name == name }); i >= 0 {
		return &Commands[i]
	}
	return nil
}

// Run carries the command out, and returns the process's exit code.
func (cmd *Command) Run(ctx context.Context, args []string) int {
	c := &call{Command: cmd, out: bufio.NewWriter(os.Stdout)}
	err := cmd.run(c, ctx, args)
	err = errors.Join(err, exit.BrokenStdout(c.out.Flush()))
	if code, ok := errors.AsType[exit.Code](err); ok {
		return int(code)
	} else if err != nil {
		c.complain(err)
		return 1
	}
	return 0
}

// call is one run of a command.
type call struct {
	*Command
	out   *bufio.Writer
	quiet bool
	api   *client.Client // nil until connect
}

func (c *call) complain(err error) {
	fmt.Fprintf(os.Stderr, "%s: error: %s\n", c.Name, client.ErrorText(err))
}

// note writes to stderr, since programs read stdout in Slurm's exact form.
func (c *call) note(notes ...string) {
	for _, text := range notes {
		if !c.quiet {
			fmt.Fprintf(os.Stderr, "%s: note: %s\n", c.Name, text)
		}
	}
}

// connect finds the user's server, and starts it if need be. Even a command that only looks does so,
// because tools probe the cluster before they submit to it.
func (c *call) connect(ctx context.Context) (err error) {
	if c.api != nil {
		return nil
	}
	c.api, err = client.Dial()
	if err != nil {
		return err
	}
	started, err := local.Ensure(ctx, c.api)
	if started != nil {
		c.note("started a server in the background; `allot down` stops it")
		c.note(started.Warnings...)
	}
	return err
}

func (c *call) site(ctx context.Context) (*allotv1.GetSiteResponse, error) {
	if err := c.connect(ctx); err != nil {
		return nil, err
	}
	return c.api.GetSite(ctx, &allotv1.GetSiteRequest{})
}

// errDone ends a command that has printed its help or its version.
var errDone = exit.Code(0)

func (c *call) printHelp(options string) error {
	fmt.Fprintf(c.out, "%s, as Slurm's %s does.\n\nUsage: %[2]s %s\n\n%s\n", c.Summary, c.Name, c.usage, options)
	return errDone
}

func (c *call) printVersion() error {
	fmt.Fprintln(c.out, "slurm", listing.Version)
	return errDone
}

// parse reads a command line with the options that all commands have, and those in table.
func (c *call) parse(table getopt.Table, args []string) (operands []string, err error) {
	const noData = "`allot jobs --json` and `allot nodes --json` print JSON"
	return slices.Concat(table, getopt.Table{
		{Names: "help|usage", Set: func(string) error { return c.printHelp("Options, as in Slurm:\n" + table.Summary()) }},
		{Names: "version|V", Set: func(string) error { return c.printVersion() }},
		{Names: "verbose|v", Set: getopt.Ignore},
		{Names: "clusters|cluster|M=", Set: getopt.Ignore}, // sbatch has said so, if it passed over the name
		{Names: "federation", Set: getopt.Ignore},
		{Names: "local", Set: getopt.Ignore},
		{Names: "json?", Set: getopt.Refuse(noData)},
		{Names: "yaml?", Set: getopt.Refuse(noData)},
	}).Parse(args)
}

// withVariables returns args after the options that are set by variables. Each of pairs is a variable
// and its option, which ends in = if it takes the variable's value.
func withVariables(args []string, pairs ...string) (all []string) {
	for pair := range slices.Chunk(pairs, 2) {
		switch value, option := os.Getenv(pair[0]), pair[1]; {
		case value == "":
		case option[len(option)-1] == '=':
			all = append(all, option+value)
		default:
			all = append(all, option)
		}
	}
	return append(all, args...)
}

func refuseOperands(operands []string) error {
	if len(operands) > 0 {
		return fmt.Errorf("unrecognized argument: %s", operands[0])
	}
	return nil
}
