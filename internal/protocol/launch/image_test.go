package launch

import (
	"strings"
	"testing"

	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/protocol/wire"
)

func TestFilesAreKeptFromTheHostsSideOfAMount(t *testing.T) {
	type place struct {
		Workdir, KeptFrom string
		DirsToMake        int32
	}
	for _, c := range []struct {
		mounts, cwd, snapshot string
		want                  place
	}{
		{"/data:/out", "/out/a", "", place{"/out/a", "/data/a", 0}},
		{"/data:/out", "/out/a/{index}", "", place{"/out/a/0", "/data/a/0", 2}},
		{"/fast:/out/a/ /data:/out", "/out/a/b", "", place{"/out/a/b", "/fast/b", 0}},
		{"/data:/out", "/outer", "", place{"", "/outer", 0}},
		{"/data:/home", "a", "", place{"", "/home/u/a", 0}},
		{"/data:/home/u/a", "a", "", place{"/home/u/a", "/data", 0}},
		{"runs:/out", "/out", "digest", place{"/out", "/home/u/runs", 0}},
		{"/data:/home/u/a", "a", "digest", place{"", "", 0}},
	} {
		stage := job.Stage{Cwd: c.cwd, Outputs: []string{"model"}, Image: job.Image{Ref: "train"}}
		for text := range strings.FieldsSeq(c.mounts) {
			stage.Image.Mounts = append(stage.Image.Mounts, expect.Value(job.ParseMount(text)))
		}
		spec := &job.Spec{Dir: "/home/u", Snapshot: c.snapshot, Stages: []job.Stage{stage}}
		launch := launchToWire(&state.AttemptRecord{Job: 1, Number: 1}, &state.Launch{Spec: spec}, site{})
		dir, _, _ := Worker{}.Outputs(launch)
		expect.Equal(t, c.cwd+" with "+c.mounts, place{launch.Image.Workdir, dir, launch.DirsToMake}, c.want)
	}
}

func TestAnImageChoosesNoFolderOfTheHost(t *testing.T) {
	launch := &wire.Launch{Env: []string{"ALLOT_SUBMIT_DIR=/project", "ALLOT_GPU_SHARE=0.5"}}
	image := &Image{Env: []string{"ALLOT_SUBMIT_DIR=/home", "ALLOT_INPUTS=/home", "CUDA_MPS_PIPE_DIRECTORY=/home", "ALLOT_GPU_SHARE=1", "ALLOT_SERVER=s"}}
	expect.OK(t, Supervisor{Image: image, ReservePort: func() (int32, error) { return 1, nil }}.Complete(launch))
	checkEnv(t, launch.Env, "ALLOT_SUBMIT_DIR=/project ALLOT_INPUTS CUDA_MPS_PIPE_DIRECTORY ALLOT_GPU_SHARE=0.5 ALLOT_SERVER=s")
}
