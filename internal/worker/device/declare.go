package device

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/allot/allot/internal/base/lazy"
	"github.com/allot/allot/internal/compat/spark"
	"github.com/allot/allot/internal/model/resource"
)

// declarations is what --declare states. What it does not state is nil or absent.
type declarations struct {
	cpus      *resource.Amount
	memory    *resource.MiB
	addresses map[resource.Name][]string
}

// parseDeclarations reads NAME=VALUE flags. The last for a name wins.
func parseDeclarations(flags []string) (declarations, error) {
	declared := declarations{addresses: map[resource.Name][]string{}}
	for _, flag := range flags {
		if err := declared.add(flag); err != nil {
			return declarations{}, fmt.Errorf("--declare %q: %w", flag, err)
		}
	}
	return declared, nil
}

func (d *declarations) add(flag string) error {
	key, value, _ := strings.Cut(flag, "=")
	value = strings.TrimSpace(value)
	if value == "" {
		return errors.New("write NAME=VALUE, such as cpus=16, memory=64Gi, gpu=4 or fpga=f1,f2")
	}
	if strings.Contains(value, "=") {
		return errors.New("give each resource a --declare of its own")
	}
	name, err := resource.ParseTypedName(key)
	if err != nil {
		return err
	}
	switch name {
	case resource.CPUs:
		d.cpus = new(resource.Amount)
		*d.cpus, err = resource.ParseAmount(value)
	case resource.Memory:
		d.memory = new(resource.MiB)
		*d.memory, err = resource.ParseMiB(value)
	case "gpu_memory", "gpu-memory", "gpu_model", "gpu-model":
		err = errors.New("a GPU's model and memory cannot be declared: they come from nvidia-smi")
	default:
		d.addresses[name], err = ParseDeclared(name, value)
	}
	return err
}

// numberPattern matches what was surely meant as a count or a range, even if it
// is no good as a count: 4, -1, 0.5, 1/2, 0-3.
var numberPattern = lazy.Regexp(`^[-+./\d]+$`)

// ParseDeclared returns the addresses that a count, or a list with commas, stands for.
func ParseDeclared(name resource.Name, value string) ([]string, error) {
	// A word such as "all" or "none" must not pass for the address of one GPU.
	isWord := name == resource.GPU && !strings.ContainsAny(value, "0123456789,-")
	if !isWord && !numberPattern().MatchString(value) {
		return spark.SplitAddresses(value)
	}
	count, err := strconv.Atoi(value)
	if err != nil || count < 0 || count > resource.MaxNodeDevices {
		return nil, fmt.Errorf("write a whole number of devices from 0 to %d, or addresses with commas, such as \"2,3\" or \"3,\"", resource.MaxNodeDevices)
	}
	addresses := make([]string, count)
	for i := range addresses {
		addresses[i] = strconv.Itoa(i)
	}
	return addresses, nil
}
