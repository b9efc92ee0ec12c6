package device

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/protocol/taskenv"
)

const visibleVar = taskenv.VisibleGPUs

// keepVisible returns the GPUs that one of this process's variables leaves visible. The drivers' own
// listings ignore those variables.
func keepVisible(gpus []gpu, variable string) (visible []gpu, warning string) {
	list, set := os.LookupEnv(variable)
	if !set {
		return gpus, ""
	}
	visible, fault := selectGPUs(gpus, list)
	if len(visible) == len(gpus) && fault == "" {
		return visible, ""
	}
	warning = fmt.Sprintf("%s=%q leaves %d of this host's %d GPUs", variable, list, len(visible), len(gpus))
	if fault != "" {
		warning += ": " + fault
	}
	return visible, warning
}

// selectGPUs reads a device list as CUDA does: it ends at the first entry that
// names no GPU, and is void if it names one twice.
func selectGPUs(gpus []gpu, list string) (selected []gpu, fault string) {
	if strings.TrimSpace(list) == "" {
		return nil, ""
	}
	for entry := range strings.SplitSeq(list, ",") {
		named := gpusNamed(gpus, strings.TrimSpace(entry))
		if len(named) == 0 {
			return selected, fmt.Sprintf("the list ends at %q, which does not name one GPU", entry)
		}
		for _, g := range named {
			if slices.Contains(selected, g) {
				return nil, fmt.Sprintf("it names GPU %s twice", g.Address)
			}
			selected = append(selected, g)
		}
	}
	return selected, ""
}

// gpusNamed returns the GPUs that one entry of a list names. A card's number, or an unambiguous prefix
// of its UUID, names the card or all its slices. A prefix of a slice's UUID names that slice.
func gpusNamed(gpus []gpu, entry string) (named []gpu) {
	bySlice := strings.HasPrefix(entry, slicePrefix)
	for _, g := range gpus {
		if bySlice && strings.HasPrefix(g.UUID, entry) || strings.HasPrefix(entry, cardPrefix) && strings.HasPrefix(g.card, entry) || g.ordinal == entry {
			if len(named) > 0 && (bySlice || named[0].ordinal != g.ordinal) {
				return nil
			}
			named = append(named, g)
		}
	}
	return named
}

// renumber numbers GPUs from zero, as the next filter sees them.
func renumber(gpus []gpu) []gpu {
	gpus = slices.Clone(gpus)
	for i := range gpus {
		gpus[i].ordinal = strconv.Itoa(i)
	}
	return gpus
}

// warnIfNotVisible points out configured GPUs that CUDA_VISIBLE_DEVICES does not
// list. They stay, since someone asked for them.
func (f *finder) warnIfNotVisible(addresses []string, source string) {
	list, set := os.LookupEnv(visibleVar)
	entries := strings.Split(strings.ReplaceAll(list, " ", ""), ",")
	if set && slices.ContainsFunc(addresses, func(a string) bool { return !slices.Contains(entries, strings.TrimSpace(a)) }) {
		f.warn(fmt.Sprintf("%s=%q does not limit the GPUs from %s", visibleVar, list, source))
	}
}

// Show sets the variables that show a task just the GPUs at the given addresses.
func (inv *Inventory) Show(env *taskenv.Env, addresses []string) {
	if inv.driver != nil {
		inv.driver.show(env, inv.gpusAt(addresses))
	}
}

// gpusAt returns the GPUs at some addresses, with all that is known of them.
func (inv *Inventory) gpusAt(addresses []string) []resource.Device {
	gpus := At(resource.GPU, addresses)
	for _, d := range inv.Capacity.Devices {
		if i := slices.Index(gpus, resource.Device{Name: d.Name, Address: d.Address}); i >= 0 {
			gpus[i] = d
		}
	}
	return gpus
}
