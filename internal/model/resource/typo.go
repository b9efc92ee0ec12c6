package resource

import (
	"fmt"

	"github.com/allot/allot/internal/base/suggest"
)

// typos are common misspellings of the resources that allot knows by name. They are listed, rather than
// found by distance, because a near name such as tpu or vgpu is a real kind of device.
var typos = map[Name]Name{
	"cores": CPUs, "vcores": CPUs, "cpsu": CPUs, "cups": CPUs, "cpuss": CPUs,
	"gup": GPU, "gpsu": GPU, "gpuu": GPU, "gpuss": GPU,
	"mem": Memory, "ram": Memory,
}

// ParseTypedName is ParseName for what a person typed. It refuses a misspelling of cpus, memory or gpu,
// which would otherwise be taken for a kind of device.
func ParseTypedName(text string) (Name, error) {
	name, err := ParseName(text)
	meant := typos[name]
	if suggest.Closest(string(name), []string{string(Memory)}) != "" {
		meant = Memory
	}
	if err == nil && meant != "" && meant != name {
		err = fmt.Errorf("unknown resource %q%s", text, suggest.Question(string(meant)))
	}
	return name, err
}
