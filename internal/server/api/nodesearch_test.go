package api

import (
	"testing"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/model/state"
)

// searched has two free A100s, a quarter of an H100, and a T4 that is held.
func searched(text, user string) bool {
	gpu := func(model string) resource.Device { return resource.Device{Name: resource.GPU, Model: model} }
	node := &state.NodeStatus{
		NodeSpec: state.NodeSpec{Name: "freeway-9", Labels: map[string]string{"Rack": "r12"}, Users: []string{"ada", "bo"}},
		State:    state.NodeReady, FreeCPUs: resource.Whole(16), FreeMemory: 64 << 10,
		Devices: []state.DeviceStatus{
			{Device: gpu("A100"), State: state.DeviceReady},
			{Device: gpu("A100"), State: state.DeviceReady},
			{Device: gpu("H100 9100 80GB"), State: state.DeviceReady, Shares: []state.Share{{Amount: resource.One / 2}}, Foreign: resource.One / 4},
			{Device: gpu("T4"), State: state.DeviceReady, HeldFor: []job.ID{3}},
		},
	}
	search := parseNodeSearch(text)
	return search.matches(node, map[job.ID]string{77: "étude\nada"}, access{user: user})
}

func TestNodeSearch(t *testing.T) {
	for want, texts := range map[bool][]string{
		true: {
			"", "FREE", "2 free", "2 GPUs free", "2\tfree gpus", "free>=2", "free: 2", "a100 2 free", "h100 0.25 free", "h100 1/4 free", "h100 free", "16 free cpus", "64Gi free",
			"2 free 16 cpus free 64 GB free", "free 16 cpus free", "freeway", "rack=R12", "rack", "77", "#77", "Job 77", "ÉTUDE  Ada", "bo",
			"free 2", "free 2 gpus", "cpus free 16", "free 9100", "9100 r12 free", "free 80gb", "2 a100 free", "2x A100 GPUs free", "0.25 h100 free", "job 77 free", "job 77 a100 free", "job 77 2 free",
		},
		false: {
			"free 3", "free 17 cpus", "3 a100 free", "3x a100 gpus free", "1 h100 free", "job 7 free", "job 77 3 free", "cpus free 4 free",
			"3 free", "free:3", "h100 1 free", "h100 .5 free", "h100 1/3 free", "1/0 free", "999999999 free", "t4 free", "17 cpus free", "65g free", "rack=r1", "#9", "job 7", "étude eve", "3 free a100",
		},
	} {
		for _, text := range texts {
			if searched(text, "ada") != want {
				t.Errorf("%q: want %t", text, want)
			}
		}
	}
	if searched("free", "eve") || searched("1 cpu free", "eve") {
		t.Error("the node is free to a user whom it refuses")
	}
}

func FuzzNodeSearch(f *testing.F) {
	f.Add("h100 0.5 free job 77 rack=r12")
	f.Fuzz(func(t *testing.T, text string) {
		if searched(text, "eve") && !searched(text, "ada") {
			t.Error("a user who may have the node finds less than one who may not")
		}
	})
}
