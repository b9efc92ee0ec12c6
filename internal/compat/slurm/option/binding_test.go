package option

import (
	"fmt"
	"slices"
	"testing"

	"github.com/allot/allot/internal/base/expect"
)

func TestGPUBindings(t *testing.T) {
	for flag, want := range map[string]string{
		"--gpu-bind=none":                          "[[4 5 6] [4 5 6] [4 5 6]]",
		"--gpu-bind=verbose,closest":               "[[4 5 6] [4 5 6] [4 5 6]]",
		"--gpu-bind=single:2":                      "[[4] [4] [5]]",
		"--gpu-bind=per_task:2":                    "[[4 5] [4 6] [5 6]]",
		"--gpu-bind=map_gpu:2,1":                   "[[6] [5] [6]]",
		"--gpu-bind=map_gpu:1*2,7":                 "[[5] [5] [4]]",
		"--gpu-bind=mask_gpu:0x6,1*2":              "[[5 6] [4] [4]]",
		"--tres-bind=gres/nic:x+gres/gpu:single:1": "[[4] [5] [6]]",
	} {
		binding := expect.Value(parse(Srun, "", nil, flag)).GPUBinding
		var seen [][]int32
		for task := range 3 {
			seen = append(seen, binding.Choose([]int32{4, 5, 6}, task))
		}
		expect.Equal(t, flag, fmt.Sprint(seen), want)
	}
	for _, value := range []string{"nearest", "single", "per_task:0", "map_gpu:", "map_gpu:64", "mask_gpu:0xg", "map_gpu:0*x"} {
		expect.Error(t, expect.ErrorOf(parse(Srun, "", nil, "--gpu-bind="+value)), "--gpu-bind: ")
	}
}

func FuzzGPUBinding(f *testing.F) {
	f.Add("verbose,mask_gpu:0x3*1000000,c", uint8(3))
	f.Add("per_task:3", uint8(200))
	f.Fuzz(func(t *testing.T, text string, task uint8) {
		binding, err := parseGPUBinding(text)
		if err != nil {
			return
		}
		gpus := []int32{1, 3}
		chosen := binding.Choose(gpus, int(task))
		if len(chosen) == 0 || slices.ContainsFunc(chosen, func(gpu int32) bool { return !slices.Contains(gpus, gpu) }) {
			t.Errorf("task %d sees %v of %v", task, chosen, gpus)
		}
		expect.Equal(t, "the GPUs of a step that has none", len(binding.Choose(nil, int(task))), 0)
	})
}
