package convert

import (
	"math"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/model/state"
)

// unsetFields lists the zero values within v.
func unsetFields(v reflect.Value, path string) (unset []string) {
	switch {
	case v.IsZero():
		return []string{path}
	case v.Kind() == reflect.Slice:
		return unsetFields(v.Index(0), path)
	case v.Kind() == reflect.Struct:
		for field, value := range v.Fields() {
			unset = append(unset, unsetFields(value, path+"."+field.Name)...)
		}
	}
	return unset
}

func TestEveryFieldOfASpecSurvives(t *testing.T) {
	request := resource.Request{CPUs: resource.One / 3, Memory: 512, GPUMemory: 64, ChoseOneCPU: true, Devices: []resource.DeviceRequest{{Name: "fpga", Amount: 1}, {Name: "gpu", Amount: 2 * resource.One}}}
	full := job.Spec{
		Name: "j", Queue: "q", Priority: new(int32(0)), AfterJobs: []job.ID{3}, MaxFailures: 4, Environ: []string{"A=\xff"}, Dir: "/d", Snapshot: "5e", InputsFrom: 1, Completes: 2, Umask: new(uint32(0)),
		ProcessLimits: map[job.ProcessLimit]uint64{job.StackLimit: math.MaxUint64},
		Notify:        job.Notify{Start: true, End: true, Failure: true},
		Dependencies:  []job.Dependency{{Job: 2, Element: new(0), On: job.OnStart, Delay: time.Minute}},
		When:          job.WhenFailure, AnyDependency: true, Singleton: true, NotBefore: time.Unix(9, 1), Paused: true, NumberTasks: true,
		Stages: []job.Stage{{
			Name: "s", After: []string{"r"}, Command: []string{"c", "", "\xfe"}, Resources: request, Gang: true,
			Sweep: job.Sweep{
				Count: 5, Array: job.Array{Ranges: []job.Range{{First: 1, Last: 10, Step: 2}, {First: 0, Last: 0, Step: 1}}, MaxRunning: 6},
				Matrix: []job.Axis{{Name: "lr", Values: []string{"1"}}}, Lines: []string{"l"}, ReplacesInShell: true, MaxRunning: 2,
				Columns: []job.Axis{{Name: "seed", Values: []string{"2"}}}, Only: job.Array{Ranges: []job.Range{{First: 1, Last: 3, Step: 2}}, MaxRunning: 1},
			},
			When: job.WhenAlways, Nodes: []string{"a"}, ExcludeNodes: []string{"b"}, OnePerNode: true, Exclusive: true, NoRequeue: true,
			MinTasks: 2, Same: "rack", PreferSame: []string{"host"}, StallTimeout: time.Minute, NoRetryOn: []int{93}, RequeueOn: []int{99},
			Roles:     []job.Role{{Name: "w", Command: []string{"d"}, Tasks: 7, Resources: request, Leader: true, RestartAlone: true, MinTasks: new(0), InitialTasks: new(1)}},
			Partition: "p", Require: map[string]string{"k": "v"}, GPUModels: []string{"A100"},
			Env: map[string]string{"E": "\xfd"}, UnsetEnv: []string{"U"}, CleanEnv: true, Cwd: "w", Output: "o", Stdin: true, Terminal: true, Piped: true,
			Retries: 8, MaxFailures: 9, Time: time.Hour, Grace: time.Second,
			Preemptible: true, Backfill: true, Immediate: true, WaitForNodes: true, OnDisconnect: job.StopOnDisconnect,
			Outputs: []string{"*.pt"},
			Image:   job.Image{Ref: "oci:i", Mounts: []job.Mount{{Source: "/s", Target: "/t", ReadOnly: true}}, Workdir: "/w"},
			Slurm: &job.Slurm{
				Script: "#!", Tasks: 1, TasksPerNode: 2, CPUsPerTask: 3, GPUsPerTask: 4, Input: "i", Output: "o", Error: "e", OpenMode: job.OpenAppend,
				SignalShell: true, Partition: "p", Account: "a", QOS: "q", Constraint: "c", Comment: "m", Variables: map[string]string{"V": "v"},
				Array: job.Array{Ranges: []job.Range{{First: 1, Last: 9, Step: 2}}, MaxRunning: 2}, Ordinal: 3,
			},
			Signal: job.Signal{Name: "USR1", Before: time.Second}, RequeueOnTimeout: true, ChoseNoRetries: true,
		}},
	}
	if unset := unsetFields(reflect.ValueOf(full), "Spec"); len(unset) > 0 {
		t.Fatalf("give these fields a value in this test: %v", unset)
	}
	// Zeros must not turn into the defaults.
	zeros := job.Spec{Stages: []job.Stage{{Name: "s"}}}
	for _, want := range []*job.Spec{&full, &zeros} {
		encoded, err := proto.Marshal(SpecToAPI(want))
		if err != nil {
			t.Fatal(err)
		}
		var message allotv1.JobSpec
		if err := proto.Unmarshal(encoded, &message); err != nil {
			t.Fatal(err)
		}
		got, err := SpecFromAPI(&message)
		if diff := cmp.Diff(want, got); err != nil || diff != "" {
			t.Errorf("%v (-want +got):\n%s", err, diff)
		}
	}
}

