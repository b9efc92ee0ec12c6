// Package convert translates between allot's own types and the API's messages. Its functions are named
// XToAPI and XFromAPI. Since the store keeps a job's spec as a message, stored.go also upgrades the
// specs that earlier releases wrote.
package convert

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"

	"google.golang.org/protobuf/types/known/durationpb"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/resource"
)

// soleStage is the name of a job's only stage, if the job does not name it.
const soleStage = "main"

// SpecToAPI returns spec as a message, with every default written out. The message shares its lists and
// maps with spec.
func SpecToAPI(spec *job.Spec) *allotv1.JobSpec {
	message := &allotv1.JobSpec{
		Name:        spec.Name,
		Queue:       spec.Queue,
		Priority:    spec.Priority,
		AfterJobs:   Numbers[int64](spec.AfterJobs),
		MaxFailures: clamp(spec.MaxFailures),
		Environ:     spec.Environ,
		Dir:         spec.Dir,
		Umask:       spec.Umask,
		Snapshot:    spec.Snapshot,
		InputsFrom:  int64(spec.InputsFrom),
		Completes:   int64(spec.Completes),
		Revision:    specRevision,
		NumberTasks: spec.NumberTasks,

		ProcessLimits: rekeyed[string](spec.ProcessLimits),
	}
	if n := spec.Notify; n != (job.Notify{}) {
		message.Notify = &allotv1.Notify{Start: n.Start, End: n.End, Failure: n.Failure}
	}
	writeConditions(message, spec)
	for i := range spec.Stages {
		message.Stages = append(message.Stages, stageToAPI(&spec.Stages[i]))
	}
	return message
}

// SpecFromAPI returns the job that a message describes, with defaults for what
// is unset. It fails only on text that does not parse; see job.Spec.Validate.
func SpecFromAPI(message *allotv1.JobSpec) (*job.Spec, error) {
	spec := &job.Spec{
		Name:        message.GetName(),
		Queue:       message.GetQueue(),
		AfterJobs:   Numbers[job.ID](message.GetAfterJobs()),
		MaxFailures: int(message.GetMaxFailures()),
		Environ:     message.GetEnviron(),
		Dir:         message.GetDir(),
		Snapshot:    message.GetSnapshot(),
		InputsFrom:  job.ID(message.GetInputsFrom()),
		Completes:   job.ID(message.GetCompletes()),
		NumberTasks: message.GetNumberTasks(),

		ProcessLimits: rekeyed[job.ProcessLimit](message.GetProcessLimits()),
	}
	if message != nil {
		spec.Priority, spec.Umask = message.Priority, message.Umask
	}
	if n := message.GetNotify(); n != nil {
		spec.Notify = job.Notify{Start: n.Start, End: n.End, Failure: n.Failure}
	}
	if err := readConditions(spec, message); err != nil {
		return nil, err
	}
	for _, m := range message.GetStages() {
		stage, err := stageFromAPI(m)
		if stage.Name == "" && len(message.Stages) == 1 {
			stage.Name = soleStage
		}
		if err != nil {
			return nil, fmt.Errorf("stage %s: %w", stage.Name, err)
		}
		spec.Stages = append(spec.Stages, stage)
	}
	return spec, nil
}

func stageToAPI(stage *job.Stage) *allotv1.StageSpec {
	message := &allotv1.StageSpec{
		Name:           stage.Name,
		After:          stage.After,
		When:           whens[stage.When],
		MinTasks:       clamp(stage.MinTasks),
		Same:           stage.Same,
		PreferSame:     stage.PreferSame,
		NoRetryOn:      Numbers[int32](stage.NoRetryOn),
		RequeueOn:      Numbers[int32](stage.RequeueOn),
		MaxRunning:     clamp(stage.Sweep.MaxRunning),
		Nodes:          stage.Nodes,
		ExcludeNodes:   stage.ExcludeNodes,
		OnePerNode:     stage.OnePerNode,
		Exclusive:      stage.Exclusive,
		NoRequeue:      stage.NoRequeue,
		Command:        stage.Command,
		Resources:      requestToAPI(stage.Resources),
		Tasks:          int64(stage.Sweep.Count),
		Array:          stage.Sweep.Array.String(),
		Lines:          stage.Sweep.Lines,
		Matrix:         axesToAPI(stage.Sweep.Matrix),
		Columns:        axesToAPI(stage.Sweep.Columns),
		Only:           stage.Sweep.Only.String(),
		Gang:           stage.Gang,
		Partition:      stage.Partition,
		Require:        stage.Require,
		GpuModels:      stage.GPUModels,
		Env:            stage.Env,
		UnsetEnv:       stage.UnsetEnv,
		CleanEnv:       stage.CleanEnv,
		Cwd:            stage.Cwd,
		Output:         stage.Output,
		Outputs:        stage.Outputs,
		Image:          stage.Image.Ref,
		Mounts:         mountsToAPI(stage.Image.Mounts),
		Workdir:        stage.Image.Workdir,
		Stdin:          stage.Stdin,
		Terminal:       stage.Terminal,
		Piped:          stage.Piped,
		Retries:        clamp(stage.Retries),
		ChoseNoRetries: stage.ChoseNoRetries,
		MaxFailures:    clamp(stage.MaxFailures),
		Grace:          durationpb.New(stage.Grace),
		Preemptible:    new(stage.Preemptible),
		Backfill:       stage.Backfill,
		Immediate:      stage.Immediate,
		WaitForNodes:   stage.WaitForNodes,
		OnDisconnect:   onDisconnects[stage.OnDisconnect],
		Signal:         stage.Signal.String(),
		OnTimeout:      allotv1.OnTimeout_ON_TIMEOUT_FAIL,

		ReplacesInShell: stage.Sweep.ReplacesInShell,
		Slurm:           SlurmToAPI(stage.Slurm),
	}
	if stage.RequeueOnTimeout {
		message.OnTimeout = allotv1.OnTimeout_ON_TIMEOUT_REQUEUE
	}
	if stage.StallTimeout != 0 {
		message.StallTimeout = durationpb.New(stage.StallTimeout)
	}
	if stage.Time != 0 {
		message.Time = durationpb.New(stage.Time)
	}
	for _, role := range stage.Roles {
		message.Roles = append(message.Roles, RoleToAPI(role))
	}
	return message
}

