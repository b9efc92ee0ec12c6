package listing

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/compat/slurm/hostlist"
	"github.com/allot/allot/internal/compat/slurm/site"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/model/state"
)

// The formats of sinfo: its default, and those of --long, --summarize, --Node, both, and --list-reasons.
const (
	InfoFormat         = "%#P %.5a %.10l %.6D %.6t %N"
	InfoLongFormat     = "%#P %.5a %.10l %.10s %.4r %.8h %.10g %.6D %.11T %N"
	InfoSummaryFormat  = "%#P %.5a %.10l %.16F %N"
	InfoNodeFormat     = "%#N %.6D %.#P %6t"
	InfoNodeLongFormat = "%#N %.6D %.#P %.11T %4c %.8z %.6m %.8d %.6w %.8f %20E"
	InfoReasonsFormat  = "%20E %9u %19H %N"
)

// Nodes are some nodes of one partition. They are a row of sinfo.
type Nodes struct {
	Partition string
	IsDefault bool
	Nodes     []*allotv1.Node
}

// Partitions returns allot's partitions and then those of the server file, each with all its nodes.
func Partitions(s *allotv1.GetSiteResponse) (partitions []*Nodes) {
	usual := site.Queue(s, "").GetDefaultPartition()
	names := map[string]bool{site.PartitionName(usual): true}
	for _, n := range s.GetNodes() {
		names[site.PartitionName(n.GetPartition())] = true
	}
	for _, listed := range site.Listed(s, "partitions") {
		names[listed.GetName()] = true
	}
	for _, name := range slices.Sorted(maps.Keys(names)) {
		meaning := site.Partition(s, name)
		inAllot := cmp.Or(meaning.GetPartition(), site.Queue(s, meaning.GetQueue()).GetDefaultPartition())
		p := &Nodes{Partition: name, IsDefault: name == site.PartitionName(usual)}
		for _, n := range s.GetNodes() {
			if n.GetName() != "" && n.GetPartition() == inAllot && site.HasLabels(n, meaning.GetRequire()) &&
				(len(meaning.GetGpuModels()) == 0 || site.CountGPUs(n, meaning.GetGpuModels()) > 0) {
				p.Nodes = append(p.Nodes, n)
			}
		}
		slices.SortFunc(p.Nodes, func(a, b *allotv1.Node) int { return CompareNaturally(a.GetName(), b.GetName()) })
		partitions = append(partitions, p)
	}
	return partitions
}

// summed are the fields whose value is made of all a row's nodes. Any other parts the nodes into rows.
var summed = []string{"NODES", "NODELIST", "NODES(A/I)", "NODES(A/I/O/T)", "CPUS(A/I/O/T)", "FREE_MEM"}

// Rows parts each partition's nodes into rows that are alike in the format's fields. Unless exact is set,
// they may differ in their CPUs and memory.
func Rows(partitions []*Nodes, format Format[*Nodes], eachNode, exact bool) (rows []*Nodes) {
	byKey := map[string]*Nodes{}
	for _, p := range partitions {
		if len(p.Nodes) == 0 && !eachNode && slices.ContainsFunc(format, func(c Column[*Nodes]) bool { return c.header == "PARTITION" }) {
			rows = append(rows, p)
		}
		for _, n := range p.Nodes {
			row := &Nodes{p.Partition, p.IsDefault, []*allotv1.Node{n}}
			var key []string
			for _, c := range format {
				if !slices.Contains(summed, c.header) && (exact || c.header != "CPUS" && c.header != "MEMORY") {
					key = append(key, c.value(row))
				}
			}
			if alike := byKey[fmt.Sprintf("%q", key)]; alike == nil || eachNode {
				byKey[fmt.Sprintf("%q", key)], rows = row, append(rows, row)
			} else if !slices.Contains(alike.Nodes, n) {
				alike.Nodes = append(alike.Nodes, n)
			}
		}
	}
	return rows
}

