package config

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v4"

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

// What a node has if it names no CPUs or no memory: more than its tasks will ask for.
const (
	ampleCPUs   = 10_000 * resource.One
	ampleMemory = resource.MaxNodeMemory
)

// ScenarioNode is a node that is there from At to Until.
type ScenarioNode struct {
	state.NodeSpec

	At    time.Duration
	Until time.Duration // or Never
	// The scenario gave no figure, so Capacity holds one that is out of the way.
	AmpleCPUs, AmpleMemory bool
}

// stay is when a node is there.
type stay struct{ at, until time.Duration }

var nodeKeys = newKeySet("name", "count", "resources", "gpu_model", gpuMemoryKey, "labels", "partition", "users", "at", "until").
	refusing("belongs under resources, as in resources: {cpus: 64, gpu: 8}", "cpu", "cpus", "memory", "gpu", "gpus")

// readNodes adds the node, or the count of them, that given describes.
func (r *scenarioReader) readNodes(at value, given fields, defaultName string) {
	node := ScenarioNode{Until: Never, AmpleCPUs: true, AmpleMemory: true}
	node.Name, node.Capacity = defaultName, resource.Capacity{CPUs: ampleCPUs, Memory: ampleMemory}
	count, before := 1, at.src.failures
	for _, field := range given {
		switch field.key {
		case "name":
			node.Name = field.word()
		case "count":
			count = field.integer(0, maxScenarioNodes)
		case "resources":
			node.readCapacity(field)
		case "users":
			node.Users = field.names()
		case "labels":
			node.Labels = mergeTexts(nil, field)
		case "partition":
			node.Partition = field.word()
		case "at":
			node.At = field.duration()
		case "until":
			node.Until = parsed(field, parseTimeOrNever)
		}
	}
	if field, ok := given.get("gpu_model"); ok {
		node.describeGPUs(field, func(d *resource.Device, v value) {
			text, _ := v.text()
			d.Model = strings.TrimSpace(text)
		})
	}
	if field, ok := given.get(gpuMemoryKey); ok {
		node.describeGPUs(field, func(d *resource.Device, v value) { d.Memory = parsed(v, resource.ParseMiB) })
	}
	if at.src.failures > before {
		return
	}
	for i := range count {
		numbered := node
		if given.has("count") {
			numbered.Name += "-" + strconv.Itoa(i)
		}
		if err := r.addNode(numbered); err != nil {
			at.failf("%v", err)
			return
		}
	}
}

// describeGPUs reads a key that has one value for all of n's GPUs, or one for each.
func (n *ScenarioNode) describeGPUs(field value, read func(*resource.Device, value)) {
	items, gpus := field.items(), n.gpus()
	if len(items) != 1 && len(items) != gpus {
		field.failf("%s takes one value, or a list with one for each of the node's %d GPUs", field.key, gpus)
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

func (n *ScenarioNode) gpus() int { return n.Capacity.Vector()[resource.GPU].Wholes() }

func (n *ScenarioNode) readCapacity(v value) {
	for _, entry := range v.resources() {
		switch name := resource.Name(entry.key); name {
		case resource.CPUs:
			n.Capacity.CPUs, n.AmpleCPUs = parsed(entry, resource.ParseAmount), false
		case resource.Memory:
			n.Capacity.Memory, n.AmpleMemory = parsed(entry, resource.ParseMiB), false
		case gpuMemoryKey:
			entry.failf("a node's %s belongs beside resources, not under it", entry.key)
		default:
			if len(n.Capacity.Devices) <= resource.MaxNodeDevices { // else Validate refuses it
				n.Capacity.Devices = append(n.Capacity.Devices, readDevices(name, entry)...)
			}
		}
	}
}

// readDevices reads a count of devices, or their addresses.
func readDevices(name resource.Name, v value) []resource.Device {
	if _, whole := wholeNumber(v.node.Value); whole {
		return numberedDevices(name, v.integer(0, resource.MaxNodeDevices), "")
	}
	if v.node.Kind == yaml.SequenceNode {
		return device.At(name, v.words())
	}
	return device.At(name, parsed(v, func(text string) ([]string, error) { return device.ParseDeclared(name, text) }))
}

func numberedDevices(name resource.Name, count int, model string) []resource.Device {
	devices := make([]resource.Device, count)
	for i := range devices {
		devices[i] = resource.Device{Name: name, Address: strconv.Itoa(i), Model: model}
	}
	return devices
}

// addNode adds a node, which may be one that has left, coming back.
func (r *scenarioReader) addNode(node ScenarioNode) error {
	overlaps := func(other stay) bool { return other.at < node.Until && node.At < other.until }
	r.devices += len(node.Capacity.Devices)
	r.cpus += node.Capacity.CPUs.Wholes()
	switch {
	case len(r.Nodes) >= maxScenarioNodes || r.devices > maxScenarioDevices || r.cpus > maxScenarioCPUs:
		return errors.New("the cluster is past the limit of 100,000 nodes, 2 million devices or 2 billion CPUs")
	case node.Until <= node.At:
		return fmt.Errorf("node %s must leave after it comes: make until later than at", node.Name)
	case slices.ContainsFunc(r.stays[node.Name], overlaps):
		return fmt.Errorf("two nodes are named %s", node.Name)
	}
	if err := node.Capacity.Validate(); err != nil {
		return err
	}
	node.Host = node.Name
	r.Nodes = append(r.Nodes, node)
	r.stays[node.Name] = append(r.stays[node.Name], stay{node.At, node.Until})
	return nil
}

// addPoolNodes gives a scenario all the workers that its pools may have.
func (r *scenarioReader) addPoolNodes(at value) {
	for _, p := range r.Sched.Pools {
		for i := range p.MaxWorkers {
			spec := state.NodeSpec{Name: fmt.Sprintf("%s-%d", p.Name, i), Pool: p.Name, Partition: p.Partition, Labels: p.Labels, Capacity: p.Worker}
			if err := r.addNode(ScenarioNode{NodeSpec: spec, Until: Never}); err != nil {
				at.failf("pool %s: %v", p.Name, err)
				return
			}
		}
		r.Warnings = append(r.Warnings, fmt.Sprintf("pool %s is simulated at its max_workers of %d throughout, with no wait for its engine", p.Name, p.MaxWorkers))
	}
}
