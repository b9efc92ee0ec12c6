package option

import (
	"slices"
	"strings"
	"time"

	"github.com/allot/allot/internal/compat/slurm/getopt"
)

// row is one option.
type row struct {
	names    string // see getopt.Option
	commands Command
	// variables stand for the option, a later one overriding an earlier. Each is either one command's
	// whole name for it, or what follows SBATCH_, SLURM_ (for srun) and SALLOC_.
	variables string
	set       func(value string) error // nil for an option that only tunes Slurm, and gets a note
}

const all = Sbatch | Srun | Salloc

func (o *Options) table(command Command) []row {
	return slices.Concat(o.honoured(command), tuning(), refused())
}

func (o *Options) honoured(command Command) []row {
	return slices.Concat(o.naming(), o.sizing(command), o.timing(), o.running(), o.containing(), o.ownOptions())
}

// Summary lists a command's options by what allot does with them, for help.
func Summary(command Command) string {
	list := func(rows []row) string {
		var table getopt.Table
		for _, r := range rows {
			if r.commands&command != 0 {
				table = append(table, getopt.Option{Names: r.names})
			}
		}
		return table.Summary()
	}
	return "Options, as in Slurm:\n" + list(new(Options).honoured(command)) +
		"\n\nThese only tune Slurm, and get a note:\n" + list(tuning()) + "\n\nThese are refused:\n" + list(refused())
}

func (o *Options) naming() []row {
	return []row{
		{"job-name|J=", all, "SBATCH_JOB_NAME SLURM_JOB_NAME", getopt.Text(&o.JobName)},
		{"comment=", all, "", getopt.Text(&o.Comment)},
		{"account|A=", all, "ACCOUNT", getopt.Text(&o.Account)},
		{"qos|q=", all, "QOS", getopt.Text(&o.QOS)},
		{"partition|p=", all, "PARTITION", setList(&o.Partitions)},
		{"constraint|C=", all, "CONSTRAINT", getopt.Text(&o.Constraint)},
		{"reservation=", all, "RESERVATION", getopt.Text(&o.Reservation)},
		{"clusters|cluster|M=", all, "CLUSTERS", setList(&o.Clusters)},
		{"licenses|L=", all, "", setList(&o.Licenses)},
		{"priority=", all, "", getopt.Parsed(&o.Priority, parsePriority)},
		{"nice?", all, "", getopt.Parsed(&o.Priority, parseNice)},
	}
}

func (o *Options) sizing(command Command) []row {
	return []row{
		{"nodes|N=", all, "SLURM_NNODES SLURM_JOB_NUM_NODES", o.setNodes},
		{"ntasks|tasks|n=", all, "SLURM_NPROCS SLURM_NTASKS", getopt.Parsed(&o.Tasks, parseCount)},
		{"ntasks-per-node|tasks-per-node=", all, "SLURM_NTASKS_PER_NODE", getopt.Parsed(&o.TasksPerNode, parseCount)},
		{"ntasks-per-gpu=", all, "SLURM_NTASKS_PER_GPU", getopt.Parsed(&o.TasksPerGPU, parseCount)},
		{"cpus-per-task|c=", all, "SLURM_CPUS_PER_TASK SRUN_CPUS_PER_TASK", getopt.Parsed(&o.CPUsPerTask, parseCount)},
		{"cpus-per-gpu=", all, "CPUS_PER_GPU", getopt.Parsed(&o.CPUsPerGPU, parseCount)},
		{"mincpus=", all, "", getopt.Parsed(&o.MinCPUs, parseCount)},
		{"sockets-per-node=", all, "", getopt.Parsed(&o.SocketsPerNode, parseCount)},
		{"mem=", all, "MEM_PER_NODE", o.setMemory(PerNode)},
		{"mem-per-cpu=", all, "MEM_PER_CPU", o.setMemory(PerCPU)},
		{"mem-per-gpu=", all, "MEM_PER_GPU", o.setMemory(PerGPU)},
		{"gres=", all, "GRES SLURM_STEP_GRES", getopt.Parsed(&o.Gres, parseGresList)},
		{"gpus|G=", all, "GPUS", getopt.Parsed(&o.GPUs, parseGPUs)},
		{"gpus-per-node=", all, "GPUS_PER_NODE", getopt.Parsed(&o.GPUsPerNode, parseGPUs)},
		{"gpus-per-socket=", all, "", getopt.Parsed(&o.GPUsPerSocket, parseGPUs)},
		{"gpus-per-task=", all, "GPUS_PER_TASK", getopt.Parsed(&o.GPUsPerTask, parseGPUs)},
		{"tres-per-task=", all, "TRES_PER_TASK", o.setTresPerTask},
		{"gpu-bind=", all, "GPU_BIND", getopt.Parsed(&o.GPUBinding, parseGPUBinding)},
		{"tres-bind=", all, "TRES_BIND", o.setTresBinding},
		{"exclusive?", all, "EXCLUSIVE", o.setExclusive},
		{"overcommit|O", all, "OVERCOMMIT", getopt.On(&o.Overcommit)},
		{"nodelist|w=", all, "", getopt.Text(&o.NodeList)},
		{"nodefile|F=", all, "", getopt.Text(&o.NodeFile)},
		{"exclude|x=", all, "", getopt.Text(&o.Exclude)},
		{"distribution|m=", all, "SBATCH_DISTRIBUTION SLURM_DISTRIBUTION", o.setDistribution(command)},
		{"use-min-nodes", all, "", getopt.Ignore},
	}
}

