package job

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"

	"github.com/allot/allot/internal/base/lazy"
)

// The limits on one job.
const (
	MaxTasks        = 10_000_000
	MaxGangMembers  = 10_000
	MaxStages       = 1_000
	MaxArrayRanges  = 10_000
	MaxEnvironBytes = 1 << 20
	MaxNameBytes    = 256
)

var axisNamePattern = lazy.Regexp(`^[A-Za-z_][A-Za-z0-9_-]*$`)

// Fault is a mistake in a Spec, with its place, so that a file's reader can
// name the line.
type Fault struct {
	Stage int    // position in Spec.Stages, or -1 for the job itself
	Key   string // the job file's key
	Err   error
}

func (f *Fault) Error() string { return f.Err.Error() }
func (f *Fault) Unwrap() error { return f.Err }

// Validate returns the first mistake in s, as a *Fault. It lets a stage have no
// command, as in a simulation; see ValidateCommands.
func (s *Spec) Validate() error {
	if key, err := s.validateOwnKeys(); err != nil {
		return &Fault{-1, key, err}
	}
	for i := range s.Stages {
		if key, err := s.Stages[i].validate(); err != nil {
			return s.stageFault(i, key, err)
		}
		if size := s.environBytes(&s.Stages[i]); size > MaxEnvironBytes {
			return s.stageFault(i, "env", fmt.Errorf("an environment of %d bytes is more than the limit of 1 MiB", size))
		}
	}
	if n := s.Tasks(); n > MaxTasks {
		return &Fault{-1, "stages", tooManyTasks(n)}
	}
	return s.validateGraph()
}

// ValidateCommands returns a *Fault for the first stage that has nothing to run.
func (s *Spec) ValidateCommands() error {
	for i := range s.Stages {
		for _, role := range s.Stages[i].AllRoles() {
			err := validateCommand(role.Command)
			if err != nil && role.Name != "" {
				return s.stageFault(i, "roles", fmt.Errorf("role %s: %w", role.Name, err))
			} else if err != nil {
				return s.stageFault(i, "command", err)
			}
		}
	}
	return nil
}

func validateCommand(command []string) error {
	if len(command) == 0 || command[0] == "" {
		return errors.New("there is no command to run")
	}
	return refuseNUL("an argument", command...)
}

func (s *Spec) stageFault(stage int, key string, err error) error {
	if len(s.Stages) > 1 {
		err = fmt.Errorf("stage %s: %w", s.Stages[stage].Name, err)
	}
	return &Fault{stage, key, err}
}

func (s *Spec) validateOwnKeys() (key string, err error) {
	switch {
	case len(s.Name) > MaxNameBytes:
		return "name", fmt.Errorf("a name of %d bytes is more than the limit of %d", len(s.Name), MaxNameBytes)
	case len(s.Stages) == 0:
		return "stages", errors.New("a job needs at least one stage")
	case len(s.Stages) > MaxStages:
		return "stages", fmt.Errorf("%d stages are more than the limit of 1,000", len(s.Stages))
	case s.MaxFailures < 0:
		return "max_failures", errors.New("max_failures cannot be negative")
	}
	if key, err := s.validateDependencies(); err != nil {
		return key, err
	}
	for _, name := range slices.Sorted(maps.Keys(s.ProcessLimits)) {
		if !slices.Contains(ProcessLimits, name) {
			return "process_limits", fmt.Errorf("%q is not one of the process limits %v", name, ProcessLimits)
		}
	}
	return "env", refuseNUL("the environment", s.Environ...)
}

func (s *Spec) environBytes(stage *Stage) int {
	size := 0
	for _, entry := range s.Environ {
		size += len(entry)
	}
	for name, value := range stage.Env {
		size += len(name) + len("=") + len(value)
	}
	for _, name := range stage.UnsetEnv {
		size += len(name)
	}
	return size
}

