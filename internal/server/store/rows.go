package store

import (
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/state"
)

// Job is a job's row and its stages. Its Spec is nil; see Reader.Spec.
type Job struct {
	state.JobRecord

	Name   string
	Term   int64   // see Store.TermOf
	Stages []Stage // by position

	SearchText string // its name and its owner's, folded
}

// Stage is a stage's row.
type Stage struct {
	state.StageRecord

	Name      string
	Partition string // as its spec names it
}

type (
	task    = state.TaskRecord
	attempt = state.AttemptRecord
	node    = state.NodeRecord
	hold    = state.HoldRecord
	booking = state.BookingRecord
	account = state.UsageRecord
)

var jobs = newTable("jobs",
	[]column[Job]{
		{"id", func(r *Job) any { return &r.ID }},
	},
	[]column[Job]{
		{"name", func(r *Job) any { return &r.Name }},
		{"owner", func(r *Job) any { return &r.Owner.Name }},
		{"search_text", func(r *Job) any { return &r.SearchText }},
		{"owner_groups", func(r *Job) any { return plain[string]().of(&r.Owner.Groups) }},
		{"idempotency_key", func(r *Job) any { return &r.Key }},
		{"term", func(r *Job) any { return &r.Term }},
	},
	[]column[Job]{
		{"submitted", func(r *Job) any { return instant{&r.Submitted} }},
		{"retried", func(r *Job) any { return instant{&r.Retried} }},
		{"queue", func(r *Job) any { return &r.Queue }},
		{"priority", func(r *Job) any { return &r.Priority }},
		{"time_limit", func(r *Job) any { return &r.Time }},
		{"paused", func(r *Job) any { return &r.Paused }},
		{"awaits", func(r *Job) any { return plain[job.ID]().of(&r.Awaits) }},
		{"awaits_failure", func(r *Job) any { return &r.AwaitsFailure }},
		{"not_before", func(r *Job) any { return instant{&r.NotBefore} }},
		{"state", func(r *Job) any { return &r.State }},
		{"verdict", func(r *Job) any { return &r.DesiredState }},
		{"note", func(r *Job) any { return &r.Note }},
		{"exit_code", func(r *Job) any { return &r.ExitCode }},
		{"started", func(r *Job) any { return instant{&r.Started} }},
		{"ended", func(r *Job) any { return instant{&r.Ended} }},
	},
)

type storedSpec struct {
	job      job.ID
	checksum uint32
	encoded  []byte
}

var specs = newTable("specs",
	[]column[storedSpec]{
		{"job", func(r *storedSpec) any { return &r.job }},
	},
	[]column[storedSpec]{
		{"checksum", func(r *storedSpec) any { return &r.checksum }},
		{"spec", func(r *storedSpec) any { return &r.encoded }},
	},
	nil,
)

var stages = newTable("stages",
	[]column[Stage]{
		{"job", func(r *Stage) any { return &r.Job }},
		{"stage", func(r *Stage) any { return &r.Stage }},
	},
	[]column[Stage]{
		{"name", func(r *Stage) any { return &r.Name }},
		{"partition_name", func(r *Stage) any { return &r.Partition }},
	},
	[]column[Stage]{
		{"state", func(r *Stage) any { return &r.State }},
		{"verdict", func(r *Stage) any { return &r.DesiredState }},
		{"note", func(r *Stage) any { return &r.Note }},
		{"exit_code", func(r *Stage) any { return &r.ExitCode }},
		{"waiting", func(r *Stage) any { return &r.Counts.Waiting }},
		{"running", func(r *Stage) any { return &r.Counts.Running }},
		{"succeeded", func(r *Stage) any { return &r.Counts.Succeeded }},
		{"failed", func(r *Stage) any { return &r.Counts.Failed }},
		{"cancelled", func(r *Stage) any { return &r.Counts.Cancelled }},
		{"skipped", func(r *Stage) any { return &r.Skipped }},
		{"next_ordinal", func(r *Stage) any { return &r.Next }},
		{"since", func(r *Stage) any { return instant{&r.Since} }},
		{"gang_failures", func(r *Stage) any { return &r.Gang.Failures }},
		{"gang_restarting", func(r *Stage) any { return &r.Gang.Restarting }},
		{"gang_grown", func(r *Stage) any { return instant{&r.Gang.Grown} }},
		{"gang_port", func(r *Stage) any { return &r.Gang.Port }},
	},
)

var tasks = newTable("tasks",
	[]column[task]{
		{"job", func(r *task) any { return &r.Job }},
		{"stage", func(r *task) any { return &r.Stage }},
		{"ordinal", func(r *task) any { return &r.Ordinal }},
	},
	nil,
	[]column[task]{
		{"state", func(r *task) any { return &r.State }},
		{"attempts", func(r *task) any { return &r.Attempts }},
		{"failures", func(r *task) any { return &r.Failures }},
		{"not_before", func(r *task) any { return instant{&r.NotBefore} }},
		{"leaving", func(r *task) any { return &r.Leaving }},
		{"rebalanced", func(r *task) any { return &r.Rebalanced }},
		{"node", func(r *task) any { return &r.Placement.Node }},
		{"devices", func(r *task) any { return grants.of(&r.Placement.Devices) }},
		{"barrier_waiting", func(r *task) any { return &r.Barrier.Waiting }},
		{"barrier_waiting_value", func(r *task) any { return raw{&r.Barrier.WaitingValue} }},
		{"barrier_passed", func(r *task) any { return &r.Barrier.Passed }},
		{"barrier_passed_value", func(r *task) any { return raw{&r.Barrier.PassedValue} }},
	},
)

