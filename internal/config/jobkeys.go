package config

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/allot/allot/internal/model/job"
)

// jobKey is a key of a job file, and the flag that stands for it.
type jobKey struct {
	name string
	form flagForm
	help string // of the flag; a word in backquotes names its value

	// A key with both readers is the job's at the top of a file and as a flag.
	job   func(*jobDraft, value)
	stage func(*stageDraft, value)
}

var jobKeys = []jobKey{
	{name: "name", form: oneValue, help: "the job's `name` (default: from its file or its command)",
		job:   func(j *jobDraft, v value) { j.Name = v.word() },
		stage: func(s *stageDraft, v value) { s.Name = v.word() }},
	{name: "queue", form: oneValue, help: "the `queue`: a path below root, or a leaf's name",
		job: func(j *jobDraft, v value) { j.Queue = v.word() }},
	{name: "priority", form: oneValue, help: "a higher `number` goes first (default: the queue's)",
		job: func(j *jobDraft, v value) { j.Priority = new(int32(v.integer(math.MinInt32, math.MaxInt32))) }},
	{name: "after_job", form: manyValues, help: "wait until these `jobs` have succeeded: numbers, or last",
		job: func(j *jobDraft, v value) { j.afterJobs = v }},
	{name: "max_failures", form: oneValue, help: "give up after this `number` of failed tasks",
		job:   func(j *jobDraft, v value) { j.MaxFailures = v.integer(0, job.MaxTasks) },
		stage: func(s *stageDraft, v value) { s.MaxFailures = v.integer(0, job.MaxTasks) }},
	{name: "snapshot", form: onOff, help: "upload this directory, less what git ignores, and start each attempt in a copy",
		job: func(j *jobDraft, v value) {
			j.Snapshot = ""
			if v.boolean() {
				j.Snapshot = TakeSnapshot
			}
		}},

	{name: "command", stage: func(s *stageDraft, v value) { s.Command = readCommand(v) }},
	{name: "after", stage: func(s *stageDraft, v value) { s.After = v.words() }},
	{name: "resources", stage: (*stageDraft).readResources},
	{name: "roles", stage: func(s *stageDraft, v value) { s.roles = v }},

	{name: "tasks", form: oneValue, help: "run this `number` of tasks; {index} counts them from 0",
		stage: func(s *stageDraft, v value) { s.Sweep.Count = parsed(v, parseTasks) }},
	{name: "array", form: oneValue, help: "run a task for each of these `indices`, such as 0-99:2%10",
		stage: func(s *stageDraft, v value) { s.Sweep.Array = readArray(v) }},
	{name: "matrix", form: axes, help: "run a task for each combination of `NAME=A,B,...`; {NAME} is its value, and brackets and quotes hold their commas",
		stage: (*stageDraft).readMatrix},
	{name: "each_line", form: oneValue, help: "run a task for each line of a `file`, or of stdin with -; {line} is the line",
		stage: func(s *stageDraft, v value) { s.Sweep.Lines = s.reader.lines(v) }},
	{name: "gang", form: onOff, help: "start all tasks together or not at all",
		stage: func(s *stageDraft, v value) { s.Gang = v.boolean() }},

	{name: "partition", form: oneValue, help: "run in the partition of this `name`",
		stage: func(s *stageDraft, v value) { s.Partition = v.word() }},
	{name: "require", form: pairs, help: "run only on nodes with the label `KEY=VALUE`",
		stage: func(s *stageDraft, v value) { s.Require = mergeTexts(s.Require, v) }},
	{name: "gpu_model", form: manyValues, help: "run only on GPUs of these `models`, such as A100,H100",
		stage: func(s *stageDraft, v value) { s.GPUModels = v.words() }},

	{name: "env", form: pairs, help: "set the environment variable `NAME=VALUE`",
		stage: (*stageDraft).readEnv},
	{name: "clean_env", form: onOff, help: "leave out your own environment",
		stage: func(s *stageDraft, v value) { s.CleanEnv = v.boolean() }},
	{name: "cwd", form: oneValue, help: "run in this `directory` (default: the current one)",
		stage: func(s *stageDraft, v value) { s.Cwd = v.path() }},
	{name: "output", form: oneValue, help: "append output to this `path` in place of allot's log store",
		stage: func(s *stageDraft, v value) { s.Output = v.path() }},

	{name: "retries", form: oneValue, help: "run a failed task again, up to this `number` of times",
		stage: func(s *stageDraft, v value) {
			s.Retries = v.integer(0, math.MaxInt32)
			s.ChoseNoRetries = s.Retries == 0
		}},
	{name: "time", form: oneValue, help: "end an attempt after this `time`, such as 30m",
		stage: func(s *stageDraft, v value) { s.Time = v.duration() }},
	{name: "grace", form: oneValue, help: "the `time` between SIGTERM and SIGKILL (default 30s)",
		stage: func(s *stageDraft, v value) { s.Grace = v.duration() }},
	{name: "signal", form: oneValue, help: "warn a task with this `signal`, such as USR1@90s: that long before its time limit, and as an eviction begins",
		stage: func(s *stageDraft, v value) { s.Signal = parsed(v, job.ParseSignal) }},
	{name: "on_timeout", form: oneValue, help: "the `action` at the time limit: fail (default), or requeue to run again and spend no retry",
		stage: func(s *stageDraft, v value) { s.RequeueOnTimeout = parsed(v, parseOnTimeout) }},
	{name: "on_disconnect", form: oneValue, help: "the `action` on a node that is cut off for its lease: pause (default), stop, or continue beside a replacement",
		stage: func(s *stageDraft, v value) { s.OnDisconnect = parsed(v, job.ParseOnDisconnect) }},

	{name: "preemptible", form: onOff, help: "may be evicted for a queue's guarantee; on unless --preemptible=false",
		stage: func(s *stageDraft, v value) { s.Preemptible = v.boolean() }},
	{name: "backfill", form: onOff, help: "may run on held devices, and be evicted when they are needed",
		stage: func(s *stageDraft, v value) { s.Backfill = v.boolean() }},
	{name: "immediate", form: onOff, help: "fail rather than wait",
		stage: func(s *stageDraft, v value) { s.Immediate = v.boolean() }},
	{name: "wait_for_nodes", form: onOff, help: "accept the job although no known node could run it",
		stage: func(s *stageDraft, v value) { s.WaitForNodes = v.boolean() }},
}

