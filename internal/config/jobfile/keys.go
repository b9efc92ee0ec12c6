package jobfile

import (
	"math"
	"slices"

	"go.yaml.in/yaml/v4"

	"github.com/allot/allot/internal/config/yamlkeys"
	"github.com/allot/allot/internal/model/job"
)

// jobKey is a key of a job file, and the flag that stands for it.
type jobKey struct {
	name string
	form yamlkeys.Form
	help string // the flag's help, in which a word in backquotes names its value

	extend func(text string, earlier []string) (string, error) // see yamlkeys.Flag

	// The readers of the key, as the whole job's and as a stage's. A key that has both is the job's at the
	// top of a file and as a flag, and the stage's within a stage.
	job   func(*Draft, yamlkeys.Value)
	stage func(*StageDraft, yamlkeys.Value)

	// Each reader has a writer, which returns what that reads. See write.go.
	writeJob   func(*job.Spec) *yaml.Node
	writeStage func(*job.Stage) *yaml.Node
}

// jobKeys lists the keys of a job file, in the order in which messages list them.
var jobKeys = []jobKey{
	{name: "name", form: yamlkeys.OneValue, help: "the job's `name` (default: from its file or its command)",
		job:        func(j *Draft, v yamlkeys.Value) { j.Name = v.Word() },
		stage:      func(s *StageDraft, v yamlkeys.Value) { s.Name = v.Word() },
		writeJob:   func(s *job.Spec) *yaml.Node { return text(s.Name) },
		writeStage: func(s *job.Stage) *yaml.Node { return text(s.Name) }},
	{name: "queue", form: yamlkeys.OneValue, help: "the `queue`: a path below root, or a leaf's name",
		job:      func(j *Draft, v yamlkeys.Value) { j.Queue = v.Word() },
		writeJob: func(s *job.Spec) *yaml.Node { return text(s.Queue) }},
	{name: "priority", form: yamlkeys.OneValue, help: "a higher `number` goes first (default: the queue's)",
		job:      func(j *Draft, v yamlkeys.Value) { j.Priority = new(int32(v.Integer(math.MinInt32, math.MaxInt32))) },
		writeJob: func(s *job.Spec) *yaml.Node { return optional(s.Priority) }},
	{name: "after_job", form: yamlkeys.ManyValues, help: "wait until these `jobs` have succeeded: numbers, or last",
		job:      func(j *Draft, v yamlkeys.Value) { j.AfterJobValue = v },
		writeJob: func(s *job.Spec) *yaml.Node { return list(s.AfterJobs, number) }},
	{name: "when", form: yamlkeys.OneValue, help: "the `end` of --after-job on which to run: success (default), failure or always",
		job:        func(j *Draft, v yamlkeys.Value) { j.When = yamlkeys.Parse(v, parseWhen) },
		stage:      func(s *StageDraft, v yamlkeys.Value) { s.When = yamlkeys.Parse(v, parseWhen) },
		writeJob:   func(s *job.Spec) *yaml.Node { return choice(whenWords, s.When) },
		writeStage: func(s *job.Stage) *yaml.Node { return choice(whenWords, s.When) }},
	{name: "max_failures", form: yamlkeys.OneValue, help: "give up after this `number` of failed tasks",
		job:        func(j *Draft, v yamlkeys.Value) { j.MaxFailures = v.Integer(0, job.MaxTasks) },
		stage:      func(s *StageDraft, v yamlkeys.Value) { s.MaxFailures = v.Integer(0, job.MaxTasks) },
		writeJob:   func(s *job.Spec) *yaml.Node { return number(s.MaxFailures) },
		writeStage: func(s *job.Stage) *yaml.Node { return number(s.MaxFailures) }},
	{name: "notify", form: yamlkeys.ManyValues, help: "send you a message at these `moments` of the job: end, failure or start",
		job:      func(j *Draft, v yamlkeys.Value) { j.Notify = readNotify(v) },
		writeJob: writeNotify},
	{name: "snapshot", form: yamlkeys.OnOff, help: "upload this directory, less what git ignores, and start each attempt in a copy",
		job: func(j *Draft, v yamlkeys.Value) {
			j.Snapshot = ""
			if v.Boolean() {
				j.Snapshot = TakeSnapshot
			}
		},
		writeJob: func(s *job.Spec) *yaml.Node { return boolean(s.Snapshot != "") }},
	{name: "inputs_from", job: func(j *Draft, v yamlkeys.Value) { j.InputsFrom = job.ID(v.Integer(1, math.MaxInt32)) },
		writeJob: func(s *job.Spec) *yaml.Node { return number(s.InputsFrom) }},

	{name: "command", stage: func(s *StageDraft, v yamlkeys.Value) { s.Command = readCommand(v) },
		writeStage: func(s *job.Stage) *yaml.Node { return list(s.Command, text) }},
	{name: "after", stage: func(s *StageDraft, v yamlkeys.Value) { s.After = v.Words() },
		writeStage: func(s *job.Stage) *yaml.Node { return list(s.After, text) }},
	{name: "resources", stage: (*StageDraft).readResources,
		writeStage: func(s *job.Stage) *yaml.Node { return writeRequest(s.Resources) }},
	{name: "roles", stage: func(s *StageDraft, v yamlkeys.Value) { s.roles = v },
		writeStage: func(s *job.Stage) *yaml.Node { return longList(s.Roles, writeRole) }},

	{name: "tasks", form: yamlkeys.OneValue, help: "run this `number` of tasks; {index} counts them from 0",
		stage:      func(s *StageDraft, v yamlkeys.Value) { s.Sweep.Count = yamlkeys.Parse(v, parseTasks) },
		writeStage: func(s *job.Stage) *yaml.Node { return number(s.Sweep.Count) }},
	{name: "array", form: yamlkeys.OneValue, help: "run a task for each of these `indices`, such as 0-99:2%10",
		stage:      func(s *StageDraft, v yamlkeys.Value) { s.Sweep.Array = readArray(v) },
		writeStage: func(s *job.Stage) *yaml.Node { return text(s.Sweep.Array.String()) }},
	{name: "matrix", form: yamlkeys.Axes,
		help:       "run a task for each combination of `NAME=A,B,...`; {NAME} is its value, and brackets and quotes hold their commas",
		stage:      (*StageDraft).readMatrix,
		writeStage: writeMatrix},
	{name: "each_line", form: yamlkeys.OneValue, help: "run a task for each line of a `file`, or of stdin with -; {line} is the line",
		stage:      func(s *StageDraft, v yamlkeys.Value) { s.Sweep.Lines = s.reader.lines(v) },
		writeStage: func(s *job.Stage) *yaml.Node { return longList(s.Sweep.Lines, text) }},
	{name: "each_row", form: yamlkeys.OneValue, help: "run a task for each row of a CSV `file`, or of stdin with -; {NAME} is its value in the column NAME",
		stage:      func(s *StageDraft, v yamlkeys.Value) { s.rows = v },
		writeStage: writeRows},
	{name: "only", form: yamlkeys.OneValue, help: "of a sweep, run only the tasks with these `indices`, such as 3,7-9",
		stage:      func(s *StageDraft, v yamlkeys.Value) { s.Sweep.Only = readArray(v) },
		writeStage: func(s *job.Stage) *yaml.Node { return text(s.Sweep.Only.String()) }},
	{name: "max_running", form: yamlkeys.OneValue, help: "run at most this `number` of tasks at once",
		stage:      func(s *StageDraft, v yamlkeys.Value) { s.Sweep.MaxRunning = v.Integer(1, job.MaxTasks) },
		writeStage: func(s *job.Stage) *yaml.Node { return number(s.Sweep.MaxRunning) }},
	{name: "gang", form: yamlkeys.OnOff, help: "start all tasks together or not at all",
		stage:      func(s *StageDraft, v yamlkeys.Value) { s.Gang = v.Boolean() },
		writeStage: func(s *job.Stage) *yaml.Node { return boolean(s.Gang) }},

	{name: "min_tasks", form: yamlkeys.OneValue, help: "let a gang run with as few as this `number` of its tasks, and grow and shrink",
		stage:      func(s *StageDraft, v yamlkeys.Value) { s.MinTasks = v.Integer(1, job.MaxGangMembers) },
		writeStage: func(s *job.Stage) *yaml.Node { return number(s.MinTasks) }},
	{name: "same", form: yamlkeys.OneValue, help: "keep a gang on nodes that agree in this `label`, such as rack",
		stage:      func(s *StageDraft, v yamlkeys.Value) { s.Same = v.Word() },
		writeStage: func(s *job.Stage) *yaml.Node { return text(s.Same) }},
	{name: "prefer_same", form: yamlkeys.ManyValues, help: "try to keep a gang within each of these `labels` in turn, such as rack,block",
		stage:      func(s *StageDraft, v yamlkeys.Value) { s.PreferSame = v.Words() },
		writeStage: func(s *job.Stage) *yaml.Node { return list(s.PreferSame, text) }},

	{name: "partition", form: yamlkeys.OneValue, help: "run in the partition of this `name`",
		stage:      func(s *StageDraft, v yamlkeys.Value) { s.Partition = v.Word() },
		writeStage: func(s *job.Stage) *yaml.Node { return text(s.Partition) }},
	{name: "require", form: yamlkeys.Pairs, help: "run only on nodes with the label `KEY=VALUE`",
		stage:      func(s *StageDraft, v yamlkeys.Value) { s.Require = yamlkeys.MergeTexts(s.Require, v) },
		writeStage: func(s *job.Stage) *yaml.Node { return pairs(s.Require) }},
	{name: "gpu_model", form: yamlkeys.ManyValues, help: "run only on GPUs of these `models`, such as A100,H100",
		stage:      func(s *StageDraft, v yamlkeys.Value) { s.GPUModels = v.Words() },
		writeStage: func(s *job.Stage) *yaml.Node { return list(s.GPUModels, text) }},

	{name: "env", form: yamlkeys.Pairs, extend: extendEarlier, help: "set the environment variable `NAME=VALUE`",
		stage:      (*StageDraft).readEnv,
		writeStage: writeEnv},
	{name: "clean_env", form: yamlkeys.OnOff, help: "leave out your own environment",
		stage:      func(s *StageDraft, v yamlkeys.Value) { s.CleanEnv = v.Boolean() },
		writeStage: func(s *job.Stage) *yaml.Node { return boolean(s.CleanEnv) }},
	{name: "cwd", form: yamlkeys.OneValue, help: "run in this `directory` (default: the current one)",
		stage:      func(s *StageDraft, v yamlkeys.Value) { s.Cwd = v.Path() },
		writeStage: func(s *job.Stage) *yaml.Node { return text(s.Cwd) }},
	{name: "output", form: yamlkeys.OneValue, help: "append output to this `path` in place of allot's log store",
		stage:      func(s *StageDraft, v yamlkeys.Value) { s.Output = v.Path() },
		writeStage: func(s *job.Stage) *yaml.Node { return text(s.Output) }},
	{name: "outputs", form: yamlkeys.ManyValues, help: "keep only the files that match these `globs`, with or without a snapshot",
		stage:      func(s *StageDraft, v yamlkeys.Value) { s.Outputs = v.Words() },
		writeStage: func(s *job.Stage) *yaml.Node { return list(s.Outputs, text) }},
	{name: "image", form: yamlkeys.OneValue, help: "run in this container `image`: NAME:TAG, oci:DIR or docker-archive:FILE",
		stage:      func(s *StageDraft, v yamlkeys.Value) { s.Image.Ref = v.Word() },
		writeStage: func(s *job.Stage) *yaml.Node { return text(s.Image.Ref) }},
	{name: "mounts", form: yamlkeys.ManyValues, help: "show these `paths` of the host in the image, each as SOURCE[:TARGET][:ro]",
		stage:      func(s *StageDraft, v yamlkeys.Value) { s.Image.Mounts = readMounts(v) },
		writeStage: func(s *job.Stage) *yaml.Node { return list(yamlkeys.Each(s.Image.Mounts, job.Mount.String), text) }},

	{name: "retries", form: yamlkeys.OneValue, help: "run a failed task again, up to this `number` of times",
		stage: func(s *StageDraft, v yamlkeys.Value) {
			s.Retries = v.Integer(0, math.MaxInt32)
			s.ChoseNoRetries = s.Retries == 0
		},
		writeStage: writeRetries},
	{name: "no_retry_on", form: yamlkeys.ManyValues, help: "fail a task at once if it exits with one of these `codes`",
		stage:      func(s *StageDraft, v yamlkeys.Value) { s.NoRetryOn = readExitCodes(v) },
		writeStage: func(s *job.Stage) *yaml.Node { return list(s.NoRetryOn, number) }},
	{name: "requeue_on", form: yamlkeys.ManyValues, help: "run a task again, and spend no retry, if it exits with one of these `codes`",
		stage:      func(s *StageDraft, v yamlkeys.Value) { s.RequeueOn = readExitCodes(v) },
		writeStage: func(s *job.Stage) *yaml.Node { return list(s.RequeueOn, number) }},
	{name: "stall_timeout", form: yamlkeys.OneValue, help: "fail a task or a gang that neither prints nor reports for this `time`",
		stage:      func(s *StageDraft, v yamlkeys.Value) { s.StallTimeout = v.Duration() },
		writeStage: func(s *job.Stage) *yaml.Node { return text(job.FormatDuration(s.StallTimeout)) }},
	{name: "time", form: yamlkeys.OneValue, help: "end an attempt after this `time`, such as 30m",
		stage:      func(s *StageDraft, v yamlkeys.Value) { s.Time = v.Duration() },
		writeStage: func(s *job.Stage) *yaml.Node { return text(job.FormatDuration(s.Time)) }},
	{name: "grace", form: yamlkeys.OneValue, help: "the `time` between SIGTERM and SIGKILL (default 30s)",
		stage:      func(s *StageDraft, v yamlkeys.Value) { s.Grace = v.Duration() },
		writeStage: func(s *job.Stage) *yaml.Node { return text(job.FormatDuration(s.Grace)) }},
	{name: "signal", form: yamlkeys.OneValue,
		help:       "warn a task with this `signal`, such as USR1@90s: that long before its time limit, and as an eviction begins",
		stage:      func(s *StageDraft, v yamlkeys.Value) { s.Signal = yamlkeys.Parse(v, job.ParseSignal) },
		writeStage: func(s *job.Stage) *yaml.Node { return text(s.Signal.String()) }},
	{name: "on_timeout", form: yamlkeys.OneValue, help: "the `action` at the time limit: fail (default), or requeue to run again and spend no retry",
		stage:      func(s *StageDraft, v yamlkeys.Value) { s.RequeueOnTimeout = yamlkeys.Parse(v, parseOnTimeout) },
		writeStage: func(s *job.Stage) *yaml.Node { return choice(onTimeoutWords, s.RequeueOnTimeout) }},
	{name: "on_disconnect", form: yamlkeys.OneValue,
		help:       "the `action` on a node that is cut off for its lease: pause (default), stop, or continue beside a replacement",
		stage:      func(s *StageDraft, v yamlkeys.Value) { s.OnDisconnect = yamlkeys.Parse(v, parseOnDisconnect) },
		writeStage: func(s *job.Stage) *yaml.Node { return choice(onDisconnectWords, s.OnDisconnect) }},

	{name: "preemptible", form: yamlkeys.OnOff, help: "may be evicted for a queue's guarantee; on unless --preemptible=false",
		stage:      func(s *StageDraft, v yamlkeys.Value) { s.Preemptible = v.Boolean() },
		writeStage: func(s *job.Stage) *yaml.Node { return boolean(s.Preemptible) }},
	{name: "backfill", form: yamlkeys.OnOff, help: "may run on held devices, and be evicted when they are needed",
		stage:      func(s *StageDraft, v yamlkeys.Value) { s.Backfill = v.Boolean() },
		writeStage: func(s *job.Stage) *yaml.Node { return boolean(s.Backfill) }},
	{name: "immediate", form: yamlkeys.OnOff, help: "fail rather than wait",
		stage:      func(s *StageDraft, v yamlkeys.Value) { s.Immediate = v.Boolean() },
		writeStage: func(s *job.Stage) *yaml.Node { return boolean(s.Immediate) }},
	{name: "wait_for_nodes", form: yamlkeys.OnOff, help: "accept the job although no known node could run it",
		stage:      func(s *StageDraft, v yamlkeys.Value) { s.WaitForNodes = v.Boolean() },
		writeStage: func(s *job.Stage) *yaml.Node { return boolean(s.WaitForNodes) }},
}

