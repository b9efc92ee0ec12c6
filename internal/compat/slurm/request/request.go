// Package request turns the options of sbatch, srun or salloc into the job that holds the allocation.
//
// names.go finds what a site's names mean on this cluster, with constraint.go for features and GPU
// types. layout.go chooses the number of nodes, and what each must give.
package request

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/compat/slurm/filename"
	"github.com/allot/allot/internal/compat/slurm/option"
	"github.com/allot/allot/internal/compat/slurm/site"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/resource"
)

// Call is a request for an allocation.
type Call struct {
	*option.Options
	Site *allotv1.GetSiteResponse

	Script  string   // empty for srun and salloc
	Argv    []string // the script's path and its arguments, or the command
	Dir     string   // the caller's working directory
	Host    string
	Environ []string

	Include, Excluded []string // the nodes of --nodelist and --exclude
}

// builder holds what is known so far about the job that a Call becomes.
type builder struct {
	Call
	spec       *job.Spec
	stage      job.Stage
	candidates []*allotv1.Node // those that the stage's rules allow
	notes      []string
	unknown    []string // the options whose names mean nothing here, as they were typed
}

// Spec returns the job, and notes of what was passed over. The caller adds the job's dependencies, its
// umask and its process limits.
func (c Call) Spec() (*job.Spec, []string, error) {
	b := &builder{Call: c, stage: job.NewStage("main")}
	b.spec = &job.Spec{
		Name: b.name(), Priority: c.Priority, Dir: c.Dir, Environ: c.Environ, NotBefore: c.Begin, Paused: c.Hold,
		AnyDependency: c.Dependencies.Any, Singleton: c.Dependencies.Singleton, Notify: b.notify(),
	}
	if filepath.IsAbs(c.Chdir) {
		b.spec.Dir = filepath.Clean(c.Chdir)
	} else if c.Chdir != "" {
		b.spec.Dir = filepath.Join(c.Dir, c.Chdir)
	}
	b.describe()
	if err := b.resolveNames(); err != nil {
		return nil, nil, err
	}
	if err := b.layOut(); err != nil {
		return nil, nil, err
	}
	if err := b.addStages(); err != nil {
		return nil, nil, err
	}
	return b.spec, b.notes, b.spec.Validate()
}

func (b *builder) note(format string, args ...any) {
	b.notes = append(b.notes, fmt.Sprintf(format, args...))
}

func (b *builder) name() string {
	name := cmp.Or(b.JobName, filepath.Base(b.Argv[0]))
	return strings.ToValidUTF8(name[:min(len(name), job.MaxNameBytes)], "")
}

func (b *builder) notify() job.Notify {
	has := func(types ...string) bool {
		return slices.ContainsFunc(b.MailTypes, func(t string) bool { return slices.Contains(types, t) })
	}
	if b.MailUser != "" && len(b.MailTypes) > 0 {
		b.note("--mail-user has no effect in allot: the server file says where a user's messages go")
	}
	if has("REQUEUE") && !has("INVALID_DEPEND") { // ALL has both, and needs no note
		b.note("--mail-type=REQUEUE has no effect in allot")
	}
	return job.Notify{Start: has("BEGIN"), End: has("END"), Failure: has("FAIL", "TIME_LIMIT", "INVALID_DEPEND")}
}

// describe fills in what does not depend on the cluster.
func (b *builder) describe() {
	stage := &b.stage
	stage.Time, stage.Signal, stage.Exclusive, stage.Image = b.Time, b.Signal, b.Exclusive, b.Image
	stage.NoRequeue, stage.Immediate = b.NoRequeue || b.Script == "", b.Immediate && b.ImmediateWait == 0
	if stage.Signal.Name != "" && b.Time > 0 && stage.Signal.Before >= b.Time {
		stage.Signal.Before = b.Time / 2
		b.note("--signal would come as the job starts, so it is sent halfway to the time limit")
	}
	stage.Slurm = &job.Slurm{
		Script: b.Script, Tasks: b.Tasks, TasksPerNode: b.TasksPerNode, CPUsPerTask: b.CPUsPerTask, GPUsPerTask: b.GPUsPerTask.Amount.Wholes(),
		SignalShell: b.SignalsShell, QOS: b.QOS, Constraint: b.Constraint, Comment: b.Comment, Variables: b.variables(),
	}
	if b.Script == "" {
		return // the files and the exported variables are those of srun's step
	}
	output := filename.DefaultOutput
	if len(b.Array.Ranges) > 0 {
		output = filename.DefaultArrayOutput
	}
	slurm := stage.Slurm
	slurm.Input, slurm.Output, slurm.Error, slurm.OpenMode = file(b.Input), file(cmp.Or(b.Output, output)), file(b.Error), job.OpenMode(b.OpenMode)
	b.spec.Environ = b.Export.Apply(b.Environ)
}

