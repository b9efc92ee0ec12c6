package place

import (
	"encoding/binary"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/allot/allot/internal/model/resource"
)

// Constraints say which nodes and GPUs will do.
type Constraints struct {
	Labels       map[string]string // a node must have all of these
	GPUModels    []string          // a GPU's model must hold one of these, as whole words in any case
	Nodes        []string          // if set, a node must have one of these names
	ExcludeNodes []string
	WholeNode    bool        // a node must have no more CPUs or devices than one task asks for
	Bookings     []BookingID // those whose room will do, beside what is not booked
	OnlyBooked   bool        // a GPU must be in the room of one of Bookings
	HasLabel     string      // if set, a node must have this label, with any value
	// User is the tasks' owner. It may be empty for a user whom no Offer names.
	User  string
	Pools []string      // those whose workers will do
	Lasts time.Duration // how long a node must still be there
	// SparesSlices keeps a task of several GPUs off MIG slices. Where there are none, leave
	// it unset, so that such tasks share an index with the rest.
	SparesSlices bool
	// NeedsCurrentWorker keeps the tasks off outdated nodes. Where there are none, leave it unset too.
	NeedsCurrentWorker bool
	Image              bool // the tasks run in one
}

// String says in words what the user asked of a node, or nothing.
func (c Constraints) String() string {
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(c.Labels)) {
		parts = append(parts, fmt.Sprintf("the label %s=%s", name, c.Labels[name]))
	}
	if len(c.GPUModels) > 0 {
		parts = append(parts, "a GPU of model "+strings.Join(c.GPUModels, " or "))
	}
	if c.HasLabel != "" {
		parts = append(parts, "a label named "+c.HasLabel)
	}
	if len(c.Nodes) > 0 {
		parts = append(parts, "the name "+strings.Join(c.Nodes, " or "))
	}
	if len(c.ExcludeNodes) > 0 {
		parts = append(parts, "a name other than "+strings.Join(c.ExcludeNodes, " or "))
	}
	if c.WholeNode {
		parts = append(parts, "just that size")
	}
	if c.Image {
		parts = append(parts, "the means to run images (`allot doctor` on a node gives the step)")
	}
	return strings.Join(parts, " and ")
}

// filter is all that decides whether a node could ever suit a request, apart
// from amounts.
type filter struct {
	Constraints
	devices   []resource.Name
	gpuMemory resource.MiB // the least that a GPU must have
	size      string       // with WholeNode, the SizeKey of the nodes
}

// SizeKey returns a key that is the same for capacities with the same amounts of CPUs and devices.
func SizeKey(capacity resource.Capacity) string { return sizeKey(capacity.Vector()) }

func sizeKey(amounts resource.Vector) string {
	delete(amounts, resource.Memory)
	return fmt.Sprint(amounts)
}

// singlesOutNodes reports whether c can tell apart two nodes of one class.
func (c Constraints) singlesOutNodes() bool {
	return len(c.Nodes) > 0 || len(c.ExcludeNodes) > 0 || c.WholeNode
}

func newFilter(constraints Constraints, request resource.Request) filter {
	f := filter{Constraints: constraints, gpuMemory: request.GPUMemory}
	for _, d := range request.Devices {
		f.devices = append(f.devices, d.Name)
	}
	if f.WholeNode {
		f.size = sizeKey(request.Vector())
	}
	f.SparesSlices = f.SparesSlices && request.Device(resource.GPU) > resource.One
	if request.Device(resource.GPU) == 0 {
		f.GPUModels = nil // a gang's role without GPUs may run anywhere
	}
	return f
}

// AppendKey appends bytes that are the same for equal constraints alone.
func (c Constraints) AppendKey(key []byte) []byte {
	if len(c.Labels) > 0 || len(c.GPUModels) > 0 || c.HasLabel != "" {
		key = fmt.Appendf(key, "%q%q%q", c.Labels, c.GPUModels, c.HasLabel)
	}
	if len(c.Pools) > 0 || c.Lasts > 0 || c.SparesSlices || c.NeedsCurrentWorker || c.Image {
		key = fmt.Appendf(key, "%q%d%t%t%t", c.Pools, c.Lasts, c.SparesSlices, c.NeedsCurrentWorker, c.Image)
	}
	if len(c.Bookings) > 0 {
		key = fmt.Appendf(key, "%d%t", c.Bookings, c.OnlyBooked)
	}
	if c.singlesOutNodes() {
		key = fmt.Appendf(key, "%q%q%t", c.Nodes, c.ExcludeNodes, c.WholeNode)
	}
	return append(append(key, 0), c.User...)
}

func (f filter) key() string {
	key := binary.AppendVarint([]byte(f.size), int64(f.gpuMemory))
	for _, name := range f.devices {
		key = append(append(key, name...), ' ')
	}
	return string(f.AppendKey(key))
}

// match returns, for each of the filter's kinds of device, the positions of
// those on n that will do. It reports whether n passes.
func (f filter) match(n *Node) ([][]int, bool) {
	if !f.Admits(&n.Offer) || !f.mayUse(n.Booked.node) || f.NeedsCurrentWorker && n.Outdated || f.Image && !n.RunsImages {
		return nil, false
	}
	if len(f.Nodes) > 0 && !slices.Contains(f.Nodes, n.Name) || slices.Contains(f.ExcludeNodes, n.Name) || f.WholeNode && SizeKey(n.Capacity) != f.size {
		return nil, false
	}
	if _, has := n.Labels[f.HasLabel]; f.HasLabel != "" && !has {
		return nil, false
	}
	for name, want := range f.Labels {
		if got, ok := n.Labels[name]; !ok || got != want {
			return nil, false
		}
	}
	usable := make([][]int, len(f.devices))
	for i, name := range f.devices {
		for _, at := range n.positions[name] {
			if name != resource.GPU || f.allowsGPU(&n.Capacity.Devices[at], n.Booked.Of(at)) {
				usable[i] = append(usable[i], at)
			}
		}
		if len(usable[i]) == 0 {
			return nil, false
		}
	}
	return usable, true
}

func (f filter) allowsGPU(gpu *resource.Device, booking BookingID) bool {
	return f.AllowsGPU(*gpu, f.gpuMemory) && (!f.SparesSlices || !gpu.IsSlice()) && f.mayUse(booking) && (!f.OnlyBooked || booking != 0)
}

// Admits reports whether a node is open to the user at all.
func (c Constraints) Admits(offer *Offer) bool {
	return (len(offer.Users) == 0 || slices.Contains(offer.Users, c.User)) && (offer.Pool == "" || slices.Contains(c.Pools, offer.Pool))
}

// AllowsGPU reports whether a GPU is of a model that will do, and has at least so much memory.
func (c Constraints) AllowsGPU(gpu resource.Device, memory resource.MiB) bool {
	return gpu.Memory >= memory && (len(c.GPUModels) == 0 || slices.ContainsFunc(c.GPUModels, func(want string) bool {
		return strings.Contains(words(gpu.Model), words(want))
	}))
}

// words returns text's words in lower case, with a space on each side of each.
func words(text string) string {
	fields := strings.FieldsFunc(strings.ToLower(text), func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) })
	return " " + strings.Join(fields, " ") + " "
}
