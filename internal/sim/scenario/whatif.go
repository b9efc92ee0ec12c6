package scenario

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/allot/allot/internal/base/textfile"
	"github.com/allot/allot/internal/config"
	"github.com/allot/allot/internal/config/yamlkeys"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/protocol/report"
)

// Change is how a second scenario differs from a first.
type Change struct {
	File string // a queue file, a server file or a scenario, whose keys replace the first's
	GPUs int    // how many GPUs to add
	// Elastic, if set, is the part of its members with which each gang may run.
	Elastic resource.Amount
}

// With returns s as a change makes it, and a phrase for each thing that changed.
// The Warnings of the result are only those of the change.
func (s *Scenario) With(change Change) (_ *Scenario, phrases []string, err error) {
	changed := new(*s)
	changed.Warnings = nil
	if change.File != "" {
		keys, err := changed.overlay(change.File)
		if err != nil {
			return nil, nil, err
		}
		phrases = append(phrases, fmt.Sprintf("%s from %s", strings.Join(keys, ", "), change.File))
	}
	if change.GPUs > 0 {
		phrase, err := changed.addGPUs(change.GPUs)
		if err != nil {
			return nil, nil, fmt.Errorf("--add-gpus: %w", err)
		}
		phrases = append(phrases, phrase)
	}
	if change.Elastic > 0 {
		phrase, err := changed.loosenGangs(change.Elastic)
		if err != nil {
			return nil, nil, fmt.Errorf("--elastic: %w", err)
		}
		phrases = append(phrases, phrase)
	}
	return changed, phrases, nil
}

// overlay replaces the parts of s for which the file at path has keys, and returns those keys.
func (s *Scenario) overlay(path string) (keys []string, err error) {
	text, err := textfile.Read(path, MaxBytes)
	if err != nil {
		return nil, err
	}
	src, root := yamlkeys.NewSource(path, MaxBytes), yamlkeys.Value{Node: &yaml.Node{}}
	if !config.IsXML(path, text) {
		root, err = src.Parse(text)
		if err != nil {
			return nil, err
		}
	}
	if root.Node.Kind != yaml.MappingNode {
		queues, err := config.LoadQueues(path)
		s.Sched.Queues, s.Warnings = queues.Tree, queues.Warnings
		return []string{"queues"}, err
	}
	top, other := root.Fields(config.ScenarioKeys), newScenarioReader()
	other.readTop(top)
	if src.Err() != nil {
		return nil, src.Err()
	}
	s.Warnings = other.Warnings
	for _, field := range top {
		switch field.Key {
		case "queues", "queue_file":
			s.Sched.Queues, field.Key = other.Sched.Queues, "queues"
		case "groups":
			s.Groups = other.Groups
		case "placement":
			s.Sched.Placement = other.Sched.Placement
		case "hold_after":
			s.Sched.HoldAfter = other.Sched.HoldAfter
		case "half_life":
			s.Sched.HalfLife = other.Sched.HalfLife
		case "until":
			s.Until = other.Until
		case "checkpoint_every":
			s.Recovery.CheckpointEvery = other.Recovery.CheckpointEvery
		case "restart_takes":
			s.Recovery.RestartTakes = other.Recovery.RestartTakes
		case "jobs":
			s.Jobs = other.Jobs
		case "bookings":
			s.Bookings = other.Bookings
		case "nodes":
			s.Nodes, s.Sched.Pools = other.Nodes, other.Sched.Pools
		case "pools":
			if !top.Has("nodes") {
				s.replacePools(&other.Scenario)
			}
		default:
			continue
		}
		keys = append(keys, field.Key)
	}
	if len(keys) == 0 {
		return nil, fmt.Errorf("%s says nothing that a simulation uses, such as queues, nodes, placement or hold_after", path)
	}
	return keys, nil
}

// replacePools replaces the pools of s, and their nodes, with those of other, which has no nodes but
// its pools'. A scenario made from the history lists a pool's workers as plain nodes, so those are
// recognised by their names, POOL-NUMBER.
func (s *Scenario) replacePools(other *Scenario) {
	replaced := func(node Node) bool {
		return node.Pool != "" || slices.ContainsFunc(other.Pools, func(p config.Pool) bool {
			number, ok := strings.CutPrefix(node.Name, p.Name+"-")
			_, err := strconv.Atoi(number)
			return ok && err == nil
		})
	}
	s.Nodes, s.Sched.Pools = append(slices.DeleteFunc(slices.Clone(s.Nodes), replaced), other.Nodes...), other.Sched.Pools
}

// addGPUs adds copies of the usual node. The last copy may be only a part of one.
func (s *Scenario) addGPUs(gpus int) (phrase string, err error) {
	model := s.usualNode()
	if model == nil {
		return "", errors.New("no node has a GPU, so there is none to copy: give --with a file that has nodes")
	}
	r := newScenarioReader()
	for _, node := range s.Nodes {
		if err := r.addNode(node); err != nil {
			return "", err
		}
	}
	for number, left := 0, gpus; left > 0; number++ {
		node := model.part(min(left, model.gpus()))
		node.Name, node.Pool, node.At, node.Until = "added-"+strconv.Itoa(number), "", 0, Never
		if r.presences[node.Name] != nil {
			continue
		}
		if err := r.addNode(node); err != nil {
			return "", err
		}
		left -= node.gpus()
	}
	added := len(r.Nodes) - len(s.Nodes)
	s.Nodes = r.Nodes
	return fmt.Sprintf("%s, on %s like %s", report.Count(gpus, "more GPU"), report.Count(added, "node"), model.Name), nil
}

// usualNode returns a node of the kind that has the most GPUs in all, from the
// unnamed partition if that has any.
func (s *Scenario) usualNode() (usual *Node) {
	gpus, most := map[string]int{}, 0
	for i := range s.Nodes {
		node := &s.Nodes[i]
		at := slices.IndexFunc(node.Capacity.Devices, func(d resource.Device) bool { return d.Name == resource.GPU })
		if at < 0 {
			continue
		}
		kind := fmt.Sprintf("%q %d %q", node.Partition, node.gpus(), node.Capacity.Devices[at].Model)
		gpus[kind] += node.gpus()
		if usual == nil || cmp.Or(cmp.Compare(min(len(usual.Partition), 1), min(len(node.Partition), 1)), cmp.Compare(gpus[kind], most)) > 0 {
			usual, most = node, gpus[kind]
		}
	}
	return usual
}

// part returns n with only so many GPUs, and its CPUs and memory in proportion.
func (n *Node) part(gpus int) Node {
	part, kept := *n, 0
	if !n.AmpleCPUs {
		part.Capacity.CPUs = n.Capacity.CPUs * resource.Amount(gpus) / resource.Amount(n.gpus())
	}
	if !n.AmpleMemory {
		part.Capacity.Memory = n.Capacity.Memory * resource.MiB(gpus) / resource.MiB(n.gpus())
	}
	part.Capacity.Devices = nil
	for _, d := range n.Capacity.Devices {
		if d.Name == resource.GPU {
			kept++
			if kept > gpus {
				continue
			}
		}
		part.Capacity.Devices = append(part.Capacity.Devices, d)
	}
	return part
}