var attempts = newTable("attempts",
	[]column[attempt]{
		{"job", func(r *attempt) any { return &r.Job }},
		{"id", func(r *attempt) any { return &r.ID }},
	},
	[]column[attempt]{
		{"stage", func(r *attempt) any { return &r.Stage }},
		{"ordinal", func(r *attempt) any { return &r.Ordinal }},
		{"task_index", func(r *attempt) any { return &r.Index }},
		{"number", func(r *attempt) any { return &r.Number }},
		{"node", func(r *attempt) any { return &r.Node }},
		{"devices", func(r *attempt) any { return grants.of(&r.Devices) }},
	},
	[]column[attempt]{
		{"outcome", func(r *attempt) any { return &r.Outcome }},
		{"verdict", func(r *attempt) any { return &r.DesiredOutcome }},
		{"printed", func(r *attempt) any { return &r.Printed }},
		{"grace", func(r *attempt) any { return &r.Grace }},
		{"exit_code", func(r *attempt) any { return &r.ExitCode }},
		{"note", func(r *attempt) any { return &r.Note }},
		{"started", func(r *attempt) any { return instant{&r.Started} }},
		{"ended", func(r *attempt) any { return instant{&r.Ended} }},
		{"measured_use", func(r *attempt) any { return use{&r.Use} }},
	},
)

var nodes = newTable("nodes",
	[]column[node]{
		{"name", func(r *node) any { return &r.Name }},
	},
	nil,
	[]column[node]{
		{"seq", func(r *node) any { return &r.Seq }},
		{"host", func(r *node) any { return &r.Host }},
		{"partition_name", func(r *node) any { return &r.Partition }},
		{"labels", func(r *node) any { return object{&r.Labels} }},
		{"cpus", func(r *node) any { return &r.Capacity.CPUs }},
		{"memory_mib", func(r *node) any { return &r.Capacity.Memory }},
		{"devices", func(r *node) any { return devices.of(&r.Capacity.Devices) }},
		{"ledger", func(r *node) any { return &r.Incarnation }},
		{"lease", func(r *node) any { return &r.Lease }},
		{"down", func(r *node) any { return &r.Down }},
		{"users", func(r *node) any { return plain[string]().of(&r.Users) }},
		{"drained", func(r *node) any { return &r.Drained }},
		{"aside_until", func(r *node) any { return instant{&r.AsideUntil} }},
		{"note", func(r *node) any { return &r.Note }},
		{"links", func(r *node) any { return links.of(&r.Capacity.Links) }},
		{"drained_devices", func(r *node) any { return drains.of(&r.DrainedDevices) }},
		{"pool", func(r *node) any { return &r.Pool }},
		{"ends", func(r *node) any { return instant{&r.Until} }},
		{"max_attempts", func(r *node) any { return &r.MaxAttempts }},
		{"outdated", func(r *node) any { return &r.Outdated }},
		{"upgraded_after", func(r *node) any { return &r.UpgradedAfter }},
		{"runs_images", func(r *node) any { return &r.RunsImages }},
	},
)

var holds = newTable("holds",
	[]column[hold]{
		{"id", func(r *hold) any { return &r.ID }},
	},
	nil,
	[]column[hold]{
		{"job", func(r *hold) any { return &r.Job }},
		{"stage", func(r *hold) any { return &r.Stage }},
		{"member", func(r *hold) any { return &r.Member }},
		{"claim", func(r *hold) any { return &r.Nomination }},
		{"seats", func(r *hold) any { return placements.of(&r.Placements) }},
		{"since", func(r *hold) any { return instant{&r.Since} }},
	},
)

var bookings = newTable("bookings",
	[]column[booking]{
		{"id", func(r *booking) any { return &r.ID }},
	},
	[]column[booking]{
		{"begins", func(r *booking) any { return instant{&r.From} }},
		{"ends", func(r *booking) any { return instant{&r.Until} }},
		{"users", func(r *booking) any { return plain[string]().of(&r.Users.Users) }},
		{"user_groups", func(r *booking) any { return plain[string]().of(&r.Users.Groups) }},
		{"maintenance", func(r *booking) any { return &r.Maintenance }},
		{"partition_name", func(r *booking) any { return &r.Partition }},
		{"gpus", func(r *booking) any { return &r.GPUs }},
		{"nodes", func(r *booking) any { return &r.Nodes }},
		{"gpu_models", func(r *booking) any { return plain[string]().of(&r.GPUModels) }},
		{"queue", func(r *booking) any { return &r.Queue }},
		{"maker", func(r *booking) any { return &r.By }},
		{"note", func(r *booking) any { return &r.Note }},
	},
	[]column[booking]{
		{"rooms", func(r *booking) any { return placements.of(&r.Rooms) }},
		{"closed", func(r *booking) any { return &r.Closed }},
	},
)

var accounts = newTable("accounts",
	[]column[account]{
		{"partition_name", func(r *account) any { return &r.Partition }},
		{"queue", func(r *account) any { return &r.Queue }},
		{"owner", func(r *account) any { return &r.User }},
	},
	nil,
	[]column[account]{
		{"hours", func(r *account) any { return &r.Hours }},
		{"held", func(r *account) any { return &r.Held }},
		{"reckoned", func(r *account) any { return &r.At }},
	},
)
