package config

import (
	"io"

	"github.com/spf13/pflag"
)

// JobFlags is what a command line says about a job.
type JobFlags struct {
	Command []string  // if set, the command of every stage
	Stdin   io.Reader // what the path - reads

	flags keyFlags
}

// BindJobFlags adds a flag to set for each key of a job file.
func BindJobFlags(set *pflag.FlagSet) *JobFlags {
	f := &JobFlags{}
	resource := func(name, shorthand, prefix, help string) *pflag.Flag {
		return f.flags.bind(set, keyFlag{name: name, shorthand: shorthand, key: "resources", form: pairs, prefix: prefix}, help)
	}
	gpu := resource("gpu", "G", "gpu=", "the `amount` of GPU for each task: a fraction of one, such as 0.25 or 1/3, or a whole number")
	set.VarPF(gpu.Value, "gpus", "", "the same as --gpu").Hidden = true
	resource("gpu-memory", "", gpuMemoryKey+"=", "in place of a fraction, the `size` of GPU memory for each task; with whole GPUs, the least that each must have")
	resource("cpus", "", "cpus=", "the `amount` of CPUs for each task (default 1)")
	resource("memory", "", "memory=", "the `size` of memory for each task, such as 4Gi")
	resource("resource", "", "", "another device for each task, as `NAME=AMOUNT`")
	for _, key := range jobKeys {
		if key.form != noFlag {
			f.flags.bind(set, keyFlag{name: flagName(key.name), key: key.name, form: key.form}, key.help)
		}
	}
	return f
}

func (f *JobFlags) fields(src *source) fields {
	given := f.flags.fields(src)
	if len(f.Command) > 0 {
		given = append(given, value{src: src, node: listNode(f.Command), key: "command", flag: "the command"})
	}
	return given
}
