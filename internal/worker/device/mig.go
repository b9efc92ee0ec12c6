package device

import (
	"context"
	"encoding/xml"

	"github.com/allot/allot/internal/base/lazy"
	"github.com/allot/allot/internal/model/resource"
)

// slice is a MIG device, as `nvidia-smi -L` lists it under its card.
type slice struct {
	index         int
	uuid, profile string
	instance      instance // empty until the card's full report has been read
}

var profileMemory = lazy.Regexp(`g\.(\d{1,4})gb`)

// nominalMemory returns the size in the profile's name, which is rounded up, or zero if it has none.
func (s slice) nominalMemory() resource.MiB {
	if m := profileMemory().FindStringSubmatch(s.profile); m != nil {
		return resource.MiB(parseNumber(m[1])) << 10
	}
	return 0
}

var computeProfile = lazy.Regexp(`^([1-9])c\.([1-9])g\.`)

// shared reports whether s is one of several compute instances in the same memory.
func (s slice) shared() bool { return computeProfile().MatchString(s.profile) }

// partOf returns the slice's part of the memory that it reports. Shared memory is divided in the same
// ratio as the compute.
func (s slice) partOf(memory resource.MiB) resource.MiB {
	if m := computeProfile().FindStringSubmatch(s.profile); m != nil && m[1] < m[2] {
		return memory * resource.MiB(parseNumber(m[1])) / resource.MiB(parseNumber(m[2]))
	}
	return memory
}

type sliceState struct {
	total, used resource.MiB
	processes   []Process
	instance    instance
}

// askSlices returns a card's slices by index. It reads the full XML report, since no query has them.
func (s *smi) askSlices(ctx context.Context, uuid string) map[int]sliceState {
	return parseSlices(s.run(ctx, "-q", "-x", "-i", uuid).stdout)
}

// instance ties a process to its slice.
type instance struct {
	GPU     string `xml:"gpu_instance_id"`
	Compute string `xml:"compute_instance_id"`
}

func parseSlices(text []byte) map[int]sliceState {
	var report struct {
		Slices []struct {
			instance
			Index string `xml:"index"`
			Total string `xml:"fb_memory_usage>total"`
			Used  string `xml:"fb_memory_usage>used"`
		} `xml:"gpu>mig_devices>mig_device"`
		Processes []struct {
			instance
			PID    string `xml:"pid"`
			Name   string `xml:"process_name"`
			Memory string `xml:"used_memory"`
		} `xml:"gpu>processes>process_info"`
	}
	if xml.Unmarshal(text, &report) != nil {
		return nil
	}
	states := map[int]sliceState{}
	for _, s := range report.Slices {
		state := sliceState{instance: s.instance, total: resource.MiB(parseNumber(s.Total)), used: resource.MiB(parseNumber(s.Used))}
		for _, p := range report.Processes {
			if pid := parseNumber(p.PID); p.instance == s.instance && pid > 0 {
				state.processes = append(state.processes, Process{PID: pid, Name: p.Name, Memory: resource.MiB(parseNumber(p.Memory))})
			}
		}
		states[parseNumber(s.Index)] = state
	}
	return states
}
