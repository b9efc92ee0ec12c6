// Package launch turns what the core has decided into a process to start: an attempt's
// command, directory and environment, and how a gang's members find each other.
// The server begins a launch, and the worker and the supervisor add what only they
// know. steps.go lists every step of all three, in order.
package launch

import (
	"slices"
	"strconv"
	"strings"
	"sync"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/protocol/taskenv"
	"github.com/allot/allot/internal/protocol/wire"
)

// Order returns the message for an order.
func Order(order *state.Order) *wire.Order { return orderToWire(order, site{}) }

// OrderOnOneHost is Order for a server that no other host can join.
func OrderOnOneHost(order *state.Order) *wire.Order { return orderToWire(order, site{oneHost: true}) }

// OrderInContainer is Order for a node that gives tasks its own environment and directory.
// The launch has neither the submitter's, and its directory may be relative.
func OrderInContainer(order *state.Order) *wire.Order {
	return orderToWire(order, site{container: true})
}

// site is what a launch depends on of the place where it runs.
type site struct {
	container bool // its node gives tasks its own environment and directory
	oneHost   bool // all nodes are on the server's host
}

func orderToWire(order *state.Order, where site) *wire.Order {
	message := &wire.Order{Attempt: int64(order.Attempt.ID), Grace: durationpb.New(order.Attempt.Grace)}
	if order.Time > 0 {
		message.TimeLimit = durationpb.New(order.Time)
	}
	if order.Launch == nil {
		message.Warn = order.Attempt.DesiredOutcome == job.OutcomeEvicted
		// The note goes into the task's log. One that a user has cancelled ends with its own output.
		if !strings.Contains(order.Attempt.Note, job.CancelledBy) {
			message.Note = order.Attempt.Note
		}
	} else {
		message.Launch = launchToWire(&order.Attempt, order.Launch, where)
	}
	return message
}

// task is what the server knows of an attempt.
type task struct {
	*state.Launch
	site

	attempt      *state.AttemptRecord
	stage        *job.Stage
	role         job.Role
	placeholders job.Placeholders // of its arguments and env
	nested       bool             // it has inherited the environment of another task
}

func newTask(attempt *state.AttemptRecord, launch *state.Launch, where site) *task {
	stage := &launch.Spec.Stages[attempt.Stage]
	return &task{
		Launch: launch, attempt: attempt, stage: stage, role: stage.RoleOf(attempt.Ordinal),
		placeholders: stage.Placeholders(attempt.Ordinal), site: where,
	}
}

// spareEnvs are empty. A new Env for each launch would be a third of all that a busy server allocates.
var spareEnvs = sync.Pool{New: func() any { return taskenv.Parse(nil) }}

// launchToWire takes the server's steps.
func launchToWire(attempt *state.AttemptRecord, launch *state.Launch, where site) *wire.Launch {
	a := assembly{launch: new(wire.Launch), env: spareEnvs.Get().(*taskenv.Env), task: newTask(attempt, launch, where)}
	a.takeSteps(onServer)
	a.env.Reset(nil)
	spareEnvs.Put(a.env)
	return a.launch
}

// describeProcess says what runs, as whom, and under which rules.
func (a *assembly) describeProcess() {
	t, launch := a.task, a.launch
	for _, arg := range t.role.Command {
		launch.Args = append(launch.Args, t.placeholders.Expand(arg))
	}
	launch.User, launch.Umask = t.Owner.Name, t.Spec.Umask
	if t.attempt.Ordinal == 0 {
		launch.Stdin, launch.Terminal = t.stage.Interactive(), t.stage.Terminal
	}
	if t.stage.ResizedBy(t.attempt.Ordinal) {
		launch.Resizes = int64(t.attempt.Job)
	}
	launch.Piped = t.stage.Piped && !launch.Stdin && t.stage.Output == ""
	request := t.role.Resources
	launch.Limits = &wire.Limits{Cpus: int64(request.CPUs), MemoryMib: int64(request.Memory), GpuShare: int64(gpuShare(t.attempt.Devices))}
	if signal := t.stage.Signal; signal.Name != "" {
		launch.Warning = &wire.Warning{Signal: signal.Name, Before: durationpb.New(signal.Before)}
	}
	if t.stage.StallTimeout > 0 {
		launch.StallTimeout = durationpb.New(t.stage.StallTimeout)
	}
	for _, code := range slices.Concat(t.stage.NoRetryOn, t.stage.RequeueOn) {
		launch.ChosenExitCodes = append(launch.ChosenExitCodes, int32(code))
	}
	launch.StopOnDisconnect = t.stage.Fenced()
	launch.PauseOnDisconnect = t.stage.Fenced() && t.stage.OnDisconnect == job.PauseOnDisconnect
}

// passProcessLimits hands on the submitter's limits, which the supervisor applies.
func (a *assembly) passProcessLimits() {
	limits := a.task.Spec.ProcessLimits
	if len(limits) == 0 {
		return
	}
	a.launch.ProcessLimits = make(map[string]uint64, len(limits))
	for name, soft := range limits {
		a.launch.ProcessLimits[string(name)] = soft
	}
}

// nameTask tells a task which one it is.
func (a *assembly) nameTask() {
	attempt, stage := a.task.attempt, a.task.stage
	a.env.Set("ALLOT_JOB", itoa(attempt.Job))
	a.env.Set("ALLOT_STAGE", stage.Name)
	a.env.Set("ALLOT_TASK", itoa(attempt.Index))
	a.env.Set("ALLOT_ATTEMPT", itoa(attempt.Number))
	a.env.Set("ALLOT_NODE", attempt.Node)
	for _, param := range stage.Sweep.Params(attempt.Ordinal) {
		a.env.Set(job.ParamVariable(param.Name), param.Value)
	}
}

func itoa[N ~int | ~int32 | ~int64](n N) string { return strconv.FormatInt(int64(n), 10) }
