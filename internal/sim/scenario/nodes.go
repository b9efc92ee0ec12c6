package scenario

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v4"

	"github.com/allot/allot/internal/config/jobfile"
	"github.com/allot/allot/internal/config/yamlkeys"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/worker/device"
)

// The limits on a simulated cluster, which keep its sums from overflowing.
const (
	maxScenarioNodes   = 100_000
	maxScenarioDevices = 2_000_000
	maxScenarioCPUs    = 2_000_000_000
)

// A node that names no CPUs or no memory gets these, which are more than its tasks will ask for.
const (
	ampleCPUs   = 10_000 * resource.One
	ampleMemory = resource.MaxNodeMemory
)

// Node is a node that is there from At to Until.
type Node struct {
	state.NodeSpec

	At    time.Duration
	Until time.Duration // or Never
	// These are set if the scenario gave no figure. Capacity then holds one that is too large to matter.
	AmpleCPUs, AmpleMemory bool
}

// presence is when a node is there.
type presence struct{ at, until time.Duration }

// table lists the keys of a node, bound to n and to the number of its copies. The keys that
// describe GPUs have no reader, since they must wait for resources.
func (n *Node) table(count *int) yamlkeys.Table {
	return yamlkeys.Table{
		yamlkeys.Into("name", &n.Name, yamlkeys.Value.Word),
		{Name: "count", Read: func(v yamlkeys.Value) { *count = v.Integer(0, maxScenarioNodes) }},
		{Name: "resources", Read: n.readCapacity},
		{Name: "gpu_model"}, {Name: jobfile.GPUMemoryKey},
		{Name: "labels", Read: func(v yamlkeys.Value) { n.Labels = yamlkeys.MergeTexts(nil, v) }},
		yamlkeys.Into("partition", &n.Partition, yamlkeys.Value.Word),
		yamlkeys.Into("users", &n.Users, yamlkeys.Value.Names),
		yamlkeys.Into("at", &n.At, yamlkeys.Value.Duration),
		yamlkeys.Parsed("until", &n.Until, parseTimeOrNever),
	}
}

var nodeKeys = new(Node).table(nil).Keys().
	Refusing("belongs under resources, as in resources: {cpus: 64, gpu: 8}", "cpu", "cpus", "memory", "gpu", "gpus")

// readNodes adds the node, or the count of them, that given describes.
func (r *scenarioReader) readNodes(at yamlkeys.Value, given yamlkeys.Fields, defaultName string) {
	node := Node{Until: Never, AmpleCPUs: true, AmpleMemory: true}
	node.Name, node.Capacity = defaultName, resource.Capacity{CPUs: ampleCPUs, Memory: ampleMemory}
	count, before := 1, at.Source.Failures
	node.table(&count).Read(given)
	if field, ok := given.Get("gpu_model"); ok {
		node.describeGPUs(field, func(d *resource.Device, v yamlkeys.Value) { d.Model = strings.TrimSpace(v.Verbatim()) })
	}
	if field, ok := given.Get(jobfile.GPUMemoryKey); ok {
		node.describeGPUs(field, func(d *resource.Device, v yamlkeys.Value) { d.Memory = yamlkeys.Parse(v, resource.ParseMiB) })
	}
	if at.Source.Failures > before {
		return
	}
	for i := range count {
		numbered := node
		if given.Has("count") {
			numbered.Name += "-" + strconv.Itoa(i)
		}
		if err := r.addNode(numbered); err != nil {
			at.Failf("%v", err)
			return
		}
	}
}

// describeGPUs reads a key that has one value for all of n's GPUs, or one for each.
func (n *Node) describeGPUs(field yamlkeys.Value, read func(*resource.Device, yamlkeys.Value)) {
	items, gpus := field.Items(), n.gpus()
	if len(items) != 1 && len(items) != gpus {
		field.Failf("%s takes one value, or a list with one for each of the node's %d GPUs", field.Key, gpus)
		return
	}
	next := 0
	for i := range n.Capacity.Devices {
		if d := &n.Capacity.Devices[i]; d.Name == resource.GPU {
			read(d, items[next%len(items)])
			next++
		}
	}
}

