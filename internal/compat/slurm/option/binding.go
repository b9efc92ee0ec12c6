package option

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/allot/allot/internal/model/job"
)

// GPUBinding says which of a step's GPUs on a node each of its tasks there sees.
type GPUBinding struct {
	Text string // as it was typed; empty if it was not

	// If none of these is set, a task sees all the GPUs.
	TasksPerGPU int      // single:N
	GPUsPerTask int      // per_task:N
	Masks       []uint64 // of map_gpu and mask_gpu, for each task in turn; bit 0 is the first GPU
}

// parseGPUBinding reads the value of --gpu-bind. allot knows no GPU to be closer to a task than another,
// so closest is all of them.
func parseGPUBinding(text string) (binding GPUBinding, err error) {
	binding.Text = text
	kind, value, _ := strings.Cut(strings.TrimPrefix(strings.ToLower(text), "verbose,"), ":")
	switch kind {
	case "", "verbose", "none", "closest":
	case "single":
		binding.TasksPerGPU, err = parseCount(value)
	case "per_task":
		binding.GPUsPerTask, err = parseCount(value)
	case "map_gpu", "mask_gpu":
		binding.Masks, err = parseMasks(value, kind == "map_gpu")
	default:
		err = fmt.Errorf("%q is not one of none, closest, single:N, per_task:N, map_gpu:LIST and mask_gpu:LIST", text)
	}
	return binding, err
}

// parseMasks reads GPUs' numbers or hexadecimal masks, with commas between them. Each may end in *COUNT.
func parseMasks(list string, numbers bool) (masks []uint64, _ error) {
	for item := range strings.SplitSeq(list, ",") {
		text, times, _ := strings.Cut(item, "*")
		mask, err := strconv.ParseUint(strings.TrimPrefix(text, "0x"), 16, 64)
		if numbers {
			mask, err = strconv.ParseUint(text, 10, 6)
			mask = 1 << mask
		}
		count, countErr := parseCount(cmp.Or(times, "1"))
		if cmp.Or(err, countErr) != nil {
			return nil, fmt.Errorf("%q is not a list such as map_gpu:0,1 or mask_gpu:0x3*2,0xc*2", list)
		}
		masks = append(masks, slices.Repeat([]uint64{mask}, min(count, job.MaxTasksPerNode-len(masks)))...)
	}
	return masks, nil
}

// setTresBinding reads the newer spelling of --gpu-bind, as in gres/gpu:single:1+gres/nic:closest.
func (o *Options) setTresBinding(text string) (err error) {
	for item := range strings.SplitSeq(text, "+") {
		binding, isGPU := strings.CutPrefix(strings.TrimPrefix(item, "gres/"), "gpu:")
		if !isGPU {
			o.note("--tres-bind=%s has no effect in allot", item)
			continue
		}
		o.sources["gpu-bind"] = o.source
		o.GPUBinding, err = parseGPUBinding(binding)
		if err != nil {
			return err
		}
	}
	return nil
}

// Choose returns those of a node's GPUs that the task at a place there sees. As in Slurm, the GPUs and
// the masks are used again from the start, and a task whose mask has none of the GPUs gets the first.
func (b GPUBinding) Choose(gpus []int32, localID int) (chosen []int32) {
	for at, gpu := range gpus {
		sees := true
		switch {
		case b.TasksPerGPU > 0:
			sees = at == localID/b.TasksPerGPU%len(gpus)
		case b.GPUsPerTask > 0:
			first := localID * b.GPUsPerTask % len(gpus)
			sees = (at-first+len(gpus))%len(gpus) < b.GPUsPerTask
		case len(b.Masks) > 0:
			sees = b.Masks[localID%len(b.Masks)]>>at&1 == 1
		}
		if sees {
			chosen = append(chosen, gpu)
		}
	}
	if len(chosen) == 0 {
		return gpus[:min(len(gpus), 1)]
	}
	return chosen
}
