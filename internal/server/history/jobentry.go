package history

import (
	"fmt"
	"slices"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/resource"
)

// jobEntry is a job in a scenario. It has no field for anything that only the job's owner may see.
type jobEntry struct {
	ID       job.ID       `yaml:"id"`
	Name     string       `yaml:"name,omitempty"`
	At       string       `yaml:"at"`
	User     string       `yaml:"user"`
	Queue    string       `yaml:"queue,omitempty"`
	Priority *int32       `yaml:"priority,omitempty"`
	AfterJob []job.ID     `yaml:"after_job,omitempty"`
	Only     stageKeys    `yaml:",inline"` // of a job that is one stage with the default name
	Stages   []stageEntry `yaml:"stages,omitempty"`
}

type stageEntry struct {
	Name  string    `yaml:"name"`
	After []string  `yaml:"after,omitempty"`
	Keys  stageKeys `yaml:",inline"`
}

type stageKeys struct {
	Gang         bool              `yaml:"gang,omitempty"`
	Tasks        int               `yaml:"tasks,omitempty"`
	MinTasks     int               `yaml:"min_tasks,omitempty"`
	Same         string            `yaml:"same,omitempty"`
	PreferSame   []string          `yaml:"prefer_same,omitempty"`
	Array        string            `yaml:"array,omitempty"`
	Resources    map[string]plain  `yaml:"resources,omitempty"`
	Roles        []roleEntry       `yaml:"roles,omitempty"`
	Partition    string            `yaml:"partition,omitempty"`
	Require      map[string]string `yaml:"require,omitempty"`
	GPUModel     []string          `yaml:"gpu_model,omitempty"`
	Time         string            `yaml:"time,omitempty"`
	Grace        string            `yaml:"grace,omitempty"`
	Preemptible  *bool             `yaml:"preemptible,omitempty"`
	Backfill     bool              `yaml:"backfill,omitempty"`
	WaitForNodes bool              `yaml:"wait_for_nodes,omitempty"`
	Runs         texts             `yaml:"runs,omitempty"`
}

type roleEntry struct {
	Name      string           `yaml:"name"`
	Tasks     int              `yaml:"tasks"`
	MinTasks  *int             `yaml:"min_tasks,omitempty"`
	Resources map[string]plain `yaml:"resources"`
	Leader    bool             `yaml:"leader,omitempty"`
	Runs      texts            `yaml:"runs"`
}

// setStages adds those of j's stages that ran.
func (e *jobEntry) setStages(j *Job, ran []runs) {
	for i := range j.Spec.Stages {
		if stage := &j.Spec.Stages[i]; ran[i].slots != nil {
			after := slices.DeleteFunc(slices.Clone(stage.After), func(name string) bool { return ran[j.Spec.StageIndex(name)].slots == nil })
			e.Stages = append(e.Stages, stageEntry{stage.Name, after, describeStage(j, stage, &ran[i])})
		}
	}
	if len(e.Stages) == 1 && e.Stages[0].Name == "main" {
		e.Only, e.Stages = e.Stages[0].Keys, nil
	}
}

func (e *jobEntry) ran() bool { return e.Stages != nil || e.Only.Runs != nil || e.Only.Roles != nil }

func describeStage(j *Job, stage *job.Stage, ran *runs) stageKeys {
	keys := stageKeys{
		Gang: stage.Gang, Partition: stage.Partition, Require: stage.Require, GPUModel: stage.GPUModels,
		Backfill: stage.Backfill, WaitForNodes: stage.WaitForNodes, MinTasks: stage.MinTasks, Same: stage.Same, PreferSame: stage.PreferSame,
	}
	if !stage.Preemptible {
		keys.Preemptible = new(false)
	}
	if stage.Grace != job.DefaultGrace {
		keys.Grace = job.FormatDuration(stage.Grace)
	}
	tasks, times := ran.times(stage.Gang)
	limit := stage.Time
	if j.Time != nil {
		limit = *j.Time
	}
	if limit > 0 { // a task's attempts together, or its grace, can outlast the limit
		keys.Time = job.FormatDuration(max(limit, slices.Max(times)))
	}
	for _, role := range stage.Roles {
		keys.Roles = append(keys.Roles, roleEntry{role.Name, role.Tasks, role.MinTasks, describeRequest(role.Resources), role.Leader, formatAll(times[:role.Tasks], job.FormatDuration)})
		times = times[role.Tasks:]
	}
	if keys.Roles != nil {
		return keys
	}
	keys.Resources, keys.Runs = describeRequest(stage.Resources), formatAll(times, job.FormatDuration)
	if most := stage.Sweep.AtOnce(); most > 0 {
		keys.Array = fmt.Sprintf("0-%d%%%d", tasks-1, most)
	} else if tasks > 1 {
		keys.Tasks = tasks
	}
	return keys
}

func describeRequest(request resource.Request) map[string]plain {
	amounts := map[string]plain{string(resource.CPUs): plain(request.CPUs.String())}
	for name, amount := range request.Vector() {
		amounts[string(name)] = plain(name.Format(amount))
	}
	if request.GPUMemory > 0 {
		amounts["gpu_memory"] = plain(request.GPUMemory.String())
	}
	return amounts
}
