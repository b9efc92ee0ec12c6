package slurm

import (
	"errors"
	"strings"
	"time"

	"github.com/allot/allot/internal/config/yamlkeys"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/pool"
)

// Settings are what a pool's slurm block says. What is empty is left to Slurm.
type Settings struct {
	Partition  string        `json:"partition,omitempty"`
	Account    string        `json:"account,omitempty"`
	QOS        string        `json:"qos,omitempty"`
	Constraint string        `json:"constraint,omitempty"`
	GPUType    string        `json:"gpu_type,omitempty"`
	Time       time.Duration `json:"time,omitempty"` // whole minutes
	SbatchArgs []string      `json:"sbatch_args,omitempty"`

	User      string `json:"user,omitempty"`       // empty for the server's
	AllotPath string `json:"allot_path,omitempty"` // empty for the server's
	Setup     string `json:"setup,omitempty"`      // shell code
	Output    string `json:"output,omitempty"`     // empty for none

	Poll time.Duration `json:"poll"` // how long an answer of squeue is used
}

// Traits says that workers wait in Slurm's queue, and live for Time.
func (s Settings) Traits() pool.Traits {
	return pool.Traits{Queued: true, Lifetime: s.Time, HostUser: true, User: s.User, DefaultsMemory: true}
}

// ReadSettings reads a pool's slurm block.
func ReadSettings(block yamlkeys.Value) Settings {
	settings := Settings{Poll: 5 * time.Second}
	table := yamlkeys.Table{
		{Name: "partition", Read: func(v yamlkeys.Value) { settings.Partition = strings.Join(v.Words(), ",") }},
		yamlkeys.Into("account", &settings.Account, yamlkeys.Value.Word),
		yamlkeys.Into("qos", &settings.QOS, yamlkeys.Value.Word),
		yamlkeys.Into("constraint", &settings.Constraint, yamlkeys.Value.Word),
		yamlkeys.Into("gpu_type", &settings.GPUType, yamlkeys.Value.Word),
		yamlkeys.Parsed("time", &settings.Time, parseAllocationTime),
		{Name: "sbatch_args", Read: func(v yamlkeys.Value) { settings.SbatchArgs = yamlkeys.Each(v.Items(), readSbatchArg) }},
		yamlkeys.Into("user", &settings.User, yamlkeys.Value.Word),
		yamlkeys.Parsed("allot_path", &settings.AllotPath, pool.ParseRemotePath),
		yamlkeys.Into("setup", &settings.Setup, yamlkeys.Value.Verbatim),
		yamlkeys.Parsed("output", &settings.Output, pool.ParseRemotePath),
		yamlkeys.Into("poll", &settings.Poll, yamlkeys.Value.Duration),
	}
	table.Read(block.Fields(table.Keys()))
	return settings
}

// parseAllocationTime reads the key time, and rounds it up to a minute, as Slurm does.
func parseAllocationTime(text string) (time.Duration, error) {
	limit, err := yamlkeys.AtLeast(job.ParseDuration, 1, "the least is 1m; leave the key out for the partition's default")(text)
	return (limit + time.Minute - 1).Truncate(time.Minute), err
}

// reservedSbatchOptions may not stand in sbatch_args. Each would hide a job from allot, or make it
// something other than one worker.
var reservedSbatchOptions = []string{
	"job-name", "array", "clusters", "nodes", "ntasks", "export", "export-file", "get-user-env",
	"requeue", "test-only", "uid", "wait", "wrap",
}

func readSbatchArg(v yamlkeys.Value) string { return yamlkeys.Parse(v, parseSbatchArg) }

// parseSbatchArg takes only long options, since sbatch would read a bare word as the script's path.
func parseSbatchArg(text string) (string, error) {
	option, _, _ := strings.Cut(text, "=")
	name, isLong := strings.CutPrefix(option, "--")
	switch {
	case !isLong || name == "" || strings.ContainsAny(name, " \t") || strings.Contains(text, " --"):
		return "", errors.New("write each as one item in its long form, such as [--exclusive, --reservation=NAME]")
	case name == "time":
		return "", errors.New("use the key time in place of --time, so that the scheduler knows it")
	}
	for _, reserved := range reservedSbatchOptions {
		if strings.HasPrefix(reserved, name) { // sbatch takes abbreviations
			return "", errors.New(option + " cannot be used: allot sets it, or could not follow the job")
		}
	}
	return text, nil
}
