package config

import (
	"strings"

	"github.com/allot/allot/internal/resource"
)

// resources returns the entries of a mapping of resources, each under its resource.Name.
func (v value) resources() []value {
	entries := v.entriesBy(func(key string) string {
		name, _ := resource.ParseName(key)
		return string(name)
	})
	valid := entries[:0]
	for _, entry := range entries {
		name, err := resource.ParseName(entry.key)
		meant, misspelt := meantResource(name)
		switch {
		case foldKey(entry.key) == "gpumemory":
			entry.failf("%s %s", entry.key, notAvailable)
		case foldKey(entry.key) == "gpumodel":
			entry.failf("%s belongs beside resources, not under it", entry.key)
		case err != nil:
			entry.failf("%v", err)
		case misspelt:
			entry.failf("unknown resource %q: did you mean %s?", entry.key, meant)
		default:
			entry.key = string(name)
			valid = append(valid, entry)
		}
	}
	return valid
}

// meantResource recognises slips for the resources that allot knows by name. Any
// other name is a kind of device, so tpu, gcu and vgpu must pass.
func meantResource(typed resource.Name) (resource.Name, bool) {
	switch typed {
	case resource.CPUs, resource.Memory, resource.GPU, "":
		return "", false
	case "mem", "ram":
		return resource.Memory, true
	case "cores", "vcores":
		return resource.CPUs, true
	}
	text := string(typed)
	meant, ok := closest(text, []string{"cpus", "cpu", "gpu", "gpus", "memory"})
	if !ok || !strings.HasPrefix(meant, text[:1]) || len(text) == 3 && !sameLetters(text, meant) {
		return "", false
	}
	name, err := resource.ParseName(meant)
	return name, err == nil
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
		case resource.Memory:
			request.Memory = parsed(entry, resource.ParseMiB)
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