func (s *Stage) validate() (key string, err error) {
	switch {
	case s.Retries < 0:
		return "retries", errors.New("retries cannot be negative")
	case s.MaxFailures < 0:
		return "max_failures", errors.New("max_failures cannot be negative")
	case s.Sweep.MaxRunning < 0:
		return "max_running", errors.New("max_running cannot be negative")
	case s.When != WhenSuccess && len(s.After) == 0:
		return "when", errors.New("when says which end of the stages in after lets this one run, so it needs after")
	case s.Time < 0 || s.Time > MaxDuration:
		return "time", fmt.Errorf("time must lie between 0 and %s", FormatDuration(MaxDuration))
	case s.StallTimeout < 0 || s.StallTimeout > MaxDuration:
		return "stall_timeout", fmt.Errorf("stall_timeout must lie between 0 and %s", FormatDuration(MaxDuration))
	case s.Grace < 0 || s.Grace > MaxDuration:
		return "grace", fmt.Errorf("grace must lie between 0 and %s", FormatDuration(MaxDuration))
	case s.Signal.Name != "" && s.Time > 0 && s.Signal.Before >= s.Time:
		return "signal", fmt.Errorf("signal %s would come as the task starts, since its time limit is %s", s.Signal, FormatDuration(s.Time))
	case s.Backfill && !s.Preemptible:
		return "backfill", errors.New("backfill work may be evicted, so it cannot be preemptible: false")
	case slices.Contains(s.GPUModels, ""):
		return "gpu_model", errors.New("gpu_model cannot be empty")
	}
	if err := validatePartName("stage", s.Name); err != nil {
		return "name", err
	}
	if err := s.validateEnv(); err != nil {
		return "env", err
	}
	if err := s.validateSlurm(); err != nil {
		return "slurm", err
	}
	if key, err := s.Image.validate(); err != nil {
		return key, err
	}
	if err := s.validateOutputs(); err != nil {
		return "outputs", err
	}
	if key, err := s.Sweep.validate(); err != nil {
		return key, err
	}
	if err := s.validateOnly(); err != nil {
		return "only", err
	}
	if len(s.Roles) > 0 {
		if err := s.validateRoles(); err != nil {
			return "roles", err
		}
	} else if err := s.Resources.Validate(); err != nil {
		return "resources", err
	}
	for _, check := range []func() (string, error){s.validateElastic, s.validateTopology, s.validateExitCodes} {
		if key, err := check(); err != nil {
			return key, err
		}
	}
	switch {
	case s.Interactive() && (s.Gang || s.Tasks() > 1) && !s.HasSoleLeader():
		return "tasks", errors.New("an interactive job has one task, and is no gang unless its first role is a leader of one task")
	case s.Interactive() && s.Gang && !s.NoRequeue:
		return "gang", errors.New("an interactive gang is never started again, so it needs no_requeue")
	case s.Interactive() && s.Retries > 0:
		return "retries", errors.New("an interactive task is never started again, so it takes no retries")
	case s.Interactive() && s.RequeueOnTimeout:
		return "on_timeout", errors.New("an interactive task is never started again, so it cannot be requeued")
	case s.Gang && s.Tasks() > MaxGangMembers:
		return "gang", fmt.Errorf("a gang of %d members is more than the limit of 10,000", s.Tasks())
	case s.Gang && s.Sweep.Array.MaxRunning > 0:
		return "array", errors.New("a gang starts all at once, so its array cannot have a % limit")
	case s.Gang && s.Sweep.MaxRunning > 0:
		return "max_running", errors.New("a gang starts all at once, so it cannot have max_running")
	case (s.OnePerNode || s.NoRequeue && !s.Interactive()) && slices.ContainsFunc(s.Roles, func(role Role) bool { return role.RestartAlone }):
		return "roles", errors.New("a role that restarts alone goes with neither one_per_node nor no_requeue")
	}
	return "", nil
}

func (s *Stage) validateEnv() error {
	if len(s.Env) == 0 && len(s.UnsetEnv) == 0 {
		return nil
	}
	for _, name := range append(slices.Sorted(maps.Keys(s.Env)), s.UnsetEnv...) {
		if name == "" || strings.Contains(name, "=") {
			return fmt.Errorf("%q is not the name of an environment variable", name)
		}
		if err := refuseNUL("env", name, s.Env[name]); err != nil {
			return err
		}
	}
	return nil
}

func (s *Stage) validateRoles() error {
	switch {
	case !s.Gang:
		return errors.New("only a gang has roles: add gang: true")
	case len(s.Command) > 0 || len(s.Sweep.keys()) > 0:
		return errors.New("with roles, command and tasks belong to each role, not to the stage")
	}
	seen := map[string]bool{}
	for _, role := range s.Roles {
		if err := validatePartName("role", role.Name); err != nil {
			return err
		}
		switch {
		case seen[role.Name]:
			return fmt.Errorf("two roles are named %s", role.Name)
		case role.Tasks < 1 || role.Tasks > MaxGangMembers:
			return fmt.Errorf("role %s: tasks must lie between 1 and the limit of 10,000", role.Name)
		case role.Leader && role.RestartAlone:
			return fmt.Errorf("role %s: a leader's exit ends the gang, so it cannot restart alone", role.Name)
		}
		if err := role.Resources.Validate(); err != nil {
			return fmt.Errorf("role %s: %w", role.Name, err)
		}
		seen[role.Name] = true
	}
	return nil
}

