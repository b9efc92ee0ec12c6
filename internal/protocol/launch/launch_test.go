package launch

import (
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/queue"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/protocol/taskenv"
	"github.com/allot/allot/internal/protocol/wire"
)

func gpus(share resource.Amount, addresses ...string) (grants []resource.Grant) {
	for _, address := range addresses {
		grants = append(grants, resource.Grant{Name: resource.GPU, Address: address, Amount: share})
	}
	return grants
}

// checkEnv takes NAME=VALUE for what must be set, and a bare NAME for what must not.
func checkEnv(t *testing.T, env []string, want string) {
	t.Helper()
	values := map[string]string{}
	for _, entry := range env {
		name, value, _ := strings.Cut(entry, "=")
		if _, twice := values[name]; twice {
			t.Errorf("%s is set twice", name)
		}
		values[name] = value
	}
	for entry := range strings.FieldsSeq(want) {
		name, value, wanted := strings.Cut(entry, "=")
		if got, set := values[name]; set != wanted || got != value {
			t.Errorf("want %s, but it is %q (set: %t)", entry, got, set)
		}
	}
}

func TestOrder(t *testing.T) {
	stage := job.NewStage("s")
	stage.Command = []string{"sh", "", "a b $HOME", `{"k": 1}`, "--lr={lr}", "{{index}}:{index}"}
	stage.Sweep.Matrix = []job.Axis{{Name: "lr", Values: []string{"0.1", "{index}"}}}
	stage.Env, stage.Cwd, stage.Output = map[string]string{"OUT": "o{index}"}, "sub", "{index}.log"
	stage.OnDisconnect = job.ContinueOnDisconnect
	order := state.Order{
		Attempt: state.AttemptRecord{ID: 9, Job: 3, Ordinal: 1, Index: 1, Number: 2, Grace: time.Second, Placement: state.Placement{Node: "n", Devices: gpus(resource.One/4, "2")}},
		Time:    time.Minute,
		Launch:  &state.Launch{Spec: &job.Spec{Dir: "/d", Environ: []string{"PATH=/p", "PWD=/d"}, Stages: []job.Stage{stage}}},
	}
	expect.Equal(t, "launch",

		Order(&order), &wire.Order{
			Attempt: 9, TimeLimit: durationpb.New(time.Minute), Grace: durationpb.New(time.Second),
			Launch: &wire.Launch{
				Args:   []string{"sh", "", "a b $HOME", `{"k": 1}`, "--lr={index}", "{index}:1"},
				Limits: &wire.Limits{Cpus: 1e9, GpuShare: 25e7},
				Dir:    "/d/sub", Output: "1.log", JobVariables: []string{"OUT"}, Devices: []*wire.Device{{Name: "gpu", Address: "2"}},
				Env: strings.Fields(`PATH=/p PWD=/d/sub PYTHONUNBUFFERED=1 ALLOT_SUBMIT_DIR=/d OUT=o1 ALLOT_JOB=3 ALLOT_STAGE=s ALLOT_TASK=1 ALLOT_ATTEMPT=2 ALLOT_NODE=n ALLOT_PARAM_LR={index}
				ALLOT_GPU=2 ALLOT_GPU_SHARE=0.25 CUDA_VISIBLE_DEVICES=2 CUDA_DEVICE_ORDER=PCI_BUS_ID`),
			},
		})

	order.Launch, order.Time, order.Attempt.Note = nil, 0, "cancelled"
	expect.Equal(t, "stop", Order(&order), &wire.Order{Attempt: 9, Grace: durationpb.New(time.Second), Note: "cancelled"})
}

