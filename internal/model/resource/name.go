package resource

import (
	"fmt"
	"strings"

	"github.com/allot/allot/internal/base/lazy"
)

// Name identifies a resource: CPUs, Memory, or a kind of device.
type Name string

// The resources that allot knows by name. Any other name is a kind of device.
const (
	CPUs   Name = "cpus"
	Memory Name = "memory"
	GPU    Name = "gpu"
)

var deviceNamePattern = lazy.Regexp(`^[a-z][a-z0-9_-]*$`)

// maxNameBytes is checked apart from the pattern, since a bounded repeat would be slow to compile at
// every start.
const maxNameBytes = 63

// ParseName reads a resource's name in any letter case. It takes cpu for cpus
// and gpus for gpu.
func ParseName(text string) (Name, error) {
	switch name := Name(strings.ToLower(strings.TrimSpace(text))); name {
	case CPUs, "cpu":
		return CPUs, nil
	case Memory:
		return Memory, nil
	case "gpus":
		return GPU, nil
	default:
		return name, name.validateDevice()
	}
}

// IsDevice reports whether n names addressed devices.
func (n Name) IsDevice() bool { return n != CPUs && n != Memory }

func (n Name) validateDevice() error {
	if n == GPU {
		return nil
	}
	if !n.IsDevice() || len(n) > maxNameBytes || !deviceNamePattern().MatchString(string(n)) {
		return fmt.Errorf("%q is not a name for a device: use up to 63 lower-case letters, digits, - and _, starting with a letter", n)
	}
	return nil
}

// Format returns an amount of n, as it stands in a Vector, without its name.
func (n Name) Format(a Amount) string {
	if n == Memory {
		return MiB(a).String()
	}
	return a.String()
}

// Describe returns an amount of n, as it stands in a Vector, in words: "2 GPUs",
// "0.5 CPUs", "4Gi of memory".
func (n Name) Describe(a Amount) string {
	if n == Memory {
		return n.Format(a) + " of memory"
	}
	if a == One {
		return "1 " + n.Noun()
	}
	return a.String() + " " + n.Noun() + "s"
}

// Noun returns what one unit of n is called in a sentence.
func (n Name) Noun() string {
	switch n {
	case CPUs:
		return "CPU"
	case GPU:
		return "GPU"
	case Memory:
		return "memory"
	default:
		return string(n) + " device"
	}
}