// NodeState returns Slurm's long and short words for a node's state. A * marks one that does not answer.
func NodeState(n *allotv1.Node) (long, short string) {
	switch state.NodeState(n.GetState()) {
	case state.NodeDraining:
		long, short = "draining", "drng"
	case state.NodeDrained, state.NodeSetAside, state.NodeSuspect:
		long, short = "drained", "drain"
	case state.NodeDown:
		long, short = "down", "down"
	default:
		switch {
		case n.GetAttempts() == 0:
			long, short = "idle", "idle"
		case n.GetFreeCpus() > 0:
			long, short = "mixed", "mix"
		default:
			long, short = "allocated", "alloc"
		}
	}
	if !n.GetConnected() {
		return long + "*", short + "*"
	}
	return long, short
}

func isUsable(n *allotv1.Node) bool { return state.NodeState(n.GetState()) == state.NodeReady }

func nodeCPUs(n *allotv1.Node) int { return int(math.Ceil(n.GetCpus())) }
func usedCPUs(n *allotv1.Node) int { return nodeCPUs(n) - min(int(n.GetFreeCpus()), nodeCPUs(n)) }

// gres lists a node's devices by their name and type, or how much of them is in use.
func gres(n *allotv1.Node, used bool) string {
	amounts := map[string]float64{}
	for _, d := range n.GetDevices() {
		name := joinSet(":", d.GetName(), site.TypeName(d.GetModel()))
		amounts[name]++
		if used {
			amounts[name] -= d.GetFree()
		}
	}
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(amounts)) {
		parts = append(parts, fmt.Sprintf("%s:%.4g", name, amounts[name]))
	}
	return or(strings.Join(parts, ","), null)
}

func features(n *allotv1.Node) string { return or(strings.Join(site.Features(n), ","), null) }

func (r *Nodes) names() string {
	names := make([]string, len(r.Nodes))
	for i, n := range r.Nodes {
		names[i] = n.GetName()
	}
	return hostlist.Compress(names)
}

// counts returns how much of the nodes is allocated, idle, unusable, and there in all.
func (r *Nodes) counts(size, used func(*allotv1.Node) int) []string {
	var allocated, idle, other int
	for _, n := range r.Nodes {
		allocated += used(n)
		if isUsable(n) {
			idle += size(n) - used(n)
		} else {
			other += size(n) - used(n)
		}
	}
	return []string{itoa(allocated), itoa(idle), itoa(other), itoa(allocated + idle + other)}
}

func (r *Nodes) nodeCounts() []string {
	return r.counts(func(*allotv1.Node) int { return 1 }, func(n *allotv1.Node) int { return min(int(n.GetAttempts()), 1) })
}

// least returns the smallest of a figure among the nodes, with a + if some have more.
func (r *Nodes) least(figure func(*allotv1.Node) int) string {
	figures := make([]int, max(len(r.Nodes), 1))
	for i, n := range r.Nodes {
		figures[i] = figure(n)
	}
	if slices.Min(figures) < slices.Max(figures) {
		return itoa(slices.Min(figures)) + "+"
	}
	return itoa(figures[0])
}

