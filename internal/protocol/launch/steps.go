package launch

import (
	"github.com/allot/allot/internal/protocol/taskenv"
	"github.com/allot/allot/internal/protocol/wire"
)

// steps is all that goes into a launch, in order. Each step sees, and may overrule,
// what those before it have done. Nothing else edits a launch's environment.
var steps = []step{
	{onServer, (*assembly).describeProcess},
	{onServer, (*assembly).passProcessLimits},
	{onServer, (*assembly).describeImage},
	{onServer, (*assembly).chooseDirectory},
	{onServer, (*assembly).describeFiles},
	{onServer, (*assembly).inheritEnvironment},
	{onServer, (*assembly).leaveHostEnvironment},
	{onServer, (*assembly).fitToRequest},
	{onServer, (*assembly).unbufferPython},
	{onServer, (*assembly).nameDirectories},
	{onServer, (*assembly).applyJobEnv},
	{onServer, (*assembly).nameTask},
	{onServer, (*assembly).grantDevices},
	{onServer, (*assembly).describeAllocation},
	{onServer, outsideAllocations((*assembly).joinGang)},
	{onServer, outsideAllocations((*assembly).guideTorchrun)},
	{onServer, outsideAllocations((*assembly).guideLightning)},

	{onWorker, (*assembly).adoptContainer},
	{onWorker, (*assembly).enterSnapshot},
	{onWorker, (*assembly).nameInputs},
	{onWorker, (*assembly).showGPUs},
	{onWorker, (*assembly).limitGPU},

	{onSupervisor, (*assembly).replaceMissingPlaces},
	{onSupervisor, (*assembly).adoptImage},
	{onSupervisor, (*assembly).nameUser},
	{onSupervisor, (*assembly).extendNodeValues},
	{onSupervisor, (*assembly).findDriver},
	{onSupervisor, (*assembly).nameSupervisor},
	{onSupervisor, outsideAllocations((*assembly).namePort)},
	{onSupervisor, outsideAllocations((*assembly).giveTorchrunAPort)},
	{onSupervisor, outsideAllocations((*assembly).suitProgram)},
	{onSupervisor, (*assembly).meetElastically},
	{onSupervisor, (*assembly).enterAllocation},
	{onSupervisor, (*assembly).offerSlurmCommands},

	{forStepTask, (*assembly).takeNodeVariables},
	{forStepTask, (*assembly).showStepGPUs},
	{forStepTask, (*assembly).replaceMissingPlaces},
	{forStepTask, (*assembly).nameUser},
	{forStepTask, (*assembly).offerSlurmCommands},
}

// A step is taken by the first process that knows enough for it, as the launch goes from the server to
// the worker to the supervisor.
type step struct {
	where process
	take  func(*assembly)
}

type process int

const (
	onServer process = iota
	onWorker
	onSupervisor
	forStepTask // on the supervisor again, for each task that srun starts in an allocation
)

// assembly is a launch in the making. Of task, worker and supervisor, only that of the
// present process is set.
type assembly struct {
	launch *wire.Launch
	env    *taskenv.Env // stands for launch.Env until the process has taken its steps
	err    error        // why the task cannot start; only the supervisor's steps set it

	task       *task
	worker     *Worker
	supervisor *Supervisor

	stepTask *stepTask // set beside supervisor, for a task of srun's
}

// takeSteps takes the steps of one process.
func (a *assembly) takeSteps(where process) {
	if a.env == nil {
		a.env = taskenv.Parse(a.launch.Env)
	}
	for _, step := range steps {
		if step.where == where {
			step.take(a)
		}
	}
	a.launch.Env = a.env.Entries()
}
