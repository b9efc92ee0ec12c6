package view

import (
	"cmp"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/allot/allot/internal/compat/spark"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/protocol/report"
)

type sparkDryRun struct {
	Slots          int                `json:"slots_per_executor"`
	Limiting       resource.Name      `json:"limiting_resource"`
	Executors      int                `json:"executors"`
	ExecutorMemory resource.MiB       `json:"executor_memory_mib"`
	MemoryOverhead resource.MiB       `json:"memory_overhead_mib"`
	Idle           map[string]float64 `json:"idle_per_executor"`
	Job            sparkJob           `json:"job"`
	Warnings       []string           `json:"warnings"`
}

type sparkJob struct {
	Name      string      `json:"name"`
	Queue     string      `json:"queue"`
	Partition string      `json:"partition"`
	Priority  *int32      `json:"priority"`
	Gang      bool        `json:"gang"`
	Roles     []sparkRole `json:"roles"`
}

type sparkRole struct {
	Name      string             `json:"name"`
	Command   []string           `json:"command"`
	Tasks     int                `json:"tasks"`
	MinTasks  *int               `json:"min_tasks"`
	Resources map[string]float64 `json:"resources"`
	Leader    bool               `json:"leader"`
	Restart   string             `json:"restart"`
}

// WriteSparkDryRun prints the job that a Spark application would be, an executor's task slots, and what
// would be left idle.
func WriteSparkDryRun(out io.Writer, app *spark.Application, spec *job.Spec, asJSON bool) error {
	if !asJSON {
		return writeSparkText(out, app, spec)
	}
	stage := spec.Stages[0]
	roles := Map(stage.Roles, func(role job.Role) sparkRole {
		v := sparkRole{role.Name, role.Command, role.Tasks, role.MinTasks, plainAmounts(role.Resources.Vector()), role.Leader, "gang"}
		if role.RestartAlone {
			v.Restart = "alone"
		}
		return v
	})
	return report.JSON(out, sparkDryRun{
		Slots: app.Slots.Count, Limiting: app.Slots.Limiting, Executors: app.Executors.Initial,
		ExecutorMemory: app.Executor.Heap, MemoryOverhead: app.Executor.Overhead, Idle: plainAmounts(app.Idle),
		Job:      sparkJob{spec.Name, spec.Queue, stage.Partition, spec.Priority, stage.Gang, roles},
		Warnings: append([]string{}, app.Warnings...),
	})
}

func plainAmounts(vector resource.Vector) map[string]float64 {
	amounts := map[string]float64{}
	for name, amount := range vector {
		amounts[jsonResourceName(name)] = amountNumber(name, amount)
	}
	return amounts
}

func writeSparkText(out io.Writer, app *spark.Application, spec *job.Spec) error {
	idle := "nothing"
	if len(app.Idle) > 0 {
		idle = strings.Join(Map(app.Idle.Names(), func(name resource.Name) string { return name.Describe(app.Idle[name]) }), " and ") + " in each executor"
	}
	facts := report.NewTable(out)
	facts.Row("job:", spec.Name)
	facts.Row("queue:", cmp.Or(spec.Queue, "(your default)"))
	inAll := strconv.Itoa(app.Slots.Count * app.Executors.Most)
	if app.Executors.Dynamic {
		inAll = "up to " + inAll
		facts.Row("executors:", fmt.Sprintf("%d at first, and up to %d as tasks wait", app.Executors.Initial, app.Executors.Most))
	}
	facts.Row("task slots:", fmt.Sprintf("%d in each executor, %s in all", app.Slots.Count, inAll))
	facts.Row("limiting resource:", cmp.Or(string(app.Slots.Limiting), "none; --executor-cores gives more slots"))
	facts.Row("left idle:", idle)
	if err := facts.Flush(); err != nil {
		return err
	}
	fmt.Fprintln(out)
	roles := report.NewTable(out, "ROLE", "TASKS", "EACH ASKS", "MEMORY IS")
	for i, size := range []spark.Size{app.Driver, app.Executor} {
		role := spec.Stages[0].Roles[i]
		roles.Row(role.Name, strconv.Itoa(role.Initial()), role.Resources.String(), memoryParts(size))
	}
	return roles.Flush()
}

func memoryParts(size spark.Size) string {
	var parts []string
	add := func(memory resource.MiB, name string) {
		if memory > 0 {
			parts = append(parts, memory.String()+" "+name)
		}
	}
	add(size.Heap, "heap")
	add(size.Overhead, "overhead")
	add(size.OffHeap, "off-heap")
	add(size.Python, "Python")
	add(spark.DaemonMemory, "Spark daemon")
	return strings.Join(parts, " + ")
}