func stageFromAPI(message *allotv1.StageSpec) (stage job.Stage, err error) {
	stage = job.Stage{
		Name:           message.Name,
		After:          message.After,
		Nodes:          message.Nodes,
		MinTasks:       int(message.MinTasks),
		Same:           message.Same,
		PreferSame:     message.PreferSame,
		StallTimeout:   message.StallTimeout.AsDuration(),
		NoRetryOn:      Numbers[int](message.NoRetryOn),
		RequeueOn:      Numbers[int](message.RequeueOn),
		ExcludeNodes:   message.ExcludeNodes,
		OnePerNode:     message.OnePerNode,
		Exclusive:      message.Exclusive,
		NoRequeue:      message.NoRequeue,
		Command:        message.Command,
		Sweep:          job.Sweep{Count: int(message.Tasks), Lines: message.Lines, ReplacesInShell: message.ReplacesInShell},
		Gang:           message.Gang,
		Partition:      message.Partition,
		Require:        message.Require,
		GPUModels:      message.GpuModels,
		Env:            message.Env,
		UnsetEnv:       message.UnsetEnv,
		CleanEnv:       message.CleanEnv,
		Cwd:            message.Cwd,
		Output:         message.Output,
		Outputs:        message.Outputs,
		Stdin:          message.Stdin,
		Terminal:       message.Terminal,
		Piped:          message.Piped,
		Retries:        int(message.Retries),
		ChoseNoRetries: message.ChoseNoRetries,
		MaxFailures:    int(message.MaxFailures),
		Time:           message.Time.AsDuration(),
		Grace:          job.DefaultGrace,
		Preemptible:    message.Preemptible == nil || *message.Preemptible,
		Backfill:       message.Backfill,
		Immediate:      message.Immediate,
		WaitForNodes:   message.WaitForNodes,
	}
	stage.Sweep.MaxRunning = int(message.MaxRunning)
	stage.When, err = choiceFromAPI[job.When]("when", whens, message.When)
	if err != nil {
		return stage, err
	}
	if err := readEnding(&stage, message); err != nil {
		return stage, err
	}
	stage.Image, err = imageFromAPI(message)
	if err != nil {
		return stage, err
	}
	stage.Slurm, err = SlurmFromAPI(message.Slurm)
	if err != nil {
		return stage, err
	}
	if message.Grace != nil {
		stage.Grace = message.Grace.AsDuration()
	}
	if message.Array != "" {
		stage.Sweep.Array, err = job.ParseArray(message.Array)
		if err != nil {
			return stage, err
		}
	}
	if message.Only != "" {
		stage.Sweep.Only, err = job.ParseArray(message.Only)
		if err != nil {
			return stage, err
		}
	}
	stage.Sweep.Matrix, stage.Sweep.Columns = axesFromAPI(message.Matrix), axesFromAPI(message.Columns)
	for _, m := range message.Roles {
		role, err := RoleFromAPI(m)
		if err != nil {
			return stage, err
		}
		stage.Roles = append(stage.Roles, role)
	}
	stage.Resources, err = requestFromAPI(message.Resources)
	return stage, err
}

func axesToAPI(axes []job.Axis) (messages []*allotv1.Axis) {
	for _, axis := range axes {
		messages = append(messages, &allotv1.Axis{Name: axis.Name, Values: axis.Values})
	}
	return messages
}

func axesFromAPI(messages []*allotv1.Axis) (axes []job.Axis) {
	for _, message := range messages {
		axes = append(axes, job.Axis{Name: message.Name, Values: message.Values})
	}
	return axes
}

// RoleToAPI returns the message for a role.
func RoleToAPI(role job.Role) *allotv1.RoleSpec {
	return &allotv1.RoleSpec{
		Name:         role.Name,
		Command:      role.Command,
		Tasks:        clamp(role.Tasks),
		Resources:    requestToAPI(role.Resources),
		Leader:       role.Leader,
		RestartAlone: role.RestartAlone,
		MinTasks:     optional[int32](role.MinTasks),
		InitialTasks: optional[int32](role.InitialTasks),
	}
}

