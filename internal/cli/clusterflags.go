package cli

import (
	"fmt"
	"net/netip"
	"path/filepath"
	"strings"

	"github.com/spf13/pflag"

	"github.com/allot/allot/internal/cli/local"
	"github.com/allot/allot/internal/model/resource"
)

// clusterFlags are the flags of commands that start a worker, a server, or both.
type clusterFlags struct {
	set         *pflag.FlagSet
	flags       local.Flags
	labels      []string
	users       []string
	imageBudget string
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
	c.set.StringVar(&devices.ForeignAllowance, "foreign-allowance", "",
		"the `size` that others may hold on a GPU before it offers less (default: 512Mi, and 2Gi for a display)")
	c.set.StringVar(&devices.AMDVariable, "amd-variable", "", "the `variable` that shows a task its AMD GPUs (default: ROCR_VISIBLE_DEVICES)")
	c.set.BoolVar(&devices.NoFence, "no-fence", false, "let tasks open GPUs that they were not given, and only watch them")
	c.set.StringVar(&c.flags.NodeName, "node-name", "", "the node's `name` (default: the host's)")
	c.set.StringArrayVar(&c.labels, "label", nil, "a label that jobs can require of the node, as `KEY=VALUE`")
	c.set.StringVar(&c.flags.Images.Path, "image-cache", "", "the `folder` for container images, on a local disk (default: in allot's home)")
	c.set.StringVar(&c.imageBudget, "image-budget", "", "the `size` of the images that are kept (default: 200Gi, or a quarter of the disk)")
	return c
}

// shared adds the worker flags that matter only on a node that others use too. `run --local` does not
// have them.
func (c *clusterFlags) shared() *clusterFlags {
	c.set.StringVar(&c.flags.Host, "host", "",
		"the `address` at which a gang's other members reach this node (default: the one from which it reaches the server)")
	c.set.StringArrayVar(&c.users, "allow-users", nil, "run only the tasks of these `users` and of the worker's own (default: everyone's if it is root)")
	c.set.StringVar(&c.flags.Devices.HealthScript, "health-script", "", "a `program` that prints a line for each unfit device, such as: gpu 2 its fan has stopped")
	c.set.StringVar(&c.flags.Devices.HealthInterval, "health-interval", "", "the `time` between runs of the health script (default: 30s)")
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
		key = strings.TrimSpace(key)
		if !ok || key == "" {
			return flags, fmt.Errorf("--label %s: write KEY=VALUE", label)
		}
		if flags.Labels == nil {
			flags.Labels = map[string]string{}
		}
		flags.Labels[key] = strings.TrimSpace(value)
	}
	for _, list := range c.users {
		for user := range strings.SplitSeq(list, ",") {
			user = strings.TrimSpace(user)
			if user == "" || user == "*" || user[0] == '@' {
				return flags, fmt.Errorf("--allow-users %q: write users' names, with commas between them", list)
			}
			flags.AllowUsers = append(flags.AllowUsers, user)
		}
	}
	flags.Host = strings.TrimSpace(flags.Host)
	if !isHost(flags.Host) {
		return flags, fmt.Errorf("--host %q: write one name or IP address, with no port", flags.Host)
	}
	if c.imageBudget != "" {
		size, err := resource.ParseMiB(c.imageBudget)
		if err != nil {
			return flags, fmt.Errorf("--image-budget: %w", err)
		}
		flags.Images.Budget = int64(size) << 20
	}
	if flags.Images.Path != "" {
		flags.Images.Path, err = filepath.Abs(flags.Images.Path)
	}
	if flags.Config != "" && err == nil {
		flags.Config, err = filepath.Abs(flags.Config)
	}
	return flags, err
}

func isHost(text string) bool {
	_, err := netip.ParseAddr(text)
	return err == nil || !strings.ContainsAny(text, ":,/[] \t\n")
}
