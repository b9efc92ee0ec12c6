package spark

import (
	"maps"
	"strconv"
	"strings"

	"github.com/allot/allot/internal/model/job"
)

// profileSizeKeys gives the setting that each of a ResourceProfile's sizes overrides. The sizes are in MiB.
var profileSizeKeys = map[string]string{
	"memory":         Executor.key("memory"),
	"memoryOverhead": Executor.key("memoryOverhead"),
	"pyspark.memory": pythonMemoryKey,
	"offHeap":        offHeapKey,
}

// ExecutorSize returns the size of an executor that the application was submitted with.
func (p Plan) ExecutorSize() (Size, error) { return p.executorSize(p.Conf) }

// ProfileSize returns the size of an executor of a ResourceProfile, which asks for amounts by name. As on
// YARN, the application's settings give the cores and the memory that it leaves out, but no devices.
func (p Plan) ProfileSize(amounts map[string]int64) (Size, error) {
	conf := maps.Clone(p.Conf)
	maps.DeleteFunc(conf, func(key, _ string) bool { return strings.HasPrefix(key, Executor.resourcePrefix()) })
	for name, amount := range amounts {
		text := strconv.FormatInt(amount, 10)
		if key, isSize := profileSizeKeys[name]; isSize {
			conf[key] = text + "m"
		} else if name == "cores" {
			conf[Executor.key(name)] = text
		} else {
			conf[Request{Component: Executor, Spelling: name}.key(amountField)] = text
		}
	}
	return p.executorSize(conf)
}

func (p Plan) executorSize(conf Conf) (Size, error) {
	size, err := conf.Size(Executor)
	if !p.Python {
		size.Python = 0
	}
	return size, err
}

// ProfileRole returns a role with no members yet, for up to so many executors of a ResourceProfile. Its
// command names the devices as the profile spells them.
func ProfileRole(name string, size Size, tasks int) job.Role {
	role := newRole(ProfileMember, size, tasks)
	role.Name, role.RestartAlone, role.MinTasks, role.InitialTasks = name, true, new(0), new(0)
	for _, device := range size.Devices {
		role.Command = append(role.Command, device.Spelling)
	}
	return role
}

// ProfileDevices returns the devices that the arguments of a ProfileMember name.
func ProfileDevices(args []string) ([]Request, error) {
	devices := make([]Request, len(args))
	for i, spelling := range args {
		name, err := parseDeviceName(spelling)
		if err != nil {
			return nil, err
		}
		devices[i] = Request{Component: Executor, Name: name, Spelling: spelling}
	}
	return devices, nil
}
