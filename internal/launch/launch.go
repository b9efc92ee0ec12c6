// Package launch spells out for a worker what the core has decided: an attempt's
// command, directory and environment, and how a gang's members find each other.
package launch

import (
	"cmp"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/allot/allot/internal/job"
	"github.com/allot/allot/internal/resource"
	"github.com/allot/allot/internal/sched"
	"github.com/allot/allot/internal/wire"
)

// Order returns the message for an order.
func Order(order *sched.Order) *wire.Order { return orderToWire(order, false) }

// OrderInContainer is Order for a node that gives tasks its own environment and directory.
// The launch has neither the submitter's, and its directory may be relative.
func OrderInContainer(order *sched.Order) *wire.Order { return orderToWire(order, true) }

func orderToWire(order *sched.Order, container bool) *wire.Order {
	message := &wire.Order{Attempt: int64(order.Attempt.ID), Grace: durationpb.New(order.Attempt.Grace)}
	if order.Time > 0 {
		message.TimeLimit = durationpb.New(order.Time)
	}
	if order.Launch == nil {
		message.Note = order.Attempt.Note
	} else {
		message.Launch = launchToWire(&order.Attempt, order.Launch, container)
	}
	return message
}

// launchToWire spells out what an attempt runs, where, and with which environment.
func launchToWire(attempt *sched.AttemptRecord, launch *sched.Launch, container bool) *wire.Launch {
	stage := &launch.Spec.Stages[attempt.Stage]
	role := stage.RoleOf(attempt.Ordinal)
	expand := stage.Expander(attempt.Ordinal)
	message := &wire.Launch{
		User:             launch.Owner.Name,
		Dir:              workingDir(launch.Spec, stage),
		Output:           expand(stage.Output),
		Umask:            launch.Spec.Umask,
		StopOnDisconnect: stage.StopOnDisconnect,
		Stdin:            stage.Interactive(),
		Terminal:         stage.Terminal,
		Limits:           limitsToWire(role.Resources, attempt.Devices),
	}
	for _, arg := range role.Command {
		message.Args = append(message.Args, expand(arg))
	}
	for _, grant := range attempt.Devices {
		message.Devices = append(message.Devices, &wire.Device{Name: string(grant.Name), Address: grant.Address, Uuid: grant.UUID})
	}

	if container {
		message.Dir = stage.Cwd
	}
	if launch.Spec.Snapshot != "" {
		moveIntoCopy(message, launch.Spec, stage)
	}

	var env *environment
	switch {
	case container:
		env = &environment{positions: map[string]int{}}
	case stage.CleanEnv:
		env = newEnvironment(0) // the node adds HOME, USER and LOGNAME
	default:
		env = inheritedEnvironment(launch.Spec.Environ)
	}
	fitToRequest(env, role, attempt.Devices)
	if filepath.IsAbs(message.Dir) {
		env.set("PWD", message.Dir)
	}
	if !container {
		env.set(SubmitDirVariable, cmp.Or(launch.Spec.Dir, "/"))
	}
	for _, name := range slices.Sorted(maps.Keys(stage.Env)) {
		env.set(name, expand(stage.Env[name]))
	}
	setTaskVariables(env, attempt, stage)
	setDeviceVariables(env, attempt.Devices)
	if stage.Gang {
		member := member{launch.Members, attempt.Ordinal, role}
		member.setVariables(env)
		message.Rendezvous = &wire.Rendezvous{Host: member.meetingHost(), Port: int32(launch.Port)}
	}
	message.Env = env.entries
	return message
}

func workingDir(spec *job.Spec, stage *job.Stage) string {
	if filepath.IsAbs(stage.Cwd) {
		return filepath.Clean(stage.Cwd)
	}
	return filepath.Join(cmp.Or(spec.Dir, "/"), stage.Cwd)
}

func setTaskVariables(env *environment, attempt *sched.AttemptRecord, stage *job.Stage) {
	env.set("ALLOT_JOB", itoa(attempt.Job))
	env.set("ALLOT_STAGE", stage.Name)
	env.set("ALLOT_TASK", itoa(attempt.Index))
	env.set("ALLOT_ATTEMPT", itoa(attempt.Number))
	env.set("ALLOT_NODE", attempt.Node)
	for _, param := range stage.Sweep.Params(attempt.Ordinal) {
		env.set(job.ParamVariable(param.Name), param.Value)
	}
}

func setDeviceVariables(env *environment, grants []resource.Grant) {
	for i, grant := range grants {
		if i == 0 || grants[i-1].Name != grant.Name {
			variable := DeviceVariable(grant.Name)
			env.set(variable, strings.Join(addresses(grants, grant.Name), ","))
			env.set(variable+shareSuffix, grant.Amount.String())
		}
	}
	gpus := addresses(grants, resource.GPU)
	env.set(visibleGPUs, strings.Join(gpus, ",")) // empty hides every GPU; unset would show them all
	if len(gpus) > 0 {
		env.set("CUDA_DEVICE_ORDER", "PCI_BUS_ID") // number them as nvidia-smi does
	}
}

func addresses(grants []resource.Grant, name resource.Name) (list []string) {
	for _, grant := range grants {
		if grant.Name == name {
			list = append(list, grant.Address)
		}
	}
	return list
}

func itoa[N ~int | ~int64](n N) string { return strconv.FormatInt(int64(n), 10) }

// DeviceVariable names the variable that lists the addresses of a task's devices of one kind.
func DeviceVariable(name resource.Name) string {
	return "ALLOT_" + strings.ToUpper(strings.ReplaceAll(string(name), "-", "_"))
}