func TestEnvironment(t *testing.T) {
	const ofATask = `ALLOT_TOKEN=t ALLOT_SUPERVISOR=s ALLOT_BIN=b ALLOT_PARAM_X=1 ALLOT_GPU=7 ALLOT_GPU_SHARE=1 ALLOT_FPGA=f ALLOT_FPGA_SHARE=1
		ROCR_VISIBLE_DEVICES=1 HIP_VISIBLE_DEVICES=1 GPU_DEVICE_ORDINAL=1 ALLOT_HOSTS=h ALLOT_ROLE=r RANK=1 WORLD_SIZE=2 LOCAL_RANK=1
		LOCAL_WORLD_SIZE=2 MASTER_ADDR=h MASTER_PORT=1 JAX_COORDINATOR_ADDRESS=h:1 PET_NNODES=2 PET_MASTER_PORT=1 PET_RDZV_ID=1 TORCHELASTIC_RUN_ID=1`
	const unrelated = "ALLOT_HOME=/h ALLOT_SERVER=unix:///s ALLOT_CLAIMS_DIR=/c ALLOT_MINE=1 PET_NAME=rex MARKET_SHARE=1 MARKET=2 EMPTY= A=b=c"
	var dropped []string
	for entry := range strings.FieldsSeq(ofATask) {
		name, _, _ := strings.Cut(entry, "=")
		dropped = append(dropped, name)
	}
	for name, c := range map[string]struct {
		submitted string
		stage     job.Stage
		devices   []resource.Grant
		want      string
	}{
		"submitted from within a task": {submitted: ofATask + " ALLOT_JOB=99 " + unrelated, want: strings.Join(dropped, " ") + " ALLOT_JOB=1 " + unrelated},
		"a share keeps the submitter's settings that fit it": {
			submitted: "XLA_PYTHON_CLIENT_MEM_FRACTION=.9 XLA_CLIENT_MEM_FRACTION=.1 TF_FORCE_GPU_ALLOW_GROWTH=false CUDA_MPS_ACTIVE_THREAD_PERCENTAGE=99 Z=1",
			stage:     job.Stage{Env: map[string]string{"XLA_PYTHON_CLIENT_PREALLOCATE": "true", "Z": "2"}}, devices: gpus(resource.One/2, "0"),
			want: "XLA_PYTHON_CLIENT_MEM_FRACTION XLA_CLIENT_MEM_FRACTION=.1 TF_FORCE_GPU_ALLOW_GROWTH CUDA_MPS_ACTIVE_THREAD_PERCENTAGE XLA_PYTHON_CLIENT_PREALLOCATE=true Z=2",
		},
		"a whole GPU keeps them all": {submitted: "XLA_CLIENT_MEM_FRACTION=.9 OMP_NUM_THREADS=7", devices: gpus(resource.One, "0"), want: "XLA_CLIENT_MEM_FRACTION=.9 OMP_NUM_THREADS=7"},
		"but not another task's": {
			submitted: "ALLOT_ATTEMPT=1 XLA_CLIENT_MEM_FRACTION=.1 OMP_NUM_THREADS=7", stage: job.Stage{Resources: resource.Request{CPUs: resource.Whole(2)}},
			devices: gpus(resource.One, "0"), want: "XLA_CLIENT_MEM_FRACTION OMP_NUM_THREADS=2",
		},
		"torchrun's processes divide the CPUs": {
			stage:   job.Stage{Command: []string{"torchrun"}, Resources: resource.Request{CPUs: resource.Whole(8)}},
			devices: gpus(resource.One, "0", "1"), want: "OMP_NUM_THREADS=4",
		},
		"no GPU":            {submitted: "CUDA_VISIBLE_DEVICES=0", want: "CUDA_VISIBLE_DEVICES= CUDA_DEVICE_ORDER ALLOT_GPU"},
		"nothing submitted": {want: "PATH=" + taskenv.DefaultPath + " PWD=/"},
		"malformed entries": {submitted: "A=1 A=2 WORD =x", want: "A=2 WORD"},
		"clean": {
			submitted: "PATH=/p HOME=/h USER=me X=1 ALLOT_HOME=/a", stage: job.Stage{CleanEnv: true, Env: map[string]string{"Y": "2"}},
			want: "PATH=" + taskenv.DefaultPath + " HOME USER LOGNAME X ALLOT_HOME Y=2 ALLOT_JOB=1",
		},
		"the stage beats the submitter, and allot both": {
			submitted: "A=1", stage: job.Stage{Env: map[string]string{"A": "2", "RANK": "5", "ALLOT_TASK": "x", "CUDA_VISIBLE_DEVICES": "7"}},
			devices: gpus(resource.One, "0"), want: "A=2 RANK=5 ALLOT_TASK=0 CUDA_VISIBLE_DEVICES=0",
		},
		"devices of several kinds": {
			devices: append([]resource.Grant{{Name: "x-fpga", Address: "f1", Amount: resource.One / 2}}, gpus(resource.One, "1", "3")...),
			want:    "ALLOT_GPU=1,3 ALLOT_GPU_SHARE=1 CUDA_VISIBLE_DEVICES=1,3 CUDA_DEVICE_ORDER=PCI_BUS_ID ALLOT_X_FPGA=f1 ALLOT_X_FPGA_SHARE=0.5",
		},
		"a line in another directory": {stage: job.Stage{Cwd: "/abs/", Sweep: job.Sweep{Lines: []string{"l"}}}, want: "ALLOT_PARAM_LINE=l PWD=/abs"},
	} {
		t.Run(name, func(t *testing.T) {
			spec := &job.Spec{Environ: strings.Fields(c.submitted), Stages: []job.Stage{c.stage}}
			attempt := &state.AttemptRecord{Job: 1, Placement: state.Placement{Devices: c.devices}}
			checkEnv(t, launchToWire(attempt, &state.Launch{Owner: queue.User{Name: "owner"}, Spec: spec}, site{}).Env, c.want)
		})
	}
}