// InfoFields returns the fields of sinfo.
func InfoFields() Fields[*Nodes] {
	var fields Fields[*Nodes]
	add := func(letter, names, header string, value func(*Nodes) string) {
		fields = append(fields, Field[*Nodes]{letter: letter, names: names, header: header, value: value})
	}
	fixed := func(letter, names, header, text string) { add(letter, names, header, constant[*Nodes](text)) }
	ofNode := func(letter, names, header string, value func(*allotv1.Node) string) {
		add(letter, names, header, func(r *Nodes) string {
			if len(r.Nodes) == 0 {
				return "n/a"
			}
			return value(r.Nodes[0])
		})
	}
	figure := func(letter, names, header string, value func(*allotv1.Node) int) {
		add(letter, names, header, func(r *Nodes) string { return r.least(value) })
	}

	add("P", "Partition", "PARTITION", func(r *Nodes) string {
		if r.IsDefault {
			return r.Partition + "*"
		}
		return r.Partition
	})
	add("R", "PartitionName", "PARTITION", func(r *Nodes) string { return r.Partition })
	add("N", "NodeList", "NODELIST", (*Nodes).names)
	add("D", "Nodes", "NODES", func(r *Nodes) string { return itoa(len(r.Nodes)) })
	add("A", "NodeAI", "NODES(A/I)", func(r *Nodes) string { return strings.Join(r.nodeCounts()[:2], "/") })
	add("F", "NodeAIOT", "NODES(A/I/O/T)", func(r *Nodes) string { return strings.Join(r.nodeCounts(), "/") })
	add("C", "CPUsState", "CPUS(A/I/O/T)", func(r *Nodes) string { return strings.Join(r.counts(nodeCPUs, usedCPUs), "/") })
	figure("c", "CPUs", "CPUS", nodeCPUs)
	figure("X", "Sockets", "SOCKETS", nodeCPUs)
	figure("m", "Memory", "MEMORY", func(n *allotv1.Node) int { return int(n.GetMemoryMib()) })
	figure("e", "FreeMem", "FREE_MEM", func(n *allotv1.Node) int { return int(n.GetFreeMemoryMib()) })
	figure("", "AllocMem", "ALLOCMEM", func(n *allotv1.Node) int { return int(n.GetMemoryMib() - n.GetFreeMemoryMib()) })
	ofNode("n", "NodeHost", "HOSTNAMES", (*allotv1.Node).GetName)
	ofNode("o", "NodeAddr", "NODE_ADDR", (*allotv1.Node).GetHost)
	ofNode("T", "StateLong StateComplete", "STATE", func(n *allotv1.Node) string { long, _ := NodeState(n); return long })
	ofNode("t", "StateCompact", "STATE", func(n *allotv1.Node) string { _, short := NodeState(n); return short })
	ofNode("E", "Reason", "REASON", func(n *allotv1.Node) string { return or(n.GetReason(), "none") })
	ofNode("G", "Gres", "GRES", func(n *allotv1.Node) string { return gres(n, false) })
	ofNode("", "GresUsed", "GRES_USED", func(n *allotv1.Node) string { return gres(n, true) })
	ofNode("f", "Features", "AVAIL_FEATURES", features)
	ofNode("b", "features_act", "ACTIVE_FEATURES", features)
	ofNode("z", "SocketCoreThread", "S:C:T", func(n *allotv1.Node) string { return itoa(nodeCPUs(n)) + ":1:1" })

	for _, f := range [][4]string{
		{"a", "Available", "AVAIL", "up"}, {"l", "Time", "TIMELIMIT", "infinite"}, {"L", "DefaultTime", "DEFAULTTIME", "n/a"},
		{"s", "Size", "JOB_SIZE", "1-infinite"}, {"r", "Root", "ROOT", "no"}, {"h", "OverSubscribe", "OVERSUBSCRIBE", "NO"},
		{"g", "Groups", "GROUPS", "all"}, {"Y", "Cores", "CORES", "1"}, {"Z", "Threads", "THREADS", "1"}, {"d", "Disk", "TMP_DISK", "0"},
		{"w", "Weight", "WEIGHT", "1"}, {"O", "CPUsLoad", "CPU_LOAD", "N/A"}, {"p", "PriorityTier", "PRIO_TIER", "1"},
		{"I", "PriorityJobFactor", "PRIO_JOB_FACTOR", "1"}, {"M", "PreemptMode", "PREEMPT_MODE", "REQUEUE"},
		{"B", "MaxCPUsPerNode", "MAX_CPUS_PER_NODE", "UNLIMITED"}, {"S", "AllocNodes", "ALLOCNODES", "all"}, {"i", "Reservation", "RESERVATION", ""},
		{"u", "User", "USER", "Unknown"}, {"U", "UserLong", "USER", "Unknown"}, {"H", "Timestamp", "TIMESTAMP", "Unknown"},
		{"V", "Cluster", "CLUSTER", site.Cluster}, {"v", "Version", "VERSION", Version}, {"", "Comment", "COMMENT", null}, {"", "Extra", "EXTRA", null},
	} {
		fixed(f[0], f[1], f[2], f[3])
	}
	return fields
}

func (v *View) nodeTres(cpus int, memory int64, gpus float64) string {
	var parts [3]string
	if cpus > 0 {
		parts[0] = "cpu=" + itoa(cpus)
	}
	if memory > 0 {
		parts[1] = "mem=" + v.memory(resource.MiB(memory))
	}
	if gpus > 0 {
		parts[2] = fmt.Sprintf("gres/gpu=%.4g", gpus)
	}
	return joinSet(",", parts[:]...)
}