var (
	jobKeysByName = indexJobKeys()

	sweepKeys = []string{"tasks", "array", "matrix", "each_line", "each_row"}
)

func indexJobKeys() map[string]jobKey {
	byName := map[string]jobKey{}
	for _, key := range jobKeys {
		byName[key.name] = key
	}
	return byName
}

// Grammar is the keys of each level of a job.
type Grammar struct{ Top, Stage, Role yamlkeys.KeySet }

// FileGrammar is the grammar of a job file. A scenario adds keys of its own to it.
var FileGrammar = newJobGrammar()

func newJobGrammar() Grammar {
	var all, ofStage []string
	for _, key := range jobKeys {
		all = append(all, key.name)
		if key.stage != nil {
			ofStage = append(ofStage, key.name)
		}
	}
	base := yamlkeys.NewKeySet().Refusing("belongs under resources, as in resources: {cpus: 2, memory: 4Gi, gpu: 1}",
		"cpu", "cpus", "memory", "gpu", "gpus", GPUMemoryKey)
	stage := base.Refusing("is the whole job's: move it to the top", all...)
	return Grammar{
		Top:   base.With(slices.Concat(all, []string{"stages"})...),
		Stage: stage.With(ofStage...),
		Role: stage.Refusing("is the same for all roles: move it to the stage", ofStage...).
			With(roleTable(&job.Role{}).Names()...),
	}
}

// The words of the keys that are a choice.
var (
	onTimeoutWords    = map[string]bool{"fail": false, "requeue": true}
	restartWords      = map[string]bool{"gang": false, "alone": true}
	whenWords         = map[string]job.When{"success": job.WhenSuccess, "failure": job.WhenFailure, "always": job.WhenAlways}
	onDisconnectWords = map[string]job.OnDisconnect{"pause": job.PauseOnDisconnect, "stop": job.StopOnDisconnect, "continue": job.ContinueOnDisconnect}

	parseOnTimeout    = yamlkeys.Choice(onTimeoutWords, "%q is neither fail nor requeue")
	parseRestart      = yamlkeys.Choice(restartWords, "%q is not a way to restart: choose alone or gang")
	parseWhen         = yamlkeys.Choice(whenWords, "%q is not one of success, failure and always")
	parseOnDisconnect = yamlkeys.Choice(onDisconnectWords, "%q is not one of pause, stop and continue")
)