func (o *Options) timing() []row {
	return []row{
		{"array|a=", Sbatch, "ARRAY_INX", getopt.Parsed(&o.Array, parseArray)},
		{"dependency|d=", all, "SLURM_DEPENDENCY", getopt.Parsed(&o.Dependencies, ParseDependencies)},
		{"kill-on-invalid-dep=", Sbatch, "", o.setKillOnInvalidDependency},
		{"begin|b=", all, "", getopt.Parsed(&o.Begin, func(text string) (time.Time, error) { return ParseFuture(text, o.now) })},
		{"time|t=", all, "TIMELIMIT", getopt.Parsed(&o.Time, ParseLimit)},
		{"signal=", all, "SIGNAL", o.setSignal},
		{"hold|H", all, "", getopt.On(&o.Hold)},
		{"requeue?", Sbatch, "REQUEUE", getopt.To(&o.NoRequeue, false)},
		{"no-requeue", Sbatch, "NO_REQUEUE", getopt.On(&o.NoRequeue)},
		{"immediate|I?", Srun | Salloc, "IMMEDIATE", o.setImmediate},
		{"wait-all-nodes=", Sbatch | Salloc, "", getopt.Ignore},
		{"mail-type=", all, "", o.setMailTypes},
		{"mail-user=", all, "", getopt.Text(&o.MailUser)},
	}
}

func (o *Options) running() []row {
	return []row{
		{"chdir|workdir|D=", all, "SLURM_REMOTE_CWD SLURM_WORKING_DIR", getopt.Text(&o.Chdir)},
		{"input|i=", Sbatch | Srun, "SBATCH_INPUT SLURM_STDINMODE SRUN_INPUT", getopt.Text(&o.Input)},
		{"output|o=", Sbatch | Srun, "SBATCH_OUTPUT SLURM_STDOUTMODE SRUN_OUTPUT", getopt.Text(&o.Output)},
		{"error|e=", Sbatch | Srun, "SBATCH_ERROR SLURM_STDERRMODE SRUN_ERROR", getopt.Text(&o.Error)},
		{"open-mode=", Sbatch | Srun, "OPEN_MODE", getopt.Parsed(&o.OpenMode, parseOpenMode)},
		{"export=", Sbatch | Srun, "SBATCH_EXPORT SLURM_EXPORT_ENV SRUN_EXPORT_ENV", getopt.Parsed(&o.Export, ParseExport)},
		{"export-file=", Sbatch, "", getopt.Text(&o.ExportFile)},
		{"propagate?", Sbatch | Srun, "", getopt.Parsed(&o.Propagate, parsePropagate)},
		{"test-only", Sbatch | Srun, "", getopt.On(&o.TestOnly)},
		{"quiet|Q", all, "", getopt.On(&o.Quiet)},
		{"verbose|v", all, "", getopt.Ignore},
		{"version|V", all, "", getopt.On(&o.Version)},
		{"help|usage|h", all, "", getopt.On(&o.Help)},
	}
}

