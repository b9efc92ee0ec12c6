// Package option reads the options of sbatch, srun and salloc: from a script's directives, then from
// variables, and then from flags, each overriding what came before.
//
// table.go has a row for every option of Slurm's manual pages, and so says which are honoured, noted or
// refused. script.go finds the directives, and the other files read the values.
package option

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/allot/allot/internal/compat/slurm/getopt"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/resource"
)

// Command is one of the commands that ask for an allocation or, in the table, a set of them.
type Command int

// The commands.
const (
	Sbatch Command = 1 << iota
	Srun
	Salloc
)

// Options are what a call asks for. A number that was not given is zero.
type Options struct {
	Command []string // the arguments after the options: the script or the program, and its own
	Notes   []string // for stderr: what was passed over

	JobName, Comment                      string
	Account, QOS, Reservation, Constraint string
	Partitions, Clusters, Licenses        []string
	Priority                              *int32

	Nodes, MaxNodes                  int
	Tasks, TasksPerNode, TasksPerGPU int
	CPUsPerTask, CPUsPerGPU, MinCPUs int
	SocketsPerNode                   int
	Memory                           Memory
	Gres                             []Gres // for each node
	GPUs, GPUsPerNode                Gres   // for the whole job, and for each node
	GPUsPerSocket, GPUsPerTask       Gres
	GPUBinding                       GPUBinding
	Exclusive, Overcommit            bool
	NodeList, Exclude                string // a host list or, with a slash, a file of hosts
	NodeFile                         string
	Distribution                     string // in lower case, as far as it concerns nodes: block, cyclic, arbitrary or plane=N

	Array         job.Array
	Dependencies  Dependencies
	Begin         time.Time
	Time          time.Duration // zero for no limit
	Signal        job.Signal
	SignalsShell  bool // the signal goes to the script alone, and not to the steps
	Hold          bool
	NoRequeue     bool
	Immediate     bool
	ImmediateWait time.Duration // how long an immediate job may wait after all
	MailTypes     []string      // in upper case, with ALL spelt out
	MailUser      string

	Chdir                string
	Input, Output, Error string // patterns
	OpenMode             string // append, truncate or empty
	Export               Export
	ExportFile           string
	Propagate            []job.ProcessLimit // the limits that travel with the job
	Image                job.Image

	Help, Version, Quiet, TestOnly bool

	// These are sbatch's.
	Wrap                      string
	Wait, Parsable, IgnorePBS bool

	// These are srun's.
	JobID                  string
	Relative               int
	Label, Pty, Unbuffered bool
	Overlap, Exact         bool
	MultiProg, PreserveEnv bool
	KillOnBadExit          bool
	WaitAfterFirstExit     time.Duration // zero for no limit
	MPI                    string

	// These are salloc's.
	NoShell     bool
	KillCommand string // the signal, as it was typed; empty for none

	mountsHome bool
	now        time.Time
	source     source            // of the options that are being read
	sources    map[string]source // of each option that was given, by its name
}

// source is where an option was given. A later one overrides an earlier one.
type source int

const (
	fromDirective source = iota + 1
	fromVariable
	fromFlag
)

// Given reports whether the option with this long name was given at all.
func (o *Options) Given(name string) bool { return o.sources[name] != 0 }

// Flagged reports whether the option with this long name was on the command line. Inside a job, srun
// finds many options in the job's variables, and those give way to its own flags.
func (o *Options) Flagged(name string) bool { return o.sources[name] == fromFlag }

// Input is what a call is made of.
type Input struct {
	Args   []string
	Getenv func(name string) string
	Now    time.Time
	Script *Script // sbatch's; nil for none
}

// Parse reads a call's options. The script is among the arguments, so sbatch calls it twice: without
// one and, once it has read that, with it.
func Parse(command Command, in Input) (*Options, error) {
	o := &Options{now: in.Now, sources: map[string]source{}, Propagate: job.ProcessLimits}
	rows := slices.DeleteFunc(o.table(command), func(r row) bool { return r.commands&command == 0 })
	table := make(getopt.Table, len(rows))
	for i, r := range rows {
		table[i] = o.recording(r)
	}

	o.source = fromDirective
	if err := o.readDirectives(table, in.Script); err != nil {
		return nil, err
	}
	o.source = fromVariable
	for i, r := range rows {
		if err := readVariables(table[i], variableNames(command, r.variables), in.Getenv); err != nil {
			return nil, err
		}
	}
	o.source = fromFlag
	var err error
	o.Command, err = table.ParseLeading(in.Args)
	if err != nil {
		return nil, err
	}
	if err := o.checkOtherDirectives(in.Script); err != nil {
		return nil, err
	}
	if len(o.Command) > 0 && o.Command[0] == ":" || command == Srun && slices.Contains(o.Command, ":") {
		return nil, errHeterogeneous
	}
	o.completeImage(in.Getenv("HOME"))
	return o, nil
}

var errHeterogeneous = errors.New("heterogeneous jobs are not supported: a gang with roles, in a job file, does the same")

// recording returns the option of a row, which also records where it was given.
func (o *Options) recording(r row) getopt.Option {
	option := getopt.Option{Names: r.names}
	name := option.Name()
	option.Set = func(value string) error {
		defer func() { o.sources[name] = o.source }()
		if r.set != nil {
			return r.set(value)
		}
		if o.source != fromVariable { // a job's own variables would repeat the note at every srun
			o.note("--%s has no effect in allot", name)
		}
		return nil
	}
	return option
}

func (o *Options) note(format string, args ...any) {
	if text := fmt.Sprintf(format, args...); !slices.Contains(o.Notes, text) {
		o.Notes = append(o.Notes, text)
	}
}

// variableNames spells out the variables of a row for one command.
func variableNames(command Command, listed string) (names []string) {
	prefix := map[Command]string{Sbatch: "SBATCH_", Srun: "SLURM_", Salloc: "SALLOC_"}[command]
	for name := range strings.FieldsSeq(listed) {
		family, _, _ := strings.Cut(name, "_")
		switch owner := map[string]Command{"SBATCH": Sbatch, "SLURM": Srun, "SRUN": Srun, "SALLOC": Salloc}[family]; owner {
		case 0:
			names = append(names, prefix+name)
		case command:
			names = append(names, name)
		default:
		}
	}
	return names
}

func readVariables(option getopt.Option, names []string, getenv func(string) string) error {
	for _, name := range names {
		value := getenv(name)
		if value == "" || !option.TakesValue() && slices.Contains([]string{"0", "no"}, strings.ToLower(value)) {
			continue
		}
		if err := option.Set(value); err != nil {
			return fmt.Errorf("%s, which stands for --%s: %w", name, option.Name(), err)
		}
	}
	return nil
}

// Memory is an amount of memory for each node, CPU or GPU.
type Memory struct {
	Per  Unit         // empty if none was asked for
	Size resource.MiB // zero for all of a node's
}

// Unit is what an amount of memory is counted by. Its value is the option that asks so.
type Unit string

// The units.
const (
	PerNode Unit = "mem"
	PerCPU  Unit = "mem-per-cpu"
	PerGPU  Unit = "mem-per-gpu"
)

func (o *Options) setMemory(per Unit) func(string) error {
	return func(value string) (err error) {
		if before := cmp.Or(o.Memory.Per, per); before != per && o.sources[string(before)] == o.source && o.source != fromVariable {
			return errors.New("--mem, --mem-per-cpu, and --mem-per-gpu are mutually exclusive")
		}
		o.Memory.Per = per
		o.Memory.Size, err = parseSize(value)
		return err
	}
}
