package launch

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/protocol/taskenv"
	"github.com/allot/allot/internal/protocol/wire"
	"github.com/allot/allot/internal/worker/gpushare"
)

// journey is a task on its way through all the steps. In a gang it is the second of two.
type journey struct {
	submitted string // the environment
	image     string // the container's environment, if the node has one
	stage     job.Stage
	devices   []resource.Grant
	files     map[string]string // in the directory of the submission
	want      string            // as for checkEnv
}

// travel takes a journey. DIR stands for the directory of the submission.
func (j journey) travel(t *testing.T) (*wire.Launch, error) {
	t.Helper()
	dir := t.TempDir()
	for path, text := range j.files {
		expect.OK(t, os.MkdirAll(filepath.Join(dir, filepath.Dir(path)), 0o700))
		expect.OK(t, os.WriteFile(filepath.Join(dir, path), []byte(text), 0o700))
	}
	t.Setenv("TMPDIR", dir)
	spec := &job.Spec{Dir: dir, Environ: strings.Fields(strings.ReplaceAll(j.submitted, "DIR/", dir+"/")), Stages: []job.Stage{j.stage}}
	attempt := &state.AttemptRecord{Job: 7, Number: 2, Ordinal: 1, Index: 1, Placement: state.Placement{Devices: j.devices}}
	members := slices.Repeat([]state.Member{on("a", "h", j.devices)}, 2)
	launch := launchToWire(attempt, &state.Launch{Spec: spec, Members: members}, site{container: j.image != ""})

	worker := Worker{ShowGPUs: func(*taskenv.Env, []string) {}}
	worker.LimitGPU = func(env *taskenv.Env, gpus []string) { gpushare.Settle(launch, env, gpus, nil, gpushare.Route{}) }
	if j.image != "" {
		worker.Container = &Container{Env: taskenv.Parse(strings.Fields(j.image)), Dir: "/app"}
	}
	worker.Complete(launch)
	err := Supervisor{User: "u", Home: "/home/u", Port: 1234, ReservePort: func() (int32, error) { return 4321, nil }}.Complete(launch)
	for i, entry := range launch.Env {
		launch.Env[i] = strings.ReplaceAll(entry, dir, "DIR")
	}
	launch.Dir = strings.ReplaceAll(launch.Dir, dir, "DIR")
	return launch, err
}

func travelAll(t *testing.T, journeys map[string]journey) {
	t.Helper()
	for name, j := range journeys {
		t.Run(name, func(t *testing.T) {
			launch, err := j.travel(t)
			expect.OK(t, err)
			checkEnv(t, launch.Env, j.want)
		})
	}
}