// keys returns the job file's keys for the fields of s that are set.
func (s Sweep) keys() []string {
	var keys []string
	for i, size := range []int{s.Count, len(s.Array.Ranges), len(s.Matrix), len(s.Lines), len(s.Columns)} {
		if size != 0 {
			keys = append(keys, []string{"tasks", "array", "matrix", "each_line", "each_row"}[i])
		}
	}
	return keys
}

func (s Sweep) validate() (key string, err error) {
	keys := s.keys()
	switch {
	case len(keys) == 0:
		return "", nil
	case len(keys) > 1:
		return keys[1], fmt.Errorf("%s and %s each say which tasks to run: keep one", keys[0], keys[1])
	case s.Count < 0:
		return "tasks", errors.New("tasks must be at least 1")
	}
	s.Only = Array{}
	err = errors.Join(s.Array.validate(), validateAxes("matrix", s.Matrix), validateAxes("each_row", s.Columns), refuseNUL("a line", s.Lines...))
	switch {
	case err != nil:
	case s.Len() > MaxTasks:
		err = tooManyTasks(s.Len())
	case slices.ContainsFunc(s.Columns, func(column Axis) bool { return len(column.Values) != s.Len() }):
		err = errors.New("each_row: the columns differ in length")
	}
	return keys[0], err
}

func (s *Stage) validateOnly() error {
	only, whole := s.Sweep.Only, s.Sweep
	whole.Only = Array{}
	switch {
	case len(only.Ranges) == 0:
		return nil
	case s.Gang:
		return errors.New("a gang runs whole, so it cannot have only")
	case len(whole.Array.Ranges) > 0:
		return errors.New("array and only each list indices: keep one")
	case only.MaxRunning > 0:
		return errors.New("only takes no % limit: use max_running")
	}
	if err := only.validate(); err != nil {
		return err
	}
	for _, r := range only.Ranges {
		if last := r.First + (r.len()-1)*r.Step; last >= whole.Len() {
			return fmt.Errorf("only: there is no task %d, since the last is %d", last, whole.Len()-1)
		}
	}
	return nil
}

// validateAxes checks the axes or the columns that stand under a key.
func validateAxes(key string, axes []Axis) error {
	seen := map[string]string{}
	for _, axis := range axes {
		variable := ParamVariable(axis.Name)
		switch {
		case !axisNamePattern().MatchString(axis.Name):
			return fmt.Errorf("%s: %q is not a name: use letters, digits, - and _", key, axis.Name)
		case axis.Name == IndexParam:
			return fmt.Errorf("%s: {index} is the task's own number, so choose another name", key)
		case seen[variable] != "":
			return fmt.Errorf("%s: %s and %s would both set %s", key, seen[variable], axis.Name, variable)
		case len(axis.Values) == 0:
			return fmt.Errorf("%s: %s has no values", key, axis.Name)
		}
		if err := refuseNUL("a value of "+key, axis.Values...); err != nil {
			return err
		}
		seen[variable] = axis.Name
	}
	return nil
}

// validatePartName refuses what would not survive in JOB.STAGE.TASK on a command line.
func validatePartName(kind, name string) error {
	foreign := func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsNumber(r) && r != '_' && r != '-' }
	if name == "" || name[0] == '-' || len(name) > MaxNameBytes || strings.ContainsFunc(name, foreign) {
		return fmt.Errorf("%q is not a name for a %s: use up to %d letters, digits, - and _", name, kind, MaxNameBytes)
	}
	return nil
}

func refuseNUL(what string, texts ...string) error {
	if slices.ContainsFunc(texts, func(text string) bool { return strings.Contains(text, "\x00") }) {
		return fmt.Errorf("%s holds a NUL byte, which no program can be given", what)
	}
	return nil
}

func tooManyTasks(n int) error {
	return fmt.Errorf("%d tasks are more than the limit of 10 million a job", n)
}