// ownOptions are those that only one of the commands has.
func (o *Options) ownOptions() []row {
	return []row{
		{"wrap=", Sbatch, "", getopt.Text(&o.Wrap)},
		{"wait|W", Sbatch, "WAIT", getopt.On(&o.Wait)},
		{"parsable", Sbatch, "", getopt.On(&o.Parsable)},
		{"ignore-pbs", Sbatch, "IGNORE_PBS", getopt.On(&o.IgnorePBS)},

		{"jobid=", Srun, "SLURM_JOBID SLURM_JOB_ID", getopt.Text(&o.JobID)},
		{"relative|r=", Srun, "", getopt.Parsed(&o.Relative, parseNumber)},
		{"label|l", Srun, "LABELIO", getopt.On(&o.Label)},
		{"pty?", Srun, "", getopt.On(&o.Pty)},
		{"unbuffered|u", Srun, "UNBUFFEREDIO", getopt.On(&o.Unbuffered)},
		{"overlap", Srun, "OVERLAP", getopt.On(&o.Overlap)},
		{"exact", Srun, "EXACT", getopt.On(&o.Exact)},
		{"multi-prog", Srun, "", getopt.On(&o.MultiProg)},
		{"preserve-env|E", Srun, "", getopt.On(&o.PreserveEnv)},
		{"kill-on-bad-exit|K?", Srun, "KILL_BAD_EXIT", getopt.Parsed(&o.KillOnBadExit, parseSwitch)},
		{"wait|W=", Srun, "WAIT", getopt.Parsed(&o.WaitAfterFirstExit, parseSeconds)},
		{"mpi=", Srun, "MPI_TYPE", getopt.Text(&o.MPI)},
		{"quit-on-interrupt", Srun, "", getopt.Ignore},
		{"disable-status|X", Srun, "", getopt.Ignore},

		{"no-shell", Salloc, "", getopt.On(&o.NoShell)},
		{"kill-command|K?", Salloc, "KILL_CMD", o.setKillCommand},
		{"no-bell", Salloc, "", getopt.Ignore},
	}
}

// tuning lists the options that change neither what runs nor what it is given.
func tuning() (rows []row) {
	add := func(commands Command, names string) {
		for name := range strings.FieldsSeq(names) {
			rows = append(rows, row{names: name, commands: commands})
		}
	}
	add(all, `acctg-freq= cluster-constraint= consolidate-segments contiguous core-spec|S= cores-per-socket= cpu-freq= delay-boot=
		extra= extra-node-info|B= gpu-freq= gres-flags= hint= mcs-label= mem-bind= mem-update= network= no-kill|k?
		ntasks-per-core= ntasks-per-socket= oom-kill-step? oversubscribe|s power= prefer= profile= reboot resv-ports? segment=
		spread-job spread-segments stepmgr switches= thread-spec= threads-per-core= time-min= tmp= wckey=`)
	add(Sbatch|Salloc, "get-user-env?")
	add(Srun, "accel-bind= bcast-exclude= compress? cpu-bind|cpu_bind= msg-timeout= send-libs? slurmd-debug= threads|T= treewidth=")
	add(Salloc, "bell")
	return rows
}

// refused lists the options that would change what runs, in a way that allot has no match for.
func refused() (rows []row) {
	add := func(commands Command, names, reason string) {
		for name := range strings.FieldsSeq(names) {
			rows = append(rows, row{names: name, commands: commands, set: getopt.Refuse(reason)})
		}
	}
	add(all, "container= container-id= runtime=", "name the image with --container-image")
	// These are the options of the plugin Pyxis that containing lacks.
	add(Salloc, "container-image= container-mounts= container-workdir=", "give it to srun")
	add(all, "container-name= container-save=", "a container ends with its step, and its changes are discarded")
	add(all, "container-remap-root container-readonly", "a task runs as its user, and may write in its container")
	add(all, "container-env= container-entrypoint", "set the variables or run the entrypoint in the command, as with env NAME=VALUE")
	add(all, "bb= bbf=", "allot has no burst buffers")
	add(all, "resources=", "allot counts only what nodes have; declare a device, and ask for it with --gres")
	add(all, "deadline=", "allot does not drop a job for being late; --time limits how long it runs")
	add(all, "uid= gid=", "a job runs as the user who submits it")
	add(Sbatch, "batch=", "the script runs on the first node; --constraint chooses among nodes")
	add(Srun|Salloc, "x11?", "allot does not forward X11; `allot forward` reaches a job's ports")
	add(Srun, "bcast?", "allot copies no program to the nodes; keep it in a folder that they share")
	add(Srun, "prolog= epilog= task-prolog= task-epilog=", "run that program from the command itself")
	add(Srun, "het-group= pack-group=", "allot has no heterogeneous jobs")
	add(Srun, "no-allocate|Z external-launcher", "every task runs inside an allocation")
	add(Srun, "async parsable", "put srun in the background with &")
	add(Srun, "ignore-signals= wait-for-children", "a wrapper script can do that with trap and wait")
	return rows
}
