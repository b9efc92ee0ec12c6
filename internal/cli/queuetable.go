package cli

import (
	"cmp"
	"math"
	"strconv"
	"strings"

	"github.com/allot/allot/internal/model/resource"
)

// queueAmounts is an amount of each resource, in CPUs, MiB and devices.
type queueAmounts map[string]float64

func newQueueAmounts(v resource.Vector) queueAmounts {
	amounts := queueAmounts{}
	for name, amount := range v {
		amounts[string(name)] = amountNumber(name, amount)
	}
	return amounts
}

func amountNumber(name resource.Name, amount resource.Amount) float64 {
	if name == resource.Memory {
		return float64(amount)
	}
	return amount.Float()
}

// forJSON returns a under the names that JSON uses, with a zero for each of
// those in all that it lacks.
func (a queueAmounts) forJSON(all queueAmounts) queueAmounts {
	named := queueAmounts{"cpus": 0, "memory_mib": 0}
	for _, amounts := range []queueAmounts{all, a} {
		for name := range amounts {
			named[jsonResourceName(resource.Name(name))] = a[name]
		}
	}
	return named
}

// String returns the amounts that are not zero, rounded for reading.
func (a queueAmounts) String() string {
	present := resource.Vector{}
	for name, amount := range a {
		if amount != 0 {
			present[resource.Name(name)] = 0
		}
	}
	var parts []string
	for _, name := range present.Names() {
		amount, unit := a[string(name)], ""
		if name == resource.Memory {
			unit = "Mi"
			for _, larger := range []string{"Gi", "Ti", "Pi"} {
				if amount >= 1024 {
					amount, unit = amount/1024, larger
				}
			}
		}
		amount = cmp.Or(math.Round(amount*100)/100, amount)
		parts = append(parts, string(name)+"="+strconv.FormatFloat(amount, 'f', -1, 64)+unit)
	}
	return cmp.Or(strings.Join(parts, " "), "-")
}

// treeLabels draws queues as a tree, given their paths in depth-first order. A
// queue whose parent is not among them shows its whole path.
func treeLabels(paths []string) []string {
	labels := make([]string, len(paths))
	lastChild := map[string]string{}
	for _, path := range paths {
		lastChild[parentPath(path)] = path
	}
	indents := map[string]string{}
	for i, path := range paths {
		indent, placed := indents[parentPath(path)]
		switch name := path[strings.LastIndex(path, ".")+1:]; {
		case !placed:
			labels[i], indents[path] = path, ""
		case lastChild[parentPath(path)] == path:
			labels[i], indents[path] = indent+"└─ "+name, indent+"   "
		default:
			labels[i], indents[path] = indent+"├─ "+name, indent+"│  "
		}
	}
	return labels
}

func parentPath(path string) string { return path[:max(0, strings.LastIndex(path, "."))] }
