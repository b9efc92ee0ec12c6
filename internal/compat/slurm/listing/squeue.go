package listing

import (
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/allot/allot/internal/compat/slurm/hostlist"
	"github.com/allot/allot/internal/compat/slurm/site"
)

// The formats of squeue: its default, and those of --long and --start.
const (
	QueueFormat      = "%.18i %.9P %.8j %.8u %.2t %.10M %.6D %R"
	QueueLongFormat  = "%.18i %.9P %.8j %.8u %.8T %.10M %.9l %.6D %R"
	QueueStartFormat = "%.18i %.9P %.8j %.8u %.2t %.19S %.6D %20Y %R"
)

const null = "(null)"

// inapplicable are the fields of squeue that allot has nothing for. A format that names one still works.
const inapplicable = `tres-per-job tres-per-task tres-per-socket tres-per-step tres-bind tres-freq cpus-per-tres mem-per-tres Deadline
	HetJobID HetJobOffset HetJobIDSet AccrueTime admin_comment system_comment AllocNodes AllocSID AssocID BoardsPerNode BurstBuffer
	BurstBufferState ClusterFeature Container DelayBoot DerivedEC LastSchedEval MCSLabel MinTime Network NTPerBoard NTPerCore NTPerSocket
	Origin OriginRaw PreemptTime Prefer Profile Reboot ReqSwitch ResizeTime SelectJobInfo SiblingsActive SiblingsActiveRaw SiblingsViable
	SiblingsViableRaw SPerBoard Wait4Switch`

