package launch

import (
	"slices"
	"strings"

	"github.com/allot/allot/internal/protocol/auth"
	"github.com/allot/allot/internal/protocol/taskenv"
)

// variables is a set of names.
type variables struct {
	names    map[string]bool
	prefixes []string
}

// named returns a set. A name that ends with * stands for all that begin so.
func named(patterns ...string) variables {
	v := variables{names: map[string]bool{}}
	for _, pattern := range patterns {
		if prefix, open := strings.CutSuffix(pattern, "*"); open {
			v.prefixes = append(v.prefixes, prefix)
		} else {
			v.names[pattern] = true
		}
	}
	return v
}

func (v variables) has(name string) bool {
	return v.names[name] || slices.ContainsFunc(v.prefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
}

var (
	// ofTask say which task a process is, and which GPUs are its own.
	ofTask = named(
		auth.TokenVariable, loginsVariable, taskenv.Supervisor, taskenv.AllocationNode, taskenv.Report, taskenv.SnapshotDir, taskenv.Inputs,
		"ALLOT_JOB", "ALLOT_STAGE", "ALLOT_TASK", "ALLOT_ATTEMPT", "ALLOT_NODE", "ALLOT_BIN", "ALLOT_GPU", "ALLOT_PARAM_*",
		"ALLOT_HOSTS", "ALLOT_ROLE", "ALLOT_LOCAL_RANK", "ALLOT_LOCAL_SIZE",
		taskenv.NodeGPUs, taskenv.OwnFence, taskenv.VisibleGPUs, "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL",
	)
	// ofTorch give a process its rank under torchrun, or in a gang.
	ofTorch = named(
		"RANK", "LOCAL_RANK", "GROUP_RANK", "ROLE_RANK", "NODE_RANK",
		"WORLD_SIZE", "LOCAL_WORLD_SIZE", "GROUP_WORLD_SIZE", "ROLE_WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT", "TORCHELASTIC_*",
		"PET_NNODES", "PET_NODE_RANK", "PET_NPROC_PER_NODE", "PET_MASTER_ADDR", "PET_MASTER_PORT", "PET_STANDALONE", "PET_RDZV_*", "PET_LOCAL_ADDR",
		"JAX_COORDINATOR_ADDRESS", "JAX_COORDINATOR_BIND_ADDRESS", "JAX_LOCAL_DEVICE_IDS",
	)
	// ofOtherLaunchers give a process its rank in a job of Slurm, an MPI, LSF, PALS, Flux or Horovod.
	// Libraries that find them would take that rank for the task's.
	ofOtherLaunchers = named(
		"SLURM_*", "SLURMD_*",
		"OMPI_COMM_WORLD_*", "OMPI_UNIVERSE_SIZE", "OMPI_WORLD_*", "OMPI_APP_CTX_NUM_PROCS", "OMPI_NUM_APP_CTX", "OMPI_FIRST_RANKS",
		"OMPI_COMMAND", "OMPI_ARGV", "OMPI_FILE_LOCATION", "OMPI_MCA_orte_*", "OMPI_MCA_ess*", "OMPI_MCA_pmix", "OMPI_MCA_num_procs",
		"OMPI_MCA_initial_wdir", "PRTE_LAUNCHED", "PMI_*", "PMIX_*",
		"MPI_LOCALRANKID", "MPI_LOCALNRANKS", "MPIRUN_RANK", "MPIRUN_NPROCS", "MV2_COMM_WORLD_*",
		"JSM_NAMESPACE_*", "LSB_JOBID", "LSB_DJOB_RANKFILE", "PALS_RANKID", "PALS_LOCAL_*", "PALS_NODEID", "ALPS_APP_PE",
		"FLUX_TASK_*", "FLUX_JOB_*", "HOROVOD_RANK", "HOROVOD_SIZE", "HOROVOD_LOCAL_*", "HOROVOD_CROSS_*",
	)
	// settingsOfOtherLaunchers are those among them that are a user's or a site's choice.
	settingsOfOtherLaunchers = named(
		"SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT", "SLURM_CLUSTERS", "SLURM_TIME_FORMAT", "SLURM_MPI_TYPE",
		"SLURM_ACCOUNT", "SLURM_PARTITION", "SLURM_QOS", "PMIX_MCA_*", "OMPI_MCA_orte_default_hostfile", "OMPI_MCA_orte_tmpdir_base",
	)
)

func isForeignRank(name string) bool {
	return ofOtherLaunchers.has(name) && !settingsOfOtherLaunchers.has(name)
}

// inheritEnvironment begins with the submitter's environment. It leaves out the variables that describe
// the submitter's own rank and devices, which are set if the submitter is itself a task or a rank.
func (a *assembly) inheritEnvironment() {
	t := a.task
	if t.container {
		return
	}
	if !t.stage.CleanEnv {
		a.env.Reset(t.Spec.Environ)
		t.nested = a.env.Has("ALLOT_ATTEMPT")
	}
	keepsTorch := t.stage.Slurm != nil && !a.env.Has("RANK") // people export MASTER_PORT for sbatch to pass on
	for _, name := range a.env.Names() {
		if device, isShare := strings.CutSuffix(name, shareSuffix); isShare && strings.HasPrefix(name, "ALLOT_") {
			a.env.Unset(device, name) // a device can have any name, so it is known by its share
		} else if ofTask.has(name) || ofTorch.has(name) && !keepsTorch || isForeignRank(name) {
			a.env.Unset(name)
		}
	}
	if t.nested {
		a.env.Unset(lightningNodes, lightningDevices, fabricNodes)
	}
	a.env.SetDefault("PATH", taskenv.DefaultPath)
}

// unbufferPython has Python write what it prints at once. Otherwise it holds back
// kilobytes from a pipe, and loses them to a signal.
func (a *assembly) unbufferPython() { a.env.SetDefault("PYTHONUNBUFFERED", "1") }
