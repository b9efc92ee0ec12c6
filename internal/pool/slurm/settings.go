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

var settingsKeys = yamlkeys.NewKeySet("partition", "account", "qos", "constraint", "gpu_type", "time", "sbatch_args",
	"user", "allot_path", "setup", "output", "poll")

// ReadSettings reads a pool's slurm block.
func ReadSettings(block yamlkeys.Value) Settings {
	settings := Settings{Poll: 5 * time.Second}
	for _, field := range block.Fields(settingsKeys) {
		switch field.Key {
		case "partition":
			settings.Partition = strings.Join(field.Words(), ",")
		case "account":
			settings.Account = field.Word()
		case "qos":
			settings.QOS = field.Word()
		case "constraint":
			settings.Constraint = field.Word()
		case "gpu_type":
			settings.GPUType = field.Word()
		case "time":
			settings.Time = yamlkeys.Parse(field, parseAllocationTime)
		case "sbatch_args":
			for _, item := range field.Items() {
				settings.SbatchArgs = append(settings.SbatchArgs, yamlkeys.Parse(item, parseSbatchArg))
			}
		case "user":
			settings.User = field.Word()
		case "allot_path":
			settings.AllotPath = yamlkeys.Parse(field, pool.ParseRemotePath)
		case "setup":
			settings.Setup, _ = field.Text()
		case "output":
			settings.Output = yamlkeys.Parse(field, pool.ParseRemotePath)
		case "poll":
			settings.Poll = yamlkeys.Parse(field, job.ParseDuration)
		}
	}
	return settings
}

// parseAllocationTime rounds up to a minute, as Slurm does.
func parseAllocationTime(text string) (time.Duration, error) {
	limit, err := job.ParseDuration(text)
	if err == nil && limit == 0 {
		return 0, errors.New("the least is 1m; leave the key out for the partition's default")
	}
	return (limit + time.Minute - 1).Truncate(time.Minute), err
}

// reservedSbatchOptions would hide a job from allot, or make it other than one worker.
var reservedSbatchOptions = []string{
	"job-name", "array", "clusters", "nodes", "ntasks", "export", "export-file", "get-user-env",
	"requeue", "test-only", "uid", "wait", "wrap",
}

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