// The server puts environments together in memory that it uses again.
func TestOneLaunchLeavesNothingToTheNext(t *testing.T) {
	envOf := func(spec *job.Spec) []string {
		return launchToWire(new(state.AttemptRecord), &state.Launch{Spec: spec}, site{}).Env
	}
	for range 20 { // a pool may drop what it is given
		first := envOf(&job.Spec{Environ: []string{"SECRET=1"}, Stages: []job.Stage{{Env: map[string]string{"KEY": "2"}}}})
		checkEnv(t, envOf(&job.Spec{Stages: []job.Stage{{CleanEnv: true}}}), "SECRET KEY")
		checkEnv(t, envOf(&job.Spec{Environ: []string{"OTHER=3"}, Stages: []job.Stage{{}}}), "SECRET KEY OTHER=3")
		checkEnv(t, first, "SECRET=1 KEY=2 OTHER")
	}
}

func on(node, host string, grants []resource.Grant) state.Member {
	return state.Member{Placement: state.Placement{Node: node, Devices: grants}, Host: host}
}

func launchOfRank(rank int, gang []state.Member) *wire.Launch {
	stage := job.Stage{Gang: true, Roles: []job.Role{{Name: "chief", Tasks: 1}, {Name: "worker", Tasks: len(gang) - 1}}}
	attempt := &state.AttemptRecord{Ordinal: rank, Index: rank, Placement: gang[rank].Placement}
	return launchToWire(attempt, &state.Launch{Spec: &job.Spec{Stages: []job.Stage{stage}}, Members: gang, Port: 1234}, site{})
}

func TestRendezvous(t *testing.T) {
	const whole, half = resource.One, resource.One / 2
	for name, c := range map[string]struct {
		gang []state.Member
		want []string // by rank
	}{
		"one GPU each on two hosts": {[]state.Member{on("a", "ha", gpus(whole, "5")), on("b", "hb", gpus(whole, "7")), on("a", "ha", gpus(whole, "2"))}, []string{
			"RANK=0 WORLD_SIZE=3 ALLOT_ROLE=chief ALLOT_HOSTS=ha,hb,ha MASTER_ADDR=ha CUDA_VISIBLE_DEVICES=5 ALLOT_LOCAL_RANK=0 ALLOT_LOCAL_SIZE=2",
			"RANK=1 ALLOT_ROLE=worker CUDA_VISIBLE_DEVICES=7 ALLOT_LOCAL_RANK=0 ALLOT_LOCAL_SIZE=1 MASTER_PORT",
			"RANK=2 NODE_RANK=2 CUDA_VISIBLE_DEVICES=2 ALLOT_LOCAL_RANK=1 PET_NNODES=3 PET_NODE_RANK=2 PET_NPROC_PER_NODE=1 PET_MASTER_ADDR=ha",
		}},
		"several, half and no GPUs": {[]state.Member{on("a", "h", gpus(whole, "0", "1")), on("a", "h", gpus(half, "2")), on("a", "h", nil)}, []string{
			"CUDA_VISIBLE_DEVICES=0,1 PET_NPROC_PER_NODE=2",
			"CUDA_VISIBLE_DEVICES=2 PET_NPROC_PER_NODE=1",
			"CUDA_VISIBLE_DEVICES= PET_NPROC_PER_NODE=1 PL_TRAINER_NUM_NODES TORCHELASTIC_RUN_ID", // it has roles
		}},
		"two nodes on one host": {[]state.Member{on("a", "h", nil), on("b", "h", nil)}, []string{
			"MASTER_ADDR=127.0.0.1 PET_MASTER_ADDR=127.0.0.1 ALLOT_HOSTS=h,h",
		}},
	} {
		t.Run(name, func(t *testing.T) {
			for rank, want := range c.want {
				launch := launchOfRank(rank, c.gang)
				checkEnv(t, launch.Env, want+" LOCAL_RANK=0 LOCAL_WORLD_SIZE=1 MASTER_ADDR="+launch.Rendezvous.Host)
				expect.Equal(t, "port", launch.Rendezvous.Port, 1234)
			}
		})
	}
}

func TestAListOfHostsTooLongToLaunchWithIsLeftOut(t *testing.T) {
	gang := slices.Repeat([]state.Member{on("a", "gpu-0001.cluster.example", nil)}, job.MaxGangMembers)
	checkEnv(t, launchOfRank(1, gang).Env, "ALLOT_HOSTS WORLD_SIZE=10000")
}

func TestOrderSaysWhatACutOffNodeDoes(t *testing.T) {
	for _, c := range []struct {
		choice             job.OnDisconnect
		stdin, stop, pause bool
	}{
		{choice: job.PauseOnDisconnect, stop: true, pause: true},
		{choice: job.PauseOnDisconnect, stdin: true},
		{choice: job.StopOnDisconnect, stop: true},
		{choice: job.ContinueOnDisconnect},
	} {
		stage := job.NewStage("s")
		stage.Command, stage.OnDisconnect, stage.Stdin = []string{"true"}, c.choice, c.stdin
		launch := Order(&state.Order{Launch: &state.Launch{Spec: &job.Spec{Stages: []job.Stage{stage}}}}).Launch
		if launch.StopOnDisconnect != c.stop || launch.PauseOnDisconnect != c.pause {
			t.Errorf("%+v: got %v", c, launch)
		}
	}
}
