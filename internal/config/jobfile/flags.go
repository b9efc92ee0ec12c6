package jobfile

import (
	"io"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/allot/allot/internal/config/yamlkeys"
)

// Flags is what a command line says about a job.
type Flags struct {
	Command []string  // if set, the command of every stage
	Stdin   io.Reader // what the path - reads

	flags yamlkeys.Flags
}

// BindFlags adds a flag to set for each key of a job file.
func BindFlags(set *pflag.FlagSet) *Flags {
	f := &Flags{}
	resource := func(name, shorthand, prefix, help string) *pflag.Flag {
		return f.flags.Bind(set, yamlkeys.Flag{Name: name, Shorthand: shorthand, Key: "resources", Form: yamlkeys.Pairs, Prefix: prefix}, help)
	}
	gpu := resource("gpu", "G", "gpu=", "the `amount` of GPU for each task: a fraction of one, such as 0.25 or 1/3, or a whole number")
	set.VarPF(gpu.Value, "gpus", "", "the same as --gpu").Hidden = true
	resource("gpu-memory", "", GPUMemoryKey+"=",
		"in place of a fraction, the `size` of GPU memory for each task; with whole GPUs, the least that each must have")
	resource("cpus", "", "cpus=", "the `amount` of CPUs for each task (default 1)")
	resource("memory", "", "memory=", "the `size` of memory for each task, such as 4Gi")
	resource("resource", "", "", "another device for each task, as `NAME=AMOUNT`")
	for _, key := range jobKeys {
		if key.form != yamlkeys.NoFlag {
			f.flags.Bind(set, yamlkeys.Flag{Name: flagName(key.name), Key: key.name, Form: key.form, Split: splitValues, Extend: key.extend}, key.help)
		}
	}
	return f
}

func (f *Flags) fields(src *yamlkeys.Source) yamlkeys.Fields {
	given := f.flags.Fields(src)
	if len(f.Command) > 0 {
		given = append(given, yamlkeys.Value{Source: src, Node: yamlkeys.ListNode(f.Command), Key: "command", Flag: "the command"})
	}
	return given
}

func flagName(key string) string { return strings.ReplaceAll(key, "_", "-") }

// SweepFlag returns a flag that was given and that says which tasks to run, or "".
func (f *Flags) SweepFlag() string {
	for _, given := range f.flags.Fields(nil) {
		if slices.Contains(sweepKeys, given.Key) || given.Key == "only" {
			return given.Flag
		}
	}
	return ""
}
