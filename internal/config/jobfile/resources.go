package jobfile

import (
	"github.com/allot/allot/internal/config/yamlkeys"
	"github.com/allot/allot/internal/model/resource"
)

// GPUMemoryKey is a key under resources that names no device.
const GPUMemoryKey = "gpu_memory"

// Resources returns the entries of a mapping of resources. The Key of each is its resource.Name, or
// GPUMemoryKey.
func Resources(v yamlkeys.Value) []yamlkeys.Value {
	entries := v.EntriesBy(func(key string) string {
		if yamlkeys.Fold(key) == yamlkeys.Fold(GPUMemoryKey) {
			return GPUMemoryKey
		}
		name, _ := resource.ParseName(key)
		return string(name)
	})
	valid := entries[:0]
	for _, entry := range entries {
		name, err := resource.ParseTypedName(entry.Key)
		if yamlkeys.Fold(entry.Key) == yamlkeys.Fold(GPUMemoryKey) {
			name, err = GPUMemoryKey, nil
		}
		switch {
		case yamlkeys.Fold(entry.Key) == "gpumodel":
			entry.Failf("%s belongs beside resources, not under it", entry.Key)
		case err != nil:
			entry.Failf("%v", err)
		case !yamlkeys.IsNull(entry.Node):
			entry.Key = string(name)
			valid = append(valid, entry)
		}
	}
	return valid
}

// readRequest returns request with the resources that v names laid over it.
func readRequest(request resource.Request, v yamlkeys.Value) resource.Request {
	const maxKinds = 64
	entries := Resources(v)
	if len(entries) > maxKinds {
		v.Failf("%d kinds of resource are more than the limit of %d", len(entries), maxKinds)
		return request
	}
	for _, entry := range entries {
		switch name := resource.Name(entry.Key); name {
		case resource.CPUs:
			request.CPUs = yamlkeys.Parse(entry, resource.ParseAmount)
			request.ChoseOneCPU = request.CPUs == resource.One
		case resource.Memory:
			request.Memory = yamlkeys.Parse(entry, resource.ParseMiB)
		case GPUMemoryKey:
			request.GPUMemory = yamlkeys.Parse(entry, resource.ParseMiB)
		default:
			amount := yamlkeys.Parse(entry, resource.ParseAmount)
			if amount != 0 {
				entry.Fail(resource.DeviceRequest{Name: name, Amount: amount}.Validate())
			}
			request = request.WithDevice(name, amount)
		}
	}
	return request
}