func fromJSON(t *testing.T, text string) (*job.Spec, error) {
	t.Helper()
	var message allotv1.JobSpec
	if err := protojson.Unmarshal([]byte(text), &message); err != nil {
		t.Fatal(err)
	}
	return SpecFromAPI(&message)
}

func TestUnsetFieldsTakeTheDefaults(t *testing.T) {
	want := job.NewStage("main")
	want.Roles = []job.Role{{Tasks: 1, Resources: job.DefaultRequest().WithDevice(resource.GPU, resource.One/4)}}
	got, err := fromJSON(t, `{"stages": [{"roles": [{"resources": {"devices": {"GPUs": "1/4", "fpga": "0"}}}]}]}`)
	if diff := cmp.Diff(&job.Spec{Stages: []job.Stage{want}}, got); err != nil || diff != "" {
		t.Errorf("%v (-want +got):\n%s", err, diff)
	}
}

func TestTextThatDoesNotParse(t *testing.T) {
	for stage, want := range map[string]string{
		`{"array": "9-1"}`:                                          "stage main: array",
		`{"resources": {"cpus": "many"}}`:                           `cpus: "many" is not an amount`,
		`{"resources": {"devices": {"gpu": "NaN"}}}`:                `gpu: "NaN" is not an amount`,
		`{"resources": {"devices": {"gpu": "1", "gpus": "1"}}}`:     "gpu is asked for twice",
		`{"roles": [{"name": "w", "resources": {"cpus": "-0.5"}}]}`: "role w: cpus",
	} {
		if _, err := fromJSON(t, `{"stages": [`+stage+`]}`); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", stage, err, want)
		}
	}
}

func TestLargeCountsDoNotWrapRound(t *testing.T) {
	message := SpecToAPI(&job.Spec{Stages: []job.Stage{{Retries: math.MaxInt}}})
	if got := message.Stages[0].Retries; got != math.MaxInt32 {
		t.Errorf("got %d retries", got)
	}
}

func TestEveryStateAndOutcomeHasItsWord(t *testing.T) {
	for value, name := range allotv1.State_name {
		state := StateFromAPI(allotv1.State(value))
		if value != 0 && name != "STATE_"+strings.ToUpper(string(state)) || StateToAPI(state) != allotv1.State(value) {
			t.Errorf("%s is %q", name, state)
		}
	}
	for value, name := range allotv1.Outcome_name {
		outcome := OutcomeFromAPI(allotv1.Outcome(value))
		if value != 0 && name != "OUTCOME_"+strings.ToUpper(string(outcome)) || enumOf[allotv1.Outcome](outcomes, outcome) != allotv1.Outcome(value) {
			t.Errorf("%s is %q", name, outcome)
		}
	}
	if StateFromAPI(99) != "" || OutcomeFromAPI(-1) != "" {
		t.Error("an unknown value has a word")
	}
}

func TestQueuesCountMemoryInMiB(t *testing.T) {
	got := QueueToAPI(&state.QueueStatus{Used: resource.Vector{resource.Memory: 2048, resource.GPU: resource.One / 2}}).Used
	if diff := cmp.Diff(map[string]float64{"memory": 2048, "gpu": 0.5}, got); diff != "" {
		t.Error(diff)
	}
}

func TestUse(t *testing.T) {
	use := job.Use{
		CPUTime: 1, Age: 5, PeakMemory: 2, PeakGPUMemory: 3, GPUMemoryLimit: 4, GPUPercent: new(0), Fence: job.Fence{Kind: "k", Lack: "l"},
		CPUs: job.Advisory, Memory: job.Enforced, GPU: job.Watched, Warning: "w", GPUBusy: 6, GPUIdle: 7, GPUIdleFor: 8,
	}
	if diff := cmp.Diff(use, UseFromAPI(UseToAPI(use))); diff != "" {
		t.Error(diff)
	}
	odd := &allotv1.Use{PeakMemoryMib: -1, GpuPercent: new(int32(900)), Gpu: 99}
	if diff := cmp.Diff(job.Use{GPUPercent: new(100)}, UseFromAPI(odd)); diff != "" || UseToAPI(job.Use{}) != nil {
		t.Error(diff)
	}
}