func (n *Node) gpus() int { return n.Capacity.Vector()[resource.GPU].Wholes() }

func (n *Node) readCapacity(v yamlkeys.Value) {
	for _, entry := range jobfile.Resources(v) {
		switch name := resource.Name(entry.Key); name {
		case resource.CPUs:
			n.Capacity.CPUs, n.AmpleCPUs = yamlkeys.Parse(entry, resource.ParseAmount), false
		case resource.Memory:
			n.Capacity.Memory, n.AmpleMemory = yamlkeys.Parse(entry, resource.ParseMiB), false
		case jobfile.GPUMemoryKey:
			entry.Failf("a node's %s belongs beside resources, not under it", entry.Key)
		default:
			if len(n.Capacity.Devices) <= resource.MaxNodeDevices { // else Validate refuses it
				n.Capacity.Devices = append(n.Capacity.Devices, readDevices(name, entry)...)
			}
		}
	}
}

// readDevices reads a count of devices, or their addresses.
func readDevices(name resource.Name, v yamlkeys.Value) []resource.Device {
	if _, whole := yamlkeys.WholeNumber(v.Node.Value); whole {
		return numberedDevices(name, v.Integer(0, resource.MaxNodeDevices), "")
	}
	if v.Node.Kind == yaml.SequenceNode {
		return device.At(name, v.Words())
	}
	return device.At(name, yamlkeys.Parse(v, func(text string) ([]string, error) { return device.ParseDeclared(name, text) }))
}

func numberedDevices(name resource.Name, count int, model string) []resource.Device {
	devices := make([]resource.Device, count)
	for i := range devices {
		devices[i] = resource.Device{Name: name, Address: strconv.Itoa(i), Model: model}
	}
	return devices
}

// addNode adds a node, which may be one that has left, coming back.
func (r *scenarioReader) addNode(node Node) error {
	overlaps := func(other presence) bool { return other.at < node.Until && node.At < other.until }
	r.devices += len(node.Capacity.Devices)
	r.cpus += node.Capacity.CPUs.Wholes()
	switch {
	case len(r.Nodes) >= maxScenarioNodes || r.devices > maxScenarioDevices || r.cpus > maxScenarioCPUs:
		return errors.New("the cluster is past the limit of 100,000 nodes, 2 million devices or 2 billion CPUs")
	case node.Until <= node.At:
		return fmt.Errorf("node %s must leave after it comes: make until later than at", node.Name)
	case slices.ContainsFunc(r.presences[node.Name], overlaps):
		return fmt.Errorf("two nodes are named %s", node.Name)
	}
	if err := node.Capacity.Validate(); err != nil {
		return err
	}
	node.Host = node.Name
	r.Nodes = append(r.Nodes, node)
	r.presences[node.Name] = append(r.presences[node.Name], presence{node.At, node.Until})
	return nil
}

// addPoolNodes gives a scenario all the workers that its pools may have.
func (r *scenarioReader) addPoolNodes(at yamlkeys.Value) {
	for _, p := range r.Sched.Pools {
		for i := range p.MaxWorkers {
			spec := state.NodeSpec{Name: fmt.Sprintf("%s-%d", p.Name, i), Pool: p.Name, Partition: p.Partition, Labels: p.Labels, Capacity: p.Worker}
			if err := r.addNode(Node{NodeSpec: spec, Until: Never}); err != nil {
				at.Failf("pool %s: %v", p.Name, err)
				return
			}
		}
		r.Warnings = append(r.Warnings, fmt.Sprintf("pool %s is simulated at its max_workers of %d throughout, with no wait for its engine",
			p.Name, p.MaxWorkers))
	}
}
