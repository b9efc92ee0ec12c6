package listing

import (
	"fmt"
	"io"
	"slices"
	"strings"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/compat/slurm/hostlist"
	"github.com/allot/allot/internal/compat/slurm/site"
	"github.com/allot/allot/internal/model/resource"
)

// Version is the release of Slurm whose output allot's is tested against. Clients ask for it, to learn what to expect.
const Version = "22.05.8"

// Block is what `scontrol show` prints of one thing: lines of KEY=VALUE.
type Block []string

// add takes a line's keys and values in turn.
func (b *Block) add(pairs ...string) {
	var items []string
	for pair := range slices.Chunk(pairs, 2) {
		items = append(items, pair[0]+"="+printable(pair[1]))
	}
	*b = append(*b, strings.Join(items, " "))
}

// Write prints b, as a paragraph or on one line.
func (b Block) Write(w io.Writer, oneLine bool) {
	if oneLine {
		fmt.Fprintln(w, strings.Join(b, " "))
	} else {
		fmt.Fprint(w, strings.Join(b, "\n   "), "\n\n")
	}
}

// ShowJob describes a job.
func (v *View) ShowJob(r *Record) (b Block) {
	first := []string{"JobId", itoa(r.Number())}
	if r.InArray() {
		first = append(first, "ArrayJobId", itoa(r.Job.GetId()), "ArrayTaskId", r.indexText())
	}
	b.add(append(first, "JobName", r.Name())...)
	b.add("UserId", r.Job.GetUser()+"("+v.uid(r)+")", "GroupId", v.group(r)+"("+v.gid(r)+")", "MCS_label", "N/A")
	b.add("Priority", itoa(r.Job.GetPriority()), "Nice", itoa(r.nice()), "Account", r.Account(), "QOS", r.QOS())
	b.add("JobState", r.State.String(), "Reason", v.reason(r), "Dependency", or(r.dependency(), null))
	b.add("Requeue", flag(!r.Stage.NoRequeue), "Restarts", itoa(r.Restarts), "BatchFlag", flag(r.HasScript()), "Reboot", "0", "ExitCode", r.exitText())
	b.add("RunTime", clock(v.elapsed(r)), "TimeLimit", limitText(r, clock), "TimeMin", "N/A")
	b.add("SubmitTime", v.moment(r.Submitted(), "Unknown"), "EligibleTime", v.moment(r.eligible(), "Unknown"))
	b.add("StartTime", v.moment(v.start(r), "Unknown"), "EndTime", v.moment(r.expectedEnd(), "Unknown"), "Deadline", "N/A")
	b.add("Partition", r.Partition(), "AllocNode:Sid", null+":0")
	b.add("ReqNodeList", or(hostlist.Compress(r.Stage.Nodes), null), "ExcNodeList", or(hostlist.Compress(r.Stage.ExcludeNodes), null))
	b.add("NodeList", r.nodeList())
	if len(r.Attempts) > 0 {
		b.add("BatchHost", r.firstNode())
	}
	b.add("NumNodes", itoa(r.nodeCount()), "NumCPUs", itoa(r.cpus()), "NumTasks", itoa(r.taskCount()), "CPUs/Task", itoa(max(r.slurm().CPUsPerTask, 1)))
	b.add("TRES", v.tres(r))
	b.add("MinCPUsNode", itoa(r.minCPUs()), "MinMemoryNode", v.memory(r.perNode().Memory), "MinTmpDiskNode", "0")
	b.add("Features", or(r.slurm().Constraint, null), "DelayBoot", "00:00:00")
	b.add("OverSubscribe", r.oversubscribe(), "Contiguous", "0", "Licenses", null, "Network", null)
	b.add("Command", or(r.command(), null))
	b.add("WorkDir", or(r.Spec.Dir, null))
	if comment := r.slurm().Comment; comment != "" {
		b.add("Comment", comment)
	}
	if r.HasScript() {
		b.add("StdErr", r.stderr())
		b.add("StdIn", r.stdin())
		b.add("StdOut", r.stdout())
	}
	if gres := r.gresPerNode(); gres != "" {
		b.add("TresPerNode", gres)
	}
	return b
}

// ShowNode describes a node, which is in some of the partitions.
func (v *View) ShowNode(n *allotv1.Node, partitions []*Nodes) (b Block) {
	var in []string
	for _, p := range partitions {
		if slices.Contains(p.Nodes, n) {
			in = append(in, p.Partition)
		}
	}
	var gpus, freeGPUs float64
	for _, d := range n.GetDevices() {
		if d.GetName() == string(resource.GPU) {
			gpus, freeGPUs = gpus+1, freeGPUs+d.GetFree()
		}
	}
	long, _ := NodeState(n)
	long = strings.NewReplacer("drained", "idle+drain", "draining", "mixed+drain", "*", "+not_responding").Replace(long)
	cpus, usedMemory := itoa(nodeCPUs(n)), n.GetMemoryMib()-n.GetFreeMemoryMib()

	b.add("NodeName", n.GetName(), "CoresPerSocket", "1")
	b.add("CPUAlloc", itoa(usedCPUs(n)), "CPUEfctv", cpus, "CPUTot", cpus, "CPULoad", "N/A")
	b.add("AvailableFeatures", features(n))
	b.add("ActiveFeatures", features(n))
	b.add("Gres", gres(n, false))
	b.add("NodeAddr", n.GetHost(), "NodeHostName", n.GetHost(), "Version", Version)
	b.add("RealMemory", itoa(n.GetMemoryMib()), "AllocMem", itoa(usedMemory), "FreeMem", itoa(n.GetFreeMemoryMib()), "Sockets", cpus, "Boards", "1")
	b.add("State", strings.ToUpper(long), "ThreadsPerCore", "1", "TmpDisk", "0", "Weight", "1")
	b.add("Partitions", strings.Join(in, ","))
	b.add("CfgTRES", v.nodeTres(nodeCPUs(n), n.GetMemoryMib(), gpus))
	b.add("AllocTRES", v.nodeTres(usedCPUs(n), usedMemory, gpus-freeGPUs))
	if n.GetReason() != "" {
		b.add("Reason", n.GetReason())
	}
	return b
}

// ShowPartition describes a partition.
func (v *View) ShowPartition(p *Nodes) (b Block) {
	var cpus, gpus int
	var memory int64
	for _, n := range p.Nodes {
		cpus, memory, gpus = cpus+nodeCPUs(n), memory+n.GetMemoryMib(), gpus+site.CountGPUs(n, nil)
	}
	b.add("PartitionName", p.Partition)
	b.add("AllowGroups", "ALL", "AllowAccounts", "ALL", "AllowQos", "ALL")
	b.add("AllocNodes", "ALL", "Default", map[bool]string{true: "YES", false: "NO"}[p.IsDefault], "QoS", "N/A")
	b.add("DefaultTime", "NONE", "Hidden", "NO")
	b.add("MaxNodes", "UNLIMITED", "MaxTime", "UNLIMITED", "MinNodes", "0", "MaxCPUsPerNode", "UNLIMITED")
	b.add("Nodes", or(p.names(), null))
	b.add("PriorityJobFactor", "1", "PriorityTier", "1", "OverSubscribe", "NO")
	b.add("State", "UP", "TotalCPUs", itoa(cpus), "TotalNodes", itoa(len(p.Nodes)))
	b.add("DefMemPerNode", "UNLIMITED", "MaxMemPerNode", "UNLIMITED")
	b.add("TRES", joinSet(",", v.nodeTres(cpus, memory, float64(gpus)), "node="+itoa(len(p.Nodes))))
	return b
}
