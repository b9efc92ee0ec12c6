// Package job says what a job is: a graph of stages, each of many tasks.
package job

import (
	"slices"
	"time"

	"github.com/allot/allot/internal/model/resource"
)

// ID numbers a job, from 1. No ID is given out twice.
type ID int64

// AttemptID identifies an attempt among those of all jobs. IDs rise in the order of starting, but are
// not consecutive.
type AttemptID int64

// DefaultGrace is the time between SIGTERM and SIGKILL for a stage that names none.
const DefaultGrace = 30 * time.Second

// Spec is a job as submitted. It does not change afterwards.
type Spec struct {
	Name        string
	Queue       string   // empty leaves the choice to the queue tree
	Priority    *int32   // higher goes first; nil takes the queue's default
	AfterJobs   []ID     // jobs that must end first
	When        When     // which ends of AfterJobs let it run
	MaxFailures int      // failed tasks after which the job gives up; zero for never
	Environ     []string // the submitter's environment, as NAME=VALUE
	Dir         string   // the submitter's working directory
	Umask       *uint32  // the submitter's; nil leaves the worker's
	Snapshot    string   // if set, the digest of the copy of Dir in which each attempt starts
	Notify      Notify
	InputsFrom  ID // if set, the earlier job whose tasks are inputs too; see Remainder
	Completes   ID // if set, the earlier job of which this one is the Remainder
	Stages      []Stage

	Dependencies  []Dependency // further conditions, one by one
	AnyDependency bool         // one of Dependencies is enough
	Singleton     bool         // it also waits for its user's earlier jobs of the same name to end
	NotBefore     time.Time    // if set, it starts nothing earlier
	Paused        bool         // it is paused as it is submitted
	// NumberTasks gives each of its Elements a job number of its own: the job's, plus the element's position.
	NumberTasks bool

	// ProcessLimits are the submitter's soft limits. One that is absent is left as the worker has it.
	ProcessLimits map[ProcessLimit]uint64
}

// Stage is many tasks of one command or, as a gang with roles, of several.
// NewStage returns one with the defaults.
type Stage struct {
	Name  string
	After []string // stages that must end first
	When  When     // which ends of After let it run

	Command   []string
	Resources resource.Request
	Sweep     Sweep
	Gang      bool
	Roles     []Role // for a gang, in place of Command, Resources and Sweep
	MinTasks  int    // if set, the gang is elastic: it runs with as few as this of its tasks

	Same       string   // a label in which the nodes of a gang's members must agree
	PreferSame []string // labels in which they should, the narrowest first

	Partition string
	Require   map[string]string // labels that a node must have
	GPUModels []string          // any one of these, as whole words of a GPU's model

	Nodes        []string // if set, the only nodes that it may run on
	ExcludeNodes []string
	OnePerNode   bool // no two members of its gang share a node
	Exclusive    bool // each task has a node to itself; on submission, its request grows to that node's size

	Env      map[string]string // see SplitAtSelf for a value that names its own variable
	UnsetEnv []string          // variables that its tasks do not get
	CleanEnv bool              // leave out the submitter's environment
	Cwd      string            // relative to Spec.Dir
	Output   string            // a path that takes the output in place of the log store
	Outputs  []string          // globs, relative to Cwd, that choose the files to keep
	Image    Image

	Stdin    bool // it reads what its client sends
	Terminal bool // it runs on a terminal
	Piped    bool // it waits for the client that reads its output

	Retries        int
	ChoseNoRetries bool          // the user wrote retries: 0, which for a role that restarts alone differs from the default
	MaxFailures    int           // as Spec.MaxFailures, for this stage alone
	Time           time.Duration // for each attempt; zero for no limit
	Grace          time.Duration
	StallTimeout   time.Duration // for which it may neither print nor report; zero for no limit
	NoRetryOn      []int         // exit codes that fail the task at once
	RequeueOn      []int         // exit codes on which it runs again, and spends no retry

	Signal           Signal // sent ahead of the time limit, and as an eviction or a drain begins
	RequeueOnTimeout bool   // at its time limit a task waits to run again, and spends no retry
	OnDisconnect     OnDisconnect
	NoRequeue        bool // a task that is evicted or lost fails, and does not run again

	Preemptible  bool // may be evicted for a guarantee
	Backfill     bool // may run on held devices, and be evicted when they are needed
	Immediate    bool // fails if it cannot begin as soon as it is ready
	WaitForNodes bool // is accepted although no known node could run it

	Slurm *Slurm // set if it is an allocation of Slurm's
}