func TestTheEnvironmentSuitsTheNode(t *testing.T) {
	host, err := os.Hostname()
	expect.OK(t, err)
	const settings = "SLURM_CONF=/c OMPI_MCA_btl=tcp OMPI_CC=gcc PMIX_MCA_gds=hash"
	extending := map[string]string{"PATH": "/mine:$PATH", "LIBS": "/mine:${LIBS}", "HOME": "$HOME/sub", "TEXT": "$HOME"}
	travelAll(t, map[string]journey{
		"ranks of Slurm and MPI": {
			submitted: "SLURM_JOB_ID=7 SLURM_PROCID=0 SLURMD_NODENAME=n OMPI_COMM_WORLD_RANK=0 OMPI_MCA_orte_hnp_uri=u PMI_RANK=0 PMIX_RANK=0 " + settings,
			want:      "SLURM_JOB_ID SLURM_PROCID SLURMD_NODENAME OMPI_COMM_WORLD_RANK OMPI_MCA_orte_hnp_uri PMI_RANK PMIX_RANK " + settings,
		},
		"ranks in a container": {image: "SLURM_PROCID=0 A=1", want: "SLURM_PROCID A=1 PWD=/app"},
		"places that the node lacks": {
			submitted: "HOME=DIR/gone TMPDIR=DIR/gone TMP=DIR/file XDG_CACHE_HOME=DIR/file/cache SHELL=DIR/zsh KRB5CCNAME=FILE:DIR/cc HOSTNAME=login",
			files:     map[string]string{"file": ""},
			want:      "HOME=/home/u TMPDIR=DIR TMP=DIR XDG_CACHE_HOME SHELL KRB5CCNAME HOSTNAME=" + host,
		},
		"places that it has, or can make, and values that are none": {
			submitted: "HOME=DIR/a TMPDIR=DIR/a XDG_CACHE_HOME=DIR/a/new/cache SHELL=DIR/a/zsh TEMP=0.7",
			files:     map[string]string{"a/zsh": ""},
			want:      "HOME=DIR/a TMPDIR=DIR/a XDG_CACHE_HOME=DIR/a/new/cache SHELL=DIR/a/zsh TEMP=0.7 HOSTNAME",
		},
		"places that the job names": {stage: job.Stage{Env: map[string]string{"TMPDIR": "/to/be/made"}}, want: "TMPDIR=/to/be/made"},
		"Python":                    {want: "PYTHONUNBUFFERED=1"},
		"Python as the user has it": {submitted: "PYTHONUNBUFFERED=", want: "PYTHONUNBUFFERED="},
		"extending the submitter's": {
			submitted: "PATH=/p HOME=DIR/", stage: job.Stage{Env: extending}, want: "PATH=/mine:/p LIBS=/mine HOME=DIR//sub TEXT=$HOME",
		},
		"extending a clean one": {
			submitted: "PATH=/p LIBS=/l", stage: job.Stage{Env: extending, CleanEnv: true}, want: "PATH=/mine:" + taskenv.DefaultPath + " LIBS=/mine HOME=/home/u/sub",
		},
		"extending an image's": {submitted: "PATH=/p", image: "PATH=/i LIBS=/j", stage: job.Stage{Env: extending}, want: "PATH=/mine:/i LIBS=/mine:/j HOME=/home/u/sub"},
		"a sweep's value is not extended": {
			submitted: "A=1", stage: job.Stage{Env: map[string]string{"A": "$A:{line}"}, Sweep: job.Sweep{Lines: []string{"", "$A"}}}, want: "A=1:$A",
		},
		"unsetting": {
			submitted: "A=1", devices: gpus(resource.One/2, "0"),
			stage: job.Stage{UnsetEnv: strings.Fields("A HOME PYTHONUNBUFFERED TF_FORCE_GPU_ALLOW_GROWTH PET_MASTER_PORT CUDA_VISIBLE_DEVICES")},
			want:  "A HOME PYTHONUNBUFFERED TF_FORCE_GPU_ALLOW_GROWTH PET_MASTER_PORT CUDA_VISIBLE_DEVICES=0 XLA_PYTHON_CLIENT_PREALLOCATE=false",
		},
		"unsetting an image's": {image: "A=1 B=2", stage: job.Stage{UnsetEnv: []string{"A"}}, want: "A B=2"},
	})
}

func TestAValueExtendedPastTheLimitFailsTheLaunch(t *testing.T) {
	stage := job.Stage{Env: map[string]string{"A": strings.Repeat("$A", 2000)}}
	_, err := journey{submitted: "A=" + strings.Repeat("x", 2000), stage: stage}.travel(t)
	if !strings.Contains(fmt.Sprint(err), "env: A: extended") {
		t.Errorf("got %v", err)
	}
}

func TestPathsTakePlaceholders(t *testing.T) {
	for cwd, want := range map[string]string{"plain/dir": "DIR/plain/dir 0", "runs/{job}.{attempt}/{index}/": "DIR/runs/7.2/1 3"} {
		launch, err := journey{stage: job.Stage{Cwd: cwd, Output: "{job}-{attempt}.log"}}.travel(t)
		expect.OK(t, err)
		expect.Equal(t, "the directory, and the folders to make", fmt.Sprint(launch.Dir, " ", launch.DirsToMake), want)
		expect.Equal(t, "output", launch.Output, "7-2.log")
	}
}

