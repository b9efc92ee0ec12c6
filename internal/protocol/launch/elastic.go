package launch

import (
	"errors"
	"fmt"
	"strings"

	"github.com/allot/allot/internal/base/lazy"
	"github.com/allot/allot/internal/model/job"
)

const (
	// torchrunRestarts is how often torchrun starts its processes again after they fail, as they do when a
	// peer goes. The supervisor ends a script that fails at once; this bounds one that fails later. If a change of
	// size finds them spent, the core restarts the gang, and that costs no retry.
	torchrunRestarts = 10
	// lastCallSeconds is how long a round of torchrun's rendezvous stays open once the least size have come.
	lastCallSeconds = 5
	// storeWaitSeconds is how long a member waits for rank 0's store, which may be behind the pull of an image.
	storeWaitSeconds = 600
)

// staticAccelerate matches `accelerate launch`, which overrules torchrun's defaults with a rendezvous of a
// fixed size.
var staticAccelerate = lazy.Regexp(`(^|[\s/])accelerate[ -]launch\b`)

// guideElasticTorchrun has torchrun form its group anew whenever a member comes or goes, around a store that
// rank 0 keeps.
func (a *assembly) guideElasticTorchrun() {
	t, least := a.task, 0
	for _, role := range t.stage.AllRoles() {
		least += role.Least()
	}
	rank := t.attempt.Ordinal
	// The most is that of any gang, since a gang can be resized beyond its tasks. Members that disagreed about
	// it would restart each other without end.
	a.impose("PET_NNODES", fmt.Sprintf("%d:%d", least, job.MaxGangMembers))
	a.propose("PET_RDZV_BACKEND", "c10d")
	a.propose("PET_RDZV_ID", "allot-"+itoa(t.attempt.Job))
	a.propose("PET_RDZV_CONF", fmt.Sprintf("is_host=%t,last_call_timeout=%d,read_timeout=%d", rank == 0, lastCallSeconds, storeWaitSeconds))
	a.supply("PET_MAX_RESTARTS", itoa(torchrunRestarts))
	// Otherwise those of an earlier round keep its store's address to themselves, and newcomers wait for it.
	a.propose("TORCH_DISABLE_SHARE_RDZV_TCP_STORE", "1")

	// torchrun numbers its nodes in the order of their addresses, and dials only the first. These names sort
	// after any host's, so its order is the gang's. Rank 0, which writes the checkpoints, then never moves.
	address := a.launch.Rendezvous.Host
	if rank > 0 {
		address = fmt.Sprintf("~rank%05d", rank)
	}
	a.propose("PET_LOCAL_ADDR", address)
}

// meetElastically tells torchrun where an elastic gang's store is. It refuses a launcher that would wait
// there for ever.
func (a *assembly) meetElastically() {
	if !a.launch.Rendezvous.GetElastic() {
		return
	}
	a.propose("PET_RDZV_ENDPOINT", a.meetingAddress())
	if command := strings.Join(a.launch.Args, " "); staticAccelerate().MatchString(command) && !a.jobNames("PET_NNODES") {
		a.err = errors.New("`accelerate launch` cannot follow a gang whose size changes: start the same script with `torchrun`, or leave out min_tasks")
	}
}