// Role is one kind of member in a gang. Ranks run through the roles in order.
type Role struct {
	Name         string
	Command      []string
	Tasks        int
	Resources    resource.Request
	Leader       bool // its exit ends the gang, with its result
	RestartAlone bool // a failed or lost member is replaced by itself
	MinTasks     *int // if set, the role is elastic: it runs with as few as this of its Tasks
	InitialTasks *int // how many members an elastic role wants at first; nil for all
}

// DefaultRequest returns what a task asks for unless told otherwise.
func DefaultRequest() resource.Request { return resource.Request{CPUs: resource.One} }

// NewStage returns a stage of one task, with every default.
func NewStage(name string) Stage {
	return Stage{Name: name, Resources: DefaultRequest(), Grace: DefaultGrace, Preemptible: true}
}

// StageIndex returns the position of the named stage, or -1.
func (s *Spec) StageIndex(name string) int {
	return slices.IndexFunc(s.Stages, func(stage Stage) bool { return stage.Name == name })
}

// Tasks returns the number of tasks in all stages.
func (s *Spec) Tasks() int {
	total := 0
	for i := range s.Stages {
		total += s.Stages[i].Tasks()
	}
	return total
}

// Interactive reports whether the task of s reads from its client. Such a stage has one task, or a sole
// leader, which is never started again.
func (s *Stage) Interactive() bool { return s.Stdin || s.Terminal }

// Fenced reports whether an attempt of s must never run beside its replacement. An interactive task is
// never replaced, so it needs no pause.
func (s *Stage) Fenced() bool {
	return s.OnDisconnect == StopOnDisconnect || s.OnDisconnect == PauseOnDisconnect && !s.Interactive()
}

// Replacements returns how often a member of s that restarts alone may fail.
func (s *Stage) Replacements() int {
	const byDefault = 3
	if s.Retries == 0 && !s.ChoseNoRetries {
		return byDefault
	}
	return s.Retries
}

// NeedsCurrentWorker reports whether a worker of the release before would run s wrongly.
func (s *Stage) NeedsCurrentWorker() bool {
	return s.Slurm != nil || s.Signal != Signal{} || s.RequeueOnTimeout || s.editsEnv() || s.MakesCwd() ||
		len(s.Outputs) > 0 || len(s.After) > 0 || s.StallTimeout > 0 || s.Elastic() || s.Image.Ref != ""
}

// AllRoles returns s.Roles or, for a stage without any, one unnamed role that
// stands for all its tasks.
func (s *Stage) AllRoles() []Role {
	if len(s.Roles) > 0 {
		return s.Roles
	}
	return []Role{s.soleRole()}
}

// soleRole stands apart so that AllRoles is small enough to inline, and then allocates nothing.
func (s *Stage) soleRole() Role {
	role := Role{Command: s.Command, Tasks: s.Sweep.Len(), Resources: s.Resources}
	if s.MinTasks > 0 {
		role.MinTasks = &s.MinTasks
	}
	return role
}

// Tasks returns the number of tasks in s. Their ordinals run from zero.
func (s *Stage) Tasks() int {
	total := 0
	for _, role := range s.AllRoles() {
		total += role.Tasks
	}
	return total
}

// RoleOf returns the role of the task with the given ordinal.
func (s *Stage) RoleOf(ordinal int) Role {
	roles := s.AllRoles()
	for len(roles) > 1 && ordinal >= roles[0].Tasks {
		ordinal, roles = ordinal-roles[0].Tasks, roles[1:]
	}
	return roles[0]
}

// Index returns the number by which users know the task with the given ordinal.
// The two differ only if an array or Sweep.Only lists the indices.
func (s *Stage) Index(ordinal int) int {
	if listed := s.Sweep.listed(); len(listed.Ranges) > 0 {
		return listed.index(ordinal)
	}
	return ordinal
}

// Ordinal is the inverse of Index. It reports whether there is such a task.
func (s *Stage) Ordinal(index int) (int, bool) {
	if listed := s.Sweep.listed(); len(listed.Ranges) > 0 {
		return listed.ordinal(index)
	}
	return index, index >= 0 && index < s.Tasks()
}