var (
	jobKeysByName = indexJobKeys()

	sweepKeys = []string{"tasks", "array", "matrix", "each_line"}
)

func indexJobKeys() map[string]jobKey {
	byName := map[string]jobKey{}
	for _, key := range jobKeys {
		byName[key.name] = key
	}
	return byName
}

// jobGrammar is the keys of each level of a job.
type jobGrammar struct{ top, stage, role keySet }

var jobFileGrammar = newJobGrammar()

func newJobGrammar() jobGrammar {
	var all, ofStage []string
	for _, key := range jobKeys {
		all = append(all, key.name)
		if key.stage != nil {
			ofStage = append(ofStage, key.name)
		}
	}
	base := newKeySet().refusing("belongs under resources, as in resources: {cpus: 2, memory: 4Gi, gpu: 1}",
		"cpu", "cpus", "memory", "gpu", "gpus", gpuMemoryKey)
	stage := base.refusing("is the whole job's: move it to the top", all...)
	return jobGrammar{
		top:   base.with(slices.Concat(all, []string{"stages"})...),
		stage: stage.with(ofStage...),
		role: stage.refusing("is the same for all roles: move it to the stage", ofStage...).
			with("name", "command", "tasks", "resources", "leader", "restart"),
	}
}

func parseOnTimeout(text string) (requeue bool, err error) {
	switch strings.ToLower(text) {
	case "requeue":
		return true, nil
	case "fail":
		return false, nil
	}
	return false, fmt.Errorf("%q is neither fail nor requeue", text)
}

func (v value) duration() time.Duration { return parsed(v, job.ParseDuration) }