// RoleFromAPI returns the role that a message describes, with defaults for what is unset.
func RoleFromAPI(m *allotv1.RoleSpec) (role job.Role, err error) {
	role = job.Role{
		Name: m.Name, Command: m.Command, Tasks: cmp.Or(int(m.Tasks), 1), Leader: m.Leader, RestartAlone: m.RestartAlone,
		MinTasks: optional[int](m.MinTasks), InitialTasks: optional[int](m.InitialTasks),
	}
	role.Resources, err = requestFromAPI(m.Resources)
	if err != nil {
		return role, fmt.Errorf("role %s: %w", role.Name, err)
	}
	return role, nil
}

var onDisconnects = []allotv1.OnDisconnect{
	job.PauseOnDisconnect:    allotv1.OnDisconnect_ON_DISCONNECT_PAUSE,
	job.StopOnDisconnect:     allotv1.OnDisconnect_ON_DISCONNECT_STOP,
	job.ContinueOnDisconnect: allotv1.OnDisconnect_ON_DISCONNECT_CONTINUE,
}

// readEnding sets the keys that say how a stage's attempts are ended.
func readEnding(stage *job.Stage, message *allotv1.StageSpec) (err error) {
	stage.OnDisconnect, err = choiceFromAPI[job.OnDisconnect]("on_disconnect", onDisconnects, message.OnDisconnect)
	if err != nil {
		return err
	}
	if allotv1.OnTimeout_name[int32(message.OnTimeout)] == "" {
		return fmt.Errorf("on_timeout has no value %d", message.OnTimeout)
	}
	stage.RequeueOnTimeout = message.OnTimeout == allotv1.OnTimeout_ON_TIMEOUT_REQUEUE
	if message.Signal != "" {
		stage.Signal, err = job.ParseSignal(message.Signal)
	}
	return err
}

func requestToAPI(request resource.Request) *allotv1.Resources {
	message := &allotv1.Resources{
		Cpus: request.CPUs.String(), MemoryMib: int64(request.Memory), GpuMemoryMib: int64(request.GPUMemory), Devices: map[string]string{},
		ChoseOneCpu: request.ChoseOneCPU,
	}
	for _, device := range request.Devices {
		message.Devices[string(device.Name)] = device.Amount.String()
	}
	return message
}

func requestFromAPI(message *allotv1.Resources) (request resource.Request, err error) {
	request = job.DefaultRequest()
	request.ChoseOneCPU = message.GetChoseOneCpu()
	request.Memory, request.GPUMemory = resource.MiB(message.GetMemoryMib()), resource.MiB(message.GetGpuMemoryMib())
	if message.GetCpus() != "" {
		request.CPUs, err = resource.ParseAmount(message.Cpus)
		if err != nil {
			return request, fmt.Errorf("cpus: %w", err)
		}
	}
	amounts := resource.Vector{}
	for _, key := range slices.Sorted(maps.Keys(message.GetDevices())) {
		name, err := resource.ParseName(key)
		if err != nil {
			return request, err
		}
		if _, repeated := amounts[name]; repeated {
			return request, fmt.Errorf("%s is asked for twice", name)
		}
		amounts[name], err = resource.ParseAmount(message.Devices[key])
		if err != nil {
			return request, fmt.Errorf("%s: %w", name, err)
		}
	}
	for _, name := range amounts.Names() {
		if amounts[name] != 0 {
			request.Devices = append(request.Devices, resource.DeviceRequest{Name: name, Amount: amounts[name]})
		}
	}
	return request, nil
}

// choiceFromAPI returns the position of an enum's value among the choices. An unset value is the first.
func choiceFromAPI[Choice ~int, Enum ~int32](key string, choices []Enum, value Enum) (Choice, error) {
	at := slices.Index(choices, cmp.Or(value, choices[0]))
	if at < 0 {
		return 0, fmt.Errorf("%s has no value %d", key, value)
	}
	return Choice(at), nil
}

// Numbers converts a list of ids or other numbers, to or from the plain numbers of a message.
func Numbers[To, From ~int | ~int32 | ~int64](from []From) []To {
	var to []To
	for _, n := range from {
		to = append(to, To(n))
	}
	return to
}

// optional converts a count that may be unset.
func optional[To, From int | int32](from *From) *To {
	if from == nil {
		return nil
	}
	return new(To(clamp(int(*from))))
}

// rekeyed converts a map's keys, to or from the plain strings of a message.
func rekeyed[To, From ~string](from map[From]uint64) map[To]uint64 {
	if len(from) == 0 {
		return nil
	}
	to := make(map[To]uint64, len(from))
	for key, value := range from {
		to[To(key)] = value
	}
	return to
}

// clamp keeps a count that is too large for a message from wrapping round to a small one.
func clamp(n int) int32 { return int32(min(max(n, math.MinInt32), math.MaxInt32)) }
