package member

import (
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/allot/allot/internal/compat/spark"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/protocol/launch"
	"github.com/allot/allot/internal/protocol/taskenv"
)

// Spark's processes do not get the variables with these names and prefixes. Some describe the gang's
// ranks, which an application that starts ranks of its own would mistake for theirs. The others
// describe a standing Spark cluster.
var (
	withheldNames = []string{
		"RANK", "NODE_RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT",
		"JAX_COORDINATOR_ADDRESS", "JAX_COORDINATOR_BIND_ADDRESS", "TORCHELASTIC_RUN_ID", "PL_TRAINER_NUM_NODES", "PL_TRAINER_DEVICES",
		"SPARK_REMOTE", "SPARK_LOCAL_HOSTNAME", "SPARK_PUBLIC_DNS", "_SPARK_AUTH_SECRET",
	}
	withheldPrefixes = []string{"PET_", "SPARK_MASTER_", "SPARK_WORKER_"}
)

// gpuFilters are the variables that hide GPUs from a process, and number the visible ones from 0.
var gpuFilters = []string{taskenv.VisibleGPUs, "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL"}

func (m *member) prepareEnv() {
	env := m.install.Env
	maps.DeleteFunc(env, func(name, _ string) bool {
		return slices.Contains(withheldNames, name) ||
			slices.ContainsFunc(withheldPrefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
	})
	for _, name := range append(gpuFilters, "CUDA_DEVICE_ORDER") { // undo any change that spark-env.sh made to these
		if value, set := os.LookupEnv(name); set {
			env[name] = value
		} else {
			delete(env, name)
		}
	}
	env["SPARK_LOCAL_IP"] = loopback // web pages listen here; everything else is given its address explicitly
	if env["SPARK_LOCAL_DIRS"] == "" && m.plan.Conf["spark.local.dir"] == "" {
		env["SPARK_LOCAL_DIRS"] = m.dir
	}
}

// locate gives each of the member's devices the addresses that allot has granted, as Spark is to know them.
func (m *member) locate(devices []spark.Request) error {
	renumber, err := m.plan.Conf.Bool(spark.RenumberKey, false)
	if err != nil {
		return err
	}
	renumber = renumber || os.Getenv(taskenv.OwnFence) != "" // no other card has a number there
	for i, request := range devices {
		addresses := strings.Split(m.install.Env[launch.DeviceVariable(request.Name)], ",")
		if request.Name == resource.GPU {
			addresses = exposeGPUs(m.install.Env, addresses, renumber)
		}
		devices[i].Addresses = addresses
	}
	return nil
}

// writeResources writes a resources file for a component, and names it in that component's settings.
func (m *member) writeResources(conf spark.Conf, component spark.Component, devices []spark.Request) error {
	if len(devices) == 0 {
		return nil
	}
	text, err := spark.FormatResourcesFile(component, devices)
	if err != nil {
		return err
	}
	conf[component.ResourcesFileKey()], err = m.write("resources.json", text)
	return err
}

// exposeGPUs returns the addresses by which Spark is to know a member's own GPUs, and changes env to
// agree with them. Some programs use an address as CUDA's device number, and others put it in
// CUDA_VISIBLE_DEVICES. Both ways select the same card only if no filter is set, or the member
// has a fence of its own.
func exposeGPUs(env spark.Env, own []string, renumber bool) []string {
	filter := gpuFilters[0]
	first, _ := strconv.Atoi(os.Getenv("LOCAL_RANK"))
	for _, name := range gpuFilters {
		// Prefer the names in allot's filter, since the worker gives UUIDs where a number could mean another
		// card.
		if visible := strings.Split(env[name], ","); env[name] != "" && first+len(own) <= len(visible) {
			filter, own = name, visible[first:first+len(own)]
		}
		delete(env, name)
	}
	named := slices.ContainsFunc(own, func(address string) bool { return strings.Trim(address, "0123456789") != "" })
	if named || renumber {
		env[filter] = strings.Join(own, ",")
		// MPS's limit names the member's card by its position in the list, where it now comes first.
		if size, ok := strings.CutPrefix(env[taskenv.MPSMemory], strconv.Itoa(first)+"="); ok {
			env[taskenv.MPSMemory] = "0=" + size
		}
	}
	if !renumber {
		return own
	}
	positions := make([]string, len(own))
	for i := range own {
		positions[i] = strconv.Itoa(i)
	}
	return positions
}
