package launch

import (
	"path/filepath"

	"github.com/allot/allot/internal/protocol/taskenv"
	"github.com/allot/allot/internal/protocol/wire"
)

// Worker is what a worker knows of a launch and its server does not.
type Worker struct {
	// Container is set if the node gives tasks its own environment and directory.
	Container *Container
	// SnapshotDir is the attempt's copy of its job's snapshot, if the job has one.
	SnapshotDir string
	// InputsDir has the files of earlier stages, if there are any such stages.
	InputsDir string
	// ShowGPUs sets the variables that show a task just the GPUs at some addresses.
	ShowGPUs func(env *taskenv.Env, addresses []string)
	// Fence is nil unless the task is behind one. It then takes the place of ShowGPUs.
	Fence Fence
	// LimitGPU adds to env the variables that keep a task within its share of the GPU at some addresses.
	LimitGPU func(env *taskenv.Env, addresses []string)
}

// Container is the environment and the directory of a worker that runs in an image.
type Container struct {
	Env *taskenv.Env
	Dir string
}

// Complete takes the worker's steps, which change launch.
func (w Worker) Complete(launch *wire.Launch) {
	a := assembly{launch: launch, worker: &w}
	a.takeSteps(onWorker)
}

// Supervisor is what only an attempt's supervisor knows of its launch.
type Supervisor struct {
	User, Home string // of the Unix user who runs the task; empty if unknown
	Binary     string // the path of allot
	Address    string // the value of taskenv.Supervisor; empty if the task has no way to it
	Report     string // the value of taskenv.Report
	Port       int32  // of a gang's rendezvous
	Image      *Image // nil unless the task runs in one
	// ReservePort finds a free port for a task that is in no gang, and keeps it from others.
	ReservePort func() (int32, error)

	// The last two are set for an allocation of Slurm's.
	SlurmCommands  string             // a folder with srun and the like
	NameAllocation func(*taskenv.Env) // sets Slurm's variables
}

// Complete takes the supervisor's steps, which change launch. Some look at files, so the
// caller must have just the rights of the task's user.
func (s Supervisor) Complete(launch *wire.Launch) error {
	a := assembly{launch: launch, supervisor: &s}
	a.takeSteps(onSupervisor)
	return a.err
}

// adoptContainer gives a task its container's directory and variables, in place of its submitter's.
func (a *assembly) adoptContainer() {
	container, launch := a.worker.Container, a.launch
	if container == nil {
		return
	}
	if !filepath.IsAbs(launch.Dir) {
		launch.Dir = filepath.Join("/", container.Dir, launch.Dir)
	}
	if launch.Snapshot != nil && launch.Output != "" && !filepath.IsAbs(launch.Output) { // the copy does not last
		launch.Output = filepath.Join("/", container.Dir, launch.Output)
	}
	a.supply("PWD", launch.Dir)
	for _, name := range container.Env.Names() {
		if value, _ := container.Env.Lookup(name); !isForeignRank(name) && launch.Image == nil {
			a.supply(name, value)
		}
	}
}

// nameUser sets the user's name and home, unless the task has them already.
func (a *assembly) nameUser() {
	s := a.supervisor
	if s.Home != "" {
		a.supply("HOME", s.Home)
	}
	if s.User != "" {
		a.supply("USER", s.User)
		a.supply("LOGNAME", s.User)
	}
}

// nameSupervisor tells a task how to reach allot.
func (a *assembly) nameSupervisor() {
	a.env.Set("ALLOT_BIN", a.supervisor.Binary)
	if a.supervisor.Report != "" {
		a.env.Set(taskenv.Report, a.supervisor.Report)
	}
	if a.supervisor.Address != "" {
		a.env.Set(taskenv.Supervisor, a.supervisor.Address)
	}
}
