package launch

import (
	"testing"

	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/model/state"
)

// elasticOrder starts a rank of a gang of two to four members. Ranks 0 and 2 run on one node.
func elasticOrder(rank int, command ...string) *state.Order {
	stage := job.NewStage("s")
	stage.Command, stage.Gang, stage.Sweep.Count, stage.MinTasks = command, true, 4, 2
	members := []state.Member{
		{Host: "h", Placement: state.Placement{Node: "n", Devices: gpus(resource.One, "0")}},
		{},
		{Host: "h", Placement: state.Placement{Node: "n", Devices: gpus(resource.One, "1")}},
	}
	return &state.Order{
		Attempt: state.AttemptRecord{Job: 3, Ordinal: rank, Index: rank, Number: 1, Placement: members[rank].Placement},
		Launch:  &state.Launch{Spec: &job.Spec{Dir: "/d", Stages: []job.Stage{stage}}, Members: members},
	}
}

func TestElasticGangsMeetAtRankZero(t *testing.T) {
	checkEnv(t, Order(elasticOrder(0, "true")).Launch.Env, `MASTER_ADDR=h PET_LOCAL_ADDR=h PET_NNODES=2:10000 PET_NODE_RANK
		PET_RDZV_BACKEND=c10d PET_RDZV_CONF=is_host=true,last_call_timeout=5,read_timeout=600`)
	checkEnv(t, Order(elasticOrder(2, "true")).Launch.Env, `RANK=2 ALLOT_HOSTS=h,,h PET_LOCAL_ADDR=~rank00002
		PET_RDZV_CONF=is_host=false,last_call_timeout=5,read_timeout=600`)
	checkEnv(t, OrderOnOneHost(elasticOrder(0, "true")).Launch.Env, "MASTER_ADDR=127.0.0.1 PET_LOCAL_ADDR=127.0.0.1")
}

func TestElasticMembersShareNoFenceAndAwaitNobody(t *testing.T) {
	order := elasticOrder(2, "true")
	order.Launch.Spec.Stages[0].Image.Ref = "x@sha256:0"
	launch := Order(order).Launch
	expect.Equal(t, "peers' GPUs", len(launch.PeerGpus), 0)
	expect.Equal(t, "awaits its gang", launch.AwaitsGang, false)
}

func TestAccelerateLaunchIsRefusedInAnElasticGang(t *testing.T) {
	for command, refused := range map[string]bool{"accelerate launch a.py": true, "/bin/accelerate-launch a.py": true, "torchrun accelerate.py": false} {
		err := Supervisor{Port: 7}.Complete(Order(elasticOrder(0, "sh", "-c", command)).Launch)
		expect.Equal(t, command, err != nil, refused)
	}
}
