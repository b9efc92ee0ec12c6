package launch

import (
	"slices"
	"strings"

	"github.com/allot/allot/internal/auth"
	"github.com/allot/allot/internal/supervise"
)

const (
	visibleGPUs = "CUDA_VISIBLE_DEVICES"
	shareSuffix = "_SHARE"
	defaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
)

// environment is a list of NAME=VALUE in which no name comes twice.
type environment struct {
	entries   []string
	positions map[string]int
	ofTask    bool // it was inherited from another task
}

func newEnvironment(size int) *environment {
	const ours = 16
	env := &environment{entries: make([]string, 0, size+ours), positions: make(map[string]int, size+ours)}
	env.set("PATH", defaultPath)
	return env
}

func (e *environment) set(name, value string) { e.put(name, name+"="+value) }

func (e *environment) put(name, entry string) {
	if i, present := e.positions[name]; present {
		e.entries[i] = entry
		return
	}
	e.positions[name] = len(e.entries)
	e.entries = append(e.entries, entry)
}

func (e *environment) get(name string) (value string, set bool) {
	if i, present := e.positions[name]; present {
		return e.entries[i][len(name)+1:], true
	}
	return "", false
}

// unset takes a name that is set.
func (e *environment) unset(name string) {
	at := e.positions[name]
	e.entries = slices.Delete(e.entries, at, at+1)
	delete(e.positions, name)
	for other, i := range e.positions {
		if i > at {
			e.positions[other] = i - 1
		}
	}
}

// inheritedEnvironment leaves out what describes the submitter's own place and
// devices, which they have if they are a task themselves.
func inheritedEnvironment(submitted []string) *environment {
	// A device can have any name, so its variable is known by the share beside it.
	var devices []string
	for _, entry := range submitted {
		if name, _, _ := strings.Cut(entry, "="); strings.HasPrefix(name, "ALLOT_") && strings.HasSuffix(name, shareSuffix) {
			devices = append(devices, name, strings.TrimSuffix(name, shareSuffix))
		}
	}
	slices.Sort(devices)
	env := newEnvironment(len(submitted))
	for _, entry := range submitted {
		name, _, ok := strings.Cut(entry, "=")
		env.ofTask = env.ofTask || name == "ALLOT_ATTEMPT"
		if _, isDevice := slices.BinarySearch(devices, name); ok && name != "" && !isDevice && !belongsToTask(name) {
			env.put(name, entry)
		}
	}
	return env
}

func belongsToTask(name string) bool {
	switch name {
	case auth.TokenVariable, supervise.Variable, CopyVariable,
		"ALLOT_JOB", "ALLOT_STAGE", "ALLOT_TASK", "ALLOT_ATTEMPT", "ALLOT_NODE", "ALLOT_BIN", "ALLOT_GPU",
		visibleGPUs, "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL",
		"ALLOT_HOSTS", "ALLOT_ROLE", "MASTER_ADDR", "MASTER_PORT", "JAX_COORDINATOR_ADDRESS", "JAX_LOCAL_DEVICE_IDS",
		"RANK", "LOCAL_RANK", "GROUP_RANK", "ROLE_RANK", "NODE_RANK",
		"WORLD_SIZE", "LOCAL_WORLD_SIZE", "GROUP_WORLD_SIZE", "ROLE_WORLD_SIZE",
		"PET_NNODES", "PET_NODE_RANK", "PET_NPROC_PER_NODE", "PET_MASTER_ADDR", "PET_MASTER_PORT", "PET_STANDALONE":
		return true
	}
	return strings.HasPrefix(name, "ALLOT_PARAM_") || strings.HasPrefix(name, "PET_RDZV_") || strings.HasPrefix(name, "TORCHELASTIC_")
}
