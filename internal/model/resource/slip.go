package resource

import (
	"fmt"

	"github.com/allot/allot/internal/base/suggest"
)

// slips are what people type for the resources that allot knows by name. Any
// other name is a kind of device, so a near miss such as tpu or vgpu must pass.
var slips = map[Name]Name{
	"cores": CPUs, "vcores": CPUs, "cpsu": CPUs, "cups": CPUs, "cpuss": CPUs,
	"gup": GPU, "gpsu": GPU, "gpuu": GPU, "gpuss": GPU,
	"mem": Memory, "ram": Memory,
}

// ParseTypedName is ParseName for what a person typed. It refuses a slip for
// cpus, memory or gpu, which would otherwise pass for a kind of device.
func ParseTypedName(text string) (Name, error) {
	name, err := ParseName(text)
	meant := slips[name]
	if suggest.Closest(string(name), []string{string(Memory)}) != "" {
		meant = Memory
	}
	if err == nil && meant != "" && meant != name {
		err = fmt.Errorf("unknown resource %q%s", text, suggest.Question(string(meant)))
	}
	return name, err
}
