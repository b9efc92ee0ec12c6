package launch

import (
	"net"
	"slices"
	"strings"

	"github.com/allot/allot/internal/base/lazy"
)

// Lightning's Trainer takes the defaults of num_nodes and devices from these.
const (
	lightningNodes   = "PL_TRAINER_NUM_NODES"
	lightningDevices = "PL_TRAINER_DEVICES"
)

// fabricNodes is the num_nodes of Lightning's Fabric.
const fabricNodes = "LT_NUM_NODES"

// elasticRun makes Lightning take RANK and WORLD_SIZE as they are, and refuse settings
// that disagree with them rather than wait for ranks that never come.
const elasticRun = "TORCHELASTIC_RUN_ID"

var (
	// torchrunPattern matches torchrun, and accelerate, which calls it.
	torchrunPattern = lazy.Regexp(`\b(torchrun|torch\.distributed\.(run|launch)|accelerate[ -]launch)\b|(^|/)accelerate$`)
	ownPortPattern  = lazy.Regexp(`--master[-_](port|addr)\b`)
	// ownRanksPattern matches what starts ranks of its own, which Open MPI's variables would mislead.
	ownRanksPattern = lazy.Regexp(`\b(torchrun|mpirun|mpiexec|mpi4py|horovodrun)\b`)
)

// guideTorchrun sets the defaults of torchrun's flags: a process for each GPU and, in a
// gang, a node for each member.
func (a *assembly) guideTorchrun() {
	gpus := len(a.gpus())
	if !a.task.stage.Gang {
		if gpus > 1 {
			a.propose("PET_NPROC_PER_NODE", itoa(gpus))
		}
		return
	}
	a.impose("PET_NPROC_PER_NODE", itoa(max(1, gpus)))
	a.impose("PET_MASTER_ADDR", a.launch.Rendezvous.Host)
	if a.launch.Rendezvous.Elastic {
		a.guideElasticTorchrun()
		return
	}
	a.impose("PET_NNODES", itoa(len(a.task.Members)))
	a.impose("PET_NODE_RANK", itoa(a.task.attempt.Ordinal))
}

// guideLightning has a Trainer or a Fabric span its gang. In a gang with several roles, not every
// member is a trainer, so there the script must say how many are.
func (a *assembly) guideLightning() {
	t := a.task
	if !t.stage.Gang || len(t.stage.Roles) > 1 {
		return
	}
	a.propose(lightningNodes, itoa(len(t.Members)))
	a.propose(fabricNodes, itoa(len(t.Members)))
	a.propose(lightningDevices, itoa(max(1, len(a.gpus()))))
	if a.env.Has("LOCAL_RANK") {
		a.propose(elasticRun, "allot-"+itoa(t.attempt.Job))
	}
}

// giveTorchrunAPort keeps tasks that are not a gang from meeting at torchrun's default port. Any task
// with a GPU gets a port, since it may run torchrun from a script.
func (a *assembly) giveTorchrunAPort() {
	if a.launch.Rendezvous != nil || a.jobNames("PET_MASTER_PORT") {
		return
	}
	if len(a.gpus()) == 0 && !slices.ContainsFunc(a.launch.Args, mentionsTorchrun) {
		return
	}
	port, err := a.supervisor.ReservePort()
	if err != nil {
		return // most tasks need none
	}
	a.env.Set("PET_MASTER_PORT", itoa(port))
	if len(a.gpus()) > 1 {
		if program := readProgram(a.launch); strings.Contains(program.text, "accelerate") {
			a.guideAccelerate(program, net.JoinHostPort(loopback, itoa(port)))
		}
	}
}

// suitProgram gives a gang's member the variables that its framework needs, and that would mislead
// another framework.
func (a *assembly) suitProgram() {
	if a.launch.Rendezvous == nil {
		return
	}
	program := readProgram(a.launch)
	a.guideAccelerate(program, a.meetingAddress())
	if len(a.gpus()) > 1 && program.imports("lightning", "pytorch_lightning", "lightning_fabric") {
		a.letLightningLaunch()
	}
	if program.imports("jax", "flax") && !ownRanksPattern().MatchString(program.text) {
		a.guideJAX()
	}
}

// guideAccelerate sets the rendezvous endpoint, which `accelerate launch` leaves alone, though it
// replaces torchrun's port with 29500. The endpoint would override torchrun's own flags too, so a
// program that has those gets none.
func (a *assembly) guideAccelerate(program program, address string) {
	if !ownPortPattern().MatchString(program.text) {
		a.propose("PET_RDZV_ENDPOINT", address)
	}
}

// letLightningLaunch has Lightning start a process for each GPU, which it does only if LOCAL_RANK is
// unset. Other programs keep that variable, since without it accelerate would train each member by
// itself.
func (a *assembly) letLightningLaunch() {
	a.env.Unset("LOCAL_RANK", "LOCAL_WORLD_SIZE", elasticRun)
}

// guideJAX lets jax.distributed.initialize do without arguments. It has no variables of
// its own for a process's rank, so it is given Open MPI's.
func (a *assembly) guideJAX() {
	rank, _ := a.env.Lookup("RANK")
	size, _ := a.env.Lookup("WORLD_SIZE")
	a.propose("OMPI_MCA_orte_hnp_uri", "0.0;tcp://"+a.meetingAddress())
	a.propose("OMPI_COMM_WORLD_RANK", rank)
	a.propose("OMPI_COMM_WORLD_SIZE", size)
	a.propose("OMPI_COMM_WORLD_LOCAL_RANK", "0")

	ids := make([]string, len(a.gpus()))
	for i := range ids {
		ids[i] = itoa(i)
	}
	a.propose("JAX_LOCAL_DEVICE_IDS", strings.Join(ids, ",")) // otherwise JAX takes only the first GPU
}

func mentionsTorchrun(arg string) bool {
	return (strings.Contains(arg, "torch") || strings.Contains(arg, "accelerate")) && torchrunPattern().MatchString(arg)
}
