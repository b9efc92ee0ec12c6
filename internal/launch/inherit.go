package launch

import (
	"maps"
	"slices"
	"strings"

	"github.com/allot/allot/internal/auth"
	"github.com/allot/allot/internal/taskenv"
)

// inheritEnvironment begins with the submitter's environment, less what describes the
// submitter's own place and devices, which they have if they are a task themselves.
func (a *assembly) inheritEnvironment() {
	t := a.task
	if t.container {
		return
	}
	if !t.stage.CleanEnv {
		a.env = taskenv.Parse(t.Spec.Environ)
		t.nested = a.env.Has("ALLOT_ATTEMPT")
	}
	for _, name := range a.env.Names() {
		if device, isShare := strings.CutSuffix(name, shareSuffix); isShare && strings.HasPrefix(name, "ALLOT_") {
			a.env.Unset(device, name) // a device can have any name, so it is known by its share
		} else if belongsToTask(name) {
			a.env.Unset(name)
		}
	}
	a.env.SetDefault("PATH", taskenv.DefaultPath)
}

func belongsToTask(name string) bool {
	switch name {
	case auth.TokenVariable, taskenv.Supervisor, taskenv.SnapshotDir,
		"ALLOT_JOB", "ALLOT_STAGE", "ALLOT_TASK", "ALLOT_ATTEMPT", "ALLOT_NODE", "ALLOT_BIN", "ALLOT_GPU",
		taskenv.VisibleGPUs, "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL",
		"ALLOT_HOSTS", "ALLOT_ROLE", "MASTER_ADDR", "MASTER_PORT", "JAX_COORDINATOR_ADDRESS", "JAX_LOCAL_DEVICE_IDS",
		"RANK", "LOCAL_RANK", "GROUP_RANK", "ROLE_RANK", "NODE_RANK",
		"WORLD_SIZE", "LOCAL_WORLD_SIZE", "GROUP_WORLD_SIZE", "ROLE_WORLD_SIZE",
		"PET_NNODES", "PET_NODE_RANK", "PET_NPROC_PER_NODE", "PET_MASTER_ADDR", "PET_MASTER_PORT", "PET_STANDALONE":
		return true
	}
	return strings.HasPrefix(name, "ALLOT_PARAM_") || strings.HasPrefix(name, "PET_RDZV_") || strings.HasPrefix(name, "TORCHELASTIC_")
}

// applyJobEnv lays the stage's env over what a task has inherited.
func (a *assembly) applyJobEnv() {
	t := a.task
	for _, name := range slices.Sorted(maps.Keys(t.stage.Env)) {
		a.env.Set(name, t.expand(t.stage.Env[name]))
	}
}
