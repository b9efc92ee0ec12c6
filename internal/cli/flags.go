package cli

import (
	"fmt"
	"path/filepath"
	"strings"

	"github.com/spf13/pflag"

	"github.com/allot/allot/internal/local"
)

// clusterFlags are the flags of commands that start a worker, a server, or both.
type clusterFlags struct {
	set    *pflag.FlagSet
	flags  local.Flags
	labels []string
}

func newClusterFlags() *clusterFlags {
	return &clusterFlags{set: pflag.NewFlagSet("cluster", pflag.ContinueOnError)}
}

// worker adds the worker flags.
func (c *clusterFlags) worker() *clusterFlags {
	devices := &c.flags.Devices
	c.set.StringArrayVar(&devices.Declare, "declare", nil, "state capacity in place of what is found, as `NAME=VALUE`: cpus=16, memory=64Gi, gpu=4, fpga=f1,f2")
	c.set.StringVar(&devices.ResourcesFile, "resources-file", "", "a `file` that lists devices, in Spark's JSON")
	c.set.StringVar(&devices.PropertiesFile, "properties-file", "", "a `file` of Spark's spark.worker.* settings")
	c.set.StringArrayVar(&devices.Conf, "conf", nil, "one of Spark's spark.worker.* settings, as `KEY=VALUE`")
	c.set.StringVar(&c.flags.NodeName, "node-name", "", "the node's `name` (default: the host's)")
	c.set.StringArrayVar(&c.labels, "label", nil, "a label that jobs can require of the node, as `KEY=VALUE`")
	return c
}

// partition adds the worker flag that `run` lacks, since there it is the job's.
func (c *clusterFlags) partition() *clusterFlags {
	c.set.StringVar(&c.flags.Partition, "partition", "", "the `name` of the node's partition")
	return c
}

// server adds the server flags.
func (c *clusterFlags) server() *clusterFlags {
	c.set.StringVar(&c.flags.Config, "config", "", "the server `file`, with queues and other settings")
	return c
}

// given returns one of the flags that the user gave, or "" if there is none.
func (c *clusterFlags) given() (name string) {
	c.set.VisitAll(func(flag *pflag.Flag) {
		if flag.Changed {
			name = "--" + flag.Name
		}
	})
	return name
}

func (c *clusterFlags) parsed() (flags local.Flags, err error) {
	flags = c.flags
	for _, label := range c.labels {
		key, value, ok := strings.Cut(label, "=")
		if key = strings.TrimSpace(key); !ok || key == "" {
			return flags, fmt.Errorf("--label %s: write KEY=VALUE", label)
		}
		if flags.Labels == nil {
			flags.Labels = map[string]string{}
		}
		flags.Labels[key] = strings.TrimSpace(value)
	}
	if flags.Config != "" {
		flags.Config, err = filepath.Abs(flags.Config)
	}
	return flags, err
}