func TestLaunchers(t *testing.T) {
	one, two := gpus(resource.One, "3"), gpus(resource.One, "3", "5")
	alone := func(command ...string) job.Stage { return job.Stage{Command: command} }
	gang := func(command ...string) job.Stage { return job.Stage{Command: command, Gang: true} }
	const (
		oneProcess        = "RANK=1 LOCAL_RANK=0 TORCHELASTIC_RUN_ID=allot-7 "
		lightningLaunches = "NODE_RANK=1 LOCAL_RANK TORCHELASTIC_RUN_ID PL_TRAINER_NUM_NODES=2 PL_TRAINER_DEVICES=2 LT_NUM_NODES=2"
	)
	script := func(text string) map[string]string { return map[string]string{"fit.py": text} }
	withoutLocalRank := gang("fit")
	withoutLocalRank.UnsetEnv = []string{"LOCAL_RANK"}
	travelAll(t, map[string]journey{
		"no launcher":           {stage: alone("true"), want: "PET_MASTER_PORT PET_NPROC_PER_NODE"},
		"torchrun on CPUs":      {stage: alone("torchrun"), want: "PET_MASTER_PORT=4321 PET_NPROC_PER_NODE"},
		"two GPUs and no gang":  {stage: alone("./fit"), devices: two, want: "PET_MASTER_PORT=4321 PET_NPROC_PER_NODE=2 PET_RDZV_ENDPOINT MASTER_PORT RANK"},
		"accelerate in no gang": {stage: alone("accelerate", "launch"), devices: two, want: "PET_RDZV_ENDPOINT=127.0.0.1:4321"},
		"the job's own choice": {
			stage: job.Stage{Env: map[string]string{"PET_MASTER_PORT": "1", "PET_NPROC_PER_NODE": "4"}}, devices: two, want: "PET_MASTER_PORT=1 PET_NPROC_PER_NODE=4",
		},
		"a gang":                 {stage: gang("./fit"), devices: two, want: oneProcess + "PET_RDZV_ENDPOINT=127.0.0.1:1234 OMPI_COMM_WORLD_RANK"},
		"torchrun's own port":    {stage: gang("torchrun", "--master_port=1"), want: "PET_RDZV_ENDPOINT"},
		"Lightning with one GPU": {stage: gang("python", "fit.py"), files: script("import lightning"), devices: one, want: oneProcess + "PL_TRAINER_DEVICES=1"},
		"Lightning with two":     {stage: gang("python", "fit.py"), files: script("\uFEFFimport os, lightning.pytorch as pl\r\n"), devices: two, want: lightningLaunches},
		"Lightning far down": {
			stage: gang("sh", "-c", "cd . && ./jobs/go"), devices: two, want: lightningLaunches,
			files: map[string]string{
				"jobs/go": "#!/bin/sh\nbash $HERE/inner.sh", "jobs/inner.sh": "python -m pkg",
				"pkg/__init__.py": "", "pkg/__main__.py": "from . import model", "pkg/model.py": "from pytorch_lightning import Trainer",
			},
		},
		"Lightning in a comment":          {stage: gang("python", "fit.py"), files: script("# lightning fast\nimport accelerate"), devices: two, want: oneProcess},
		"Lightning that allot cannot see": {stage: withoutLocalRank, devices: two, want: lightningLaunches},
		"JAX": {
			stage: gang("python", "-c", "import os; import jax"), devices: two,
			want: "OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_SIZE=2 JAX_LOCAL_DEVICE_IDS=0,1 JAX_COORDINATOR_BIND_ADDRESS=127.0.0.1:1234",
		},
		"JAX under MPI": {stage: gang("python", "fit.py"), files: script("import jax, mpi4py"), want: "OMPI_COMM_WORLD_RANK OMPI_MCA_orte_hnp_uri"},
	})
}

func FuzzImports(f *testing.F) {
	f.Add("from a.b import (c as d, e)\nimport f, g.h")
	f.Fuzz(func(t *testing.T, code string) {
		for _, module := range importsOf(code) {
			if strings.ContainsAny(module, "/ \n") {
				t.Errorf("%q has no module %q", code, module)
			}
		}
	})
}
