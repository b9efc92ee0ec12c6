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
	{onServer, (*assembly).chooseDirectory},
	{onServer, (*assembly).inheritEnvironment},
	{onServer, (*assembly).fitToRequest},
	{onServer, (*assembly).unbufferPython},
	{onServer, (*assembly).nameDirectories},
	{onServer, (*assembly).applyJobEnv},
	{onServer, (*assembly).nameTask},
	{onServer, (*assembly).grantDevices},
	{onServer, (*assembly).joinGang},
	{onServer, (*assembly).guideTorchrun},
	{onServer, (*assembly).guideLightning},

	{onWorker, (*assembly).adoptContainer},
	{onWorker, (*assembly).enterSnapshot},
	{onWorker, (*assembly).nameInputs},
	{onWorker, (*assembly).showGPUs},
	{onWorker, (*assembly).limitGPU},

	{onSupervisor, (*assembly).replaceMissingPlaces},
	{onSupervisor, (*assembly).nameUser},
	{onSupervisor, (*assembly).extendNodeValues},
	{onSupervisor, (*assembly).nameSupervisor},
	{onSupervisor, (*assembly).namePort},
	{onSupervisor, (*assembly).giveTorchrunAPort},
	{onSupervisor, (*assembly).suitProgram},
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
)

// assembly is a launch in the making. Of the last three fields, only that of the
// present process is set.
type assembly struct {
	launch *wire.Launch
	env    *taskenv.Env // stands for launch.Env until the process has taken its steps
	err    error        // why the task cannot start; only the supervisor's steps set it

	task       *task
	worker     *Worker
	supervisor *Supervisor
}

// takeSteps takes the steps of one process.
func (a *assembly) takeSteps(where process) {
	a.env = taskenv.Parse(a.launch.Env)
	for _, step := range steps {
		if step.where == where {
			step.take(a)
		}
	}
	a.launch.Env = a.env.Entries()
}
