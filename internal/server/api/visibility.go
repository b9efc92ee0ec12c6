package api

import (
	"sync"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// visibility says who is shown one field of a job.
type visibility int

const (
	toControllers visibility = iota // the job's owner, and the administrators of its queue and of the server
	toAll
	keysToControllers // for a map: controllers see its keys, and nobody sees its values
	toNobody
)

// visibilities classes every field of the messages that describe a job, and a test fails on
// any that it lacks. Text that an owner types for a task is never for all, since arguments
// often hold keys and private paths. Nor are notes, which can quote such text.
var visibilities = map[protoreflect.Name]map[visibility][]protoreflect.Name{
	"Job": {
		toAll:         {"id", "name", "user", "queue", "priority", "paused", "state", "exit_code", "counts", "stages", "submit_time", "start_time", "end_time", "time", "retry_time", "desired_state"},
		toControllers: {"note"},
	},
	"Stage":  {toAll: {"name", "state", "counts", "desired_state"}, toControllers: {"note"}},
	"Counts": {toAll: {"waiting", "running", "succeeded", "failed", "cancelled"}},
	"Attempt": {
		toAll:         {"id", "job", "stage", "task", "number", "node", "devices", "outcome", "exit_code", "start_time", "end_time", "use", "desired_outcome", "task_state"},
		toControllers: {"note", "params"},
	},
	"Param": {toControllers: {"name", "value"}},
	"Grant": {toAll: {"name", "address", "amount"}},
	"Use": {
		toAll:         {"cpu_time", "peak_memory_mib", "peak_gpu_memory_mib", "gpu_memory_limit_mib", "gpu_percent", "gpu_busy_time", "gpu_idle_time", "gpu_idle_for", "age", "cpus", "memory", "gpu", "fence"},
		toControllers: {"warning", "pull"},
	},
	"Fence": {toAll: {"kind", "lack"}},
	"Wait":  {toAll: {"stage", "tasks", "reason", "message", "estimate"}},

	"Estimate": {toAll: {"start_time", "earliest_time", "latest_time", "lack"}},
	"JobSpec": {
		toAll: {
			"name", "queue", "priority", "after_jobs", "max_failures", "stages", "revision", "inputs_from", "completes",
			"when", "dependencies", "any_dependency", "singleton", "not_before", "paused", "number_tasks", "notify",
		},
		toControllers: {"dir", "umask", "snapshot", "process_limits"},
		toNobody:      {"environ"},
	},
	"StageSpec": {
		toAll: {
			"name", "after", "resources", "tasks", "array", "gang", "roles", "partition", "require", "gpu_models",
			"clean_env", "replaces_in_shell", "retries", "chose_no_retries", "max_failures", "time", "grace", "signal", "on_timeout", "on_disconnect",
			"preemptible", "backfill", "immediate", "wait_for_nodes", "stdin", "terminal", "piped", "slurm", "only",
			"when", "max_running", "nodes", "exclude_nodes", "one_per_node", "exclusive", "no_requeue",
			"min_tasks", "same", "prefer_same", "stall_timeout", "no_retry_on", "requeue_on",
		},
		toControllers:     {"command", "matrix", "unset_env", "image", "mounts", "workdir", "cwd", "output", "outputs"},
		keysToControllers: {"env"},
		toNobody:          {"lines", "columns"},
	},
	"Notify":     {toAll: {"start", "end", "failure"}},
	"Dependency": {toAll: {"job", "element", "on", "delay"}},
	"SlurmSpec": {
		toAll: {
			"tasks", "tasks_per_node", "cpus_per_task", "gpus_per_task", "open_mode", "signal_shell",
			"partition", "account", "qos", "constraint", "array", "ordinal",
		},
		toControllers:     {"script", "input", "output", "error", "comment"},
		keysToControllers: {"variables"}, // one repeats --export, values and all
	},
	"RoleSpec":  {toAll: {"name", "tasks", "resources", "leader", "restart_alone", "min_tasks", "initial_tasks"}, toControllers: {"command"}},
	"Axis":      {toControllers: {"name", "values"}},
	"Resources": {toAll: {"cpus", "memory_mib", "devices", "gpu_memory_mib", "chose_one_cpu"}},
}

type fieldName struct{ message, field protoreflect.Name }

var visibilityByField = sync.OnceValue(func() map[fieldName]visibility {
	byField := map[fieldName]visibility{}
	for message, classes := range visibilities {
		for class, fields := range classes {
			for _, field := range fields {
				byField[fieldName{message, field}] = class
			}
		}
	}
	return byField
})

// visibilityOf returns a field's class. A field that has none is shown only to controllers.
func visibilityOf(field protoreflect.FieldDescriptor) (_ visibility, classed bool) {
	class, classed := visibilityByField()[fieldName{field.ContainingMessage().Name(), field.Name()}]
	return class, classed
}

// visible clears from a job, its spec or an attempt what a caller may not see, and returns it.
func visible[M proto.Message](message M, controlled bool) M {
	conceal(message.ProtoReflect(), controlled)
	return message
}

func conceal(message protoreflect.Message, controlled bool) {
	for field, value := range message.Range {
		switch class, _ := visibilityOf(field); {
		case class == toNobody, class != toAll && !controlled:
			message.Clear(field)
		case class == keysToControllers:
			keys := message.NewField(field).Map() // the message shares its maps with the spec
			for key := range value.Map().Range {
				keys.Set(key, keys.NewValue())
			}
			message.Set(field, protoreflect.ValueOfMap(keys))
		case !describesJob(field):
		case field.IsList():
			for i := range value.List().Len() {
				conceal(value.List().Get(i).Message(), controlled)
			}
		default:
			conceal(value.Message(), controlled)
		}
	}
}

// describesJob reports whether a field holds messages of allot's own, whose fields have classes in turn.
func describesJob(field protoreflect.FieldDescriptor) bool {
	return field.Message() != nil && !field.IsMap() && field.Message().ParentFile().Package() == "allot.v1"
}