// Reexport returns the variables that a job of sbatch's gets if it is submitted again, from environ. Its
// --export chooses among them and adds to them, as it did the first time.
func Reexport(slurm *job.Slurm, environ []string) ([]string, error) {
	text, given := slurm.Variables["SLURM_EXPORT_ENV"]
	if !given {
		return environ, nil
	}
	export, err := option.ParseExport(text)
	return export.Apply(environ), err
}

func file(pattern string) string {
	if strings.EqualFold(pattern, "none") {
		return "/dev/null"
	}
	return pattern
}

// variables returns those of Slurm's that only repeat the submission.
func (b *builder) variables() map[string]string {
	gpus := func(g option.Gres) string { return strings.TrimPrefix(g.Model+":"+g.Amount.String(), ":") }
	all := map[string]string{"SLURM_SUBMIT_DIR": b.Dir, "SLURM_SUBMIT_HOST": b.Host, "SLURM_CLUSTER_NAME": site.Cluster}
	for _, v := range []struct{ option, name, value string }{
		{"gpus", "GPUS", gpus(b.GPUs)},
		{"gpus-per-node", "GPUS_PER_NODE", gpus(b.GPUsPerNode)},
		{"gpus-per-socket", "GPUS_PER_SOCKET", gpus(b.GPUsPerSocket)},
		{"gpus-per-task", "GPUS_PER_TASK", gpus(b.GPUsPerTask)},
		{"cpus-per-gpu", "CPUS_PER_GPU", strconv.Itoa(b.CPUsPerGPU)},
		{"ntasks-per-gpu", "NTASKS_PER_GPU", strconv.Itoa(b.TasksPerGPU)},
		{"gpu-bind", "GPU_BIND", b.GPUBinding.Text},
		{"overcommit", "OVERCOMMIT", "1"},
		{"distribution", "DISTRIBUTION", b.Distribution},
		{"export", "EXPORT_ENV", b.Export.Text},
		{"open-mode", "OPEN_MODE", b.OpenMode[:min(len(b.OpenMode), 1)]},
		{"dependency", "JOB_DEPENDENCY", b.Dependencies.Text},
	} {
		if b.Given(v.option) && v.value != "" {
			all["SLURM_"+v.name] = v.value
		}
	}
	if b.Memory.Size > 0 {
		name := map[option.Unit]string{option.PerNode: "NODE", option.PerCPU: "CPU", option.PerGPU: "GPU"}[b.Memory.Per]
		all["SLURM_MEM_PER_"+name] = strconv.FormatInt(int64(b.Memory.Size), 10)
	}
	return all
}

// assign gives the stage its command, and a request for each node.
func (b *builder) assign(requests []resource.Request) {
	stage := &b.stage
	if len(requests) == 1 {
		stage.Command, stage.Resources = b.Argv, requests[0]
		return
	}
	stage.Gang, stage.OnePerNode = true, true
	stage.Roles = []job.Role{{Name: "first", Command: b.Argv, Tasks: 1, Resources: requests[0], Leader: true}}
	for _, request := range requests[1:] {
		if last := &stage.Roles[len(stage.Roles)-1]; !last.Leader && maps.Equal(last.Resources.Vector(), request.Vector()) {
			last.Tasks++
		} else {
			stage.Roles = append(stage.Roles, job.Role{Name: fmt.Sprint("others-", len(stage.Roles)), Command: b.Argv, Tasks: 1, Resources: request})
		}
	}
}

// addStages gives the job its stage or, for an array of gangs, one for each element.
func (b *builder) addStages() error {
	b.spec.NumberTasks = len(b.Array.Ranges) > 0
	if !b.stage.Gang || !b.spec.NumberTasks {
		b.stage.Sweep.Array = b.Array
		b.spec.Stages = []job.Stage{b.stage}
		return nil
	}
	_, count := b.Array.Indices(0)
	if count > job.MaxStages {
		return fmt.Errorf("an array whose elements have several nodes can have 1,000 elements, and this has %d", count)
	}
	if slices.ContainsFunc(b.Dependencies.On, func(d option.Dependency) bool { return d.Kind == "aftercorr" }) {
		return errors.New("--dependency: not supported: aftercorr in an array whose elements have several nodes; afterok waits for the whole array")
	}
	for place := range count {
		stage, slurm := b.stage, *b.stage.Slurm
		index, _ := b.Array.Indices(place)
		slurm.Array, slurm.Ordinal = b.Array, place
		stage.Name, stage.Slurm = fmt.Sprint("element-", index), &slurm
		if atOnce := b.Array.MaxRunning; atOnce > 0 && place >= atOnce {
			stage.After, stage.When = []string{b.spec.Stages[place-atOnce].Name}, job.WhenAlways
		}
		b.spec.Stages = append(b.spec.Stages, stage)
	}
	return nil
}