// QueueFields returns the fields of squeue.
func (v *View) QueueFields() Fields[*Record] {
	var fields Fields[*Record]
	add := func(letter, names, header string, value func(*Record) string) {
		fields = append(fields, Field[*Record]{letter: letter, names: names, header: header, value: value})
	}
	fixed := func(letter, names, header, text string) { add(letter, names, header, constant[*Record](text)) }

	add("i", "JobArrayID", "JOBID", (*Record).ID)
	add("A", "JobID", "JOBID", func(r *Record) string { return itoa(r.Number()) })
	add("F", "ArrayJobID", "ARRAY_JOB_ID", func(r *Record) string { return itoa(r.Job.GetId()) })
	add("K", "ArrayTaskID", "ARRAY_TASK_ID", func(r *Record) string { return or(r.indexText(), "N/A") })
	add("j", "Name", "NAME", (*Record).Name)
	add("u", "UserName", "USER", func(r *Record) string { return r.Job.GetUser() })
	add("U", "UserID", "UID", v.uid)
	add("g", "GroupName", "GROUP", v.group)
	add("G", "GroupID", "GROUP", v.gid)
	add("a", "Account", "ACCOUNT", (*Record).Account)
	add("P", "Partition", "PARTITION", (*Record).Partition)
	add("q", "QOS", "QOS", (*Record).QOS)
	add("k", "Comment", "COMMENT", func(r *Record) string { return or(r.slurm().Comment, null) })
	add("Q", "PriorityLong", "PRIORITY", func(r *Record) string { return itoa(r.Job.GetPriority()) })
	add("p", "Priority", "PRIORITY", func(r *Record) string { return fmt.Sprintf("%16.14f", float64(r.Job.GetPriority())/math.MaxUint32) })
	add("y", "Nice", "NICE", func(r *Record) string { return itoa(r.nice()) })

	add("T", "State", "STATE", func(r *Record) string { return r.State.String() })
	add("t", "StateCompact", "ST", func(r *Record) string { return stateNames[r.State][1] })
	add("r", "Reason", "REASON", v.reason)
	add("R", "ReasonList", "NODELIST(REASON)", func(r *Record) string {
		if r.State == Pending || endReasons[r.State] != "" {
			return "(" + v.reason(r) + ")"
		}
		return r.nodeList()
	})
	add("E", "Dependency", "DEPENDENCY", func(r *Record) string { return or(r.dependency(), null) })
	add("", "exit_code ExitCode", "EXIT_CODE", func(r *Record) string { code, signal := r.ExitCode(); return itoa(code<<8 | signal) })
	add("", "RestartCnt", "RESTART_COUNT", func(r *Record) string { return itoa(r.Restarts) })
	add("", "Requeue", "REQUEUE", func(r *Record) string { return flag(!r.Stage.NoRequeue) })
	add("", "BatchFlag", "BATCH_FLAG", func(r *Record) string { return flag(r.HasScript()) })

	add("V", "SubmitTime", "SUBMIT_TIME", func(r *Record) string { return v.moment(r.Submitted(), "N/A") })
	add("", "EligibleTime", "ELIGIBLE_TIME", func(r *Record) string { return v.moment(r.eligible(), "N/A") })
	add("S", "StartTime", "START_TIME", func(r *Record) string { return v.moment(v.start(r), "N/A") })
	add("e", "EndTime", "END_TIME", func(r *Record) string { return v.moment(r.expectedEnd(), "N/A") })
	add("M", "TimeUsed", "TIME", func(r *Record) string { return shortClock(v.elapsed(r)) })
	add("l", "TimeLimit", "TIME_LIMIT", func(r *Record) string { return limitText(r, shortClock) })
	add("L", "TimeLeft", "TIME_LEFT", func(r *Record) string {
		return limitText(r, func(limit time.Duration) string { return shortClock(max(0, limit-v.elapsed(r))) })
	})
	add("", "PendingTime", "PENDING_TIME", func(r *Record) string {
		if r.Started().IsZero() {
			return itoa(v.Now.Unix() - r.Submitted().Unix())
		}
		return itoa(r.Started().Unix() - r.Submitted().Unix())
	})

	add("N", "NodeList Nodes", "NODELIST", (*Record).nodeList)
	add("B", "BatchHost", "EXEC_HOST", func(r *Record) string { return or(r.firstNode(), "n/a") })
	add("D", "NumNodes MaxNodes", "NODES", func(r *Record) string { return itoa(r.nodeCount()) })
	add("C", "NumCPUs MaxCPUs", "CPUS", func(r *Record) string { return itoa(r.cpus()) })
	add("", "NumTasks", "TASKS", func(r *Record) string { return itoa(r.taskCount()) })
	add("", "NTPerNode", "NTASKS_PER_NODE", func(r *Record) string { return itoa(r.slurm().TasksPerNode) })
	add("c", "MinCpus", "MIN_CPUS", func(r *Record) string { return itoa(r.minCPUs()) })
	add("", "cpus-per-task", "CPUS_PER_TASK", func(r *Record) string { return itoa(max(r.slurm().CPUsPerTask, 1)) })
	add("m", "MinMemory", "MIN_MEMORY", func(r *Record) string { return v.memory(r.perNode().Memory) })
	add("b", "tres-per-node Gres", "TRES_PER_NODE", func(r *Record) string { return or(r.gresPerNode(), "N/A") })
	add("", "tres-alloc tres", "TRES_ALLOC", v.tres)
	add("f", "Feature", "FEATURES", func(r *Record) string { return or(r.slurm().Constraint, null) })
	add("n", "ReqNodes", "REQ_NODES", func(r *Record) string { return hostlist.Compress(r.Stage.Nodes) })
	add("x", "ExcNodes", "EXC_NODES", func(r *Record) string { return hostlist.Compress(r.Stage.ExcludeNodes) })
	add("h", "OverSubscribe", "OVER_SUBSCRIBE", (*Record).oversubscribe)

	add("o", "Command", "COMMAND", func(r *Record) string { program, _, _ := strings.Cut(r.command(), " "); return or(program, null) })
	add("Z", "WorkDir", "WORK_DIR", func(r *Record) string { return or(r.Spec.Dir, null) })
	add("", "StdIn", "STDIN", (*Record).stdin)
	add("", "StdOut", "STDOUT", (*Record).stdout)
	add("", "StdErr", "STDERR", (*Record).stderr)

	fixed("", "Cluster", "CLUSTER", site.Cluster)
	fixed("Y", "SchedNodes", "SCHEDNODES", null)
	fixed("v", "Reservation", "RESERVATION", null)
	fixed("w", "WCKey", "WCKEY", null)
	fixed("W", "Licenses", "LICENSES", null)
	fixed("d", "MinTmpDisk", "MIN_TMP_DISK", "0")
	fixed("O", "Contiguous", "CONTIGUOUS", "0")
	fixed("H", "Sockets", "SOCKETS_PER_NODE", "*")
	fixed("I", "Cores", "CORES_PER_SOCKET", "*")
	fixed("J", "Threads", "THREADS_PER_CORE", "*")
	fixed("z", "SCT", "S:C:T", "*:*:*")
	fixed("X", "CoreSpec", "CORE_SPEC", "N/A")
	for name := range strings.FieldsSeq(inapplicable) {
		fixed("", name, strings.ToUpper(strings.ReplaceAll(name, "-", "_")), "N/A")
	}
	return fields
}

// start returns when r began or, if it waits, when it is expected to.
func (v *View) start(r *Record) time.Time {
	if r.State != Pending {
		return r.Started()
	}
	likely := v.likelyStart(r)
	if likely.IsZero() && r.Spec.NotBefore.After(v.Now) {
		return r.Spec.NotBefore
	}
	return likely
}

func (r *Record) nice() int64 {
	if r.Spec.Priority == nil {
		return 0
	}
	return -int64(r.Job.GetPriority())
}

func (r *Record) minCPUs() int { return max(r.slurm().CPUsPerTask, 1) * max(r.slurm().TasksPerNode, 1) }

func (r *Record) oversubscribe() string {
	if r.Stage.Exclusive {
		return "NO"
	}
	return "OK"
}
