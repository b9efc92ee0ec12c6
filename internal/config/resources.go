package config

import "github.com/allot/allot/internal/model/resource"

// gpuMemoryKey stands among resources, but names no device.
const gpuMemoryKey = "gpu_memory"

// resources returns the entries of a mapping of resources, each under its resource.Name or gpuMemoryKey.
func (v value) resources() []value {
	entries := v.entriesBy(func(key string) string {
		if foldKey(key) == foldKey(gpuMemoryKey) {
			return gpuMemoryKey
		}
		name, _ := resource.ParseName(key)
		return string(name)
	})
	valid := entries[:0]
	for _, entry := range entries {
		name, err := resource.ParseTypedName(entry.key)
		if foldKey(entry.key) == foldKey(gpuMemoryKey) {
			name, err = gpuMemoryKey, nil
		}
		switch {
		case foldKey(entry.key) == "gpumodel":
			entry.failf("%s belongs beside resources, not under it", entry.key)
		case err != nil:
			entry.failf("%v", err)
		case !isNull(entry.node):
			entry.key = string(name)
			valid = append(valid, entry)
		}
	}
	return valid
}

// readRequest returns request with the resources that v names laid over it.
func readRequest(request resource.Request, v value) resource.Request {
	const maxKinds = 64
	entries := v.resources()
	if len(entries) > maxKinds {
		v.failf("%d kinds of resource are more than the limit of %d", len(entries), maxKinds)
		return request
	}
	for _, entry := range entries {
		switch name := resource.Name(entry.key); name {
		case resource.CPUs:
			request.CPUs = parsed(entry, resource.ParseAmount)
			request.ChoseOneCPU = request.CPUs == resource.One
		case resource.Memory:
			request.Memory = parsed(entry, resource.ParseMiB)
		case gpuMemoryKey:
			request.GPUMemory = parsed(entry, resource.ParseMiB)
		default:
			amount := parsed(entry, resource.ParseAmount)
			if amount != 0 {
				entry.fail(resource.DeviceRequest{Name: name, Amount: amount}.Validate())
			}
			request = request.WithDevice(name, amount)
		}
	}
	return request
}
