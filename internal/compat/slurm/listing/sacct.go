package listing

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/allot/allot/internal/compat/slurm/site"
	"github.com/allot/allot/internal/model/resource"
)

// The formats of sacct: its default, and those of --brief and --long.
const (
	AccountingFormat      = "JobID,JobName,Partition,Account,AllocCPUS,State,ExitCode"
	AccountingBriefFormat = "JobID,State,ExitCode"
	AccountingLongFormat  = "JobID,JobIDRaw,JobName,Partition,MaxRSS,MaxRSSNode,NTasks,AllocCPUS,Elapsed,State,ExitCode,ReqMem,ReqTRES,AllocTRES"
)

// unmeasured are the fields of sacct that allot has nothing for. They are empty, as they are in a Slurm
// that gathers no such figures.
const unmeasured = `AdminComment AssocID AveCPU AveCPUFreq AveDiskRead AveDiskWrite AvePages AveRSS AveVMSize BlockID ConsumedEnergy
	ConsumedEnergyRaw Container DBIndex Extra FailedNode Flags Layout Licenses MaxDiskRead MaxDiskReadNode MaxDiskReadTask MaxDiskWrite
	MaxDiskWriteNode MaxDiskWriteTask MaxPages MaxPagesNode MaxPagesTask MaxRSSTask MaxVMSize MaxVMSizeNode MaxVMSizeTask McsLabel MinCPU
	MinCPUNode MinCPUTask QOSRAW ReqCPUFreq ReqCPUFreqGov ReqCPUFreqMax ReqCPUFreqMin Reservation ReservationId SubmitLine Suspended
	SystemComment SystemCPU TRESUsageInAve TRESUsageInMax TRESUsageInMaxNode TRESUsageInMaxTask TRESUsageInMin TRESUsageInMinNode
	TRESUsageInMinTask TRESUsageInTot TRESUsageOutAve TRESUsageOutMax TRESUsageOutMaxNode TRESUsageOutMaxTask TRESUsageOutMin
	TRESUsageOutMinNode TRESUsageOutMinTask TRESUsageOutTot UserCPU WCKey WCKeyID`

// AccountingFields returns the fields of sacct, in the order of their names.
func (v *View) AccountingFields() Fields[*Record] {
	var fields Fields[*Record]
	add := func(names string, width int, value func(*Record) string) {
		header, _, _ := strings.Cut(names, " ")
		fields = append(fields, Field[*Record]{names: names, header: header, width: width, value: value})
	}
	// either adds a field that differs between a job and its script's step. A nil value is empty.
	either := func(names string, width int, ofJob, ofStep func(*Record) string) {
		add(names, width, func(r *Record) string {
			if r.Batch && ofStep != nil {
				return ofStep(r)
			} else if !r.Batch && ofJob != nil {
				return ofJob(r)
			}
			return ""
		})
	}
	number := func(r *Record) string { return itoa(r.Number()) }
	either("JobID", -12, (*Record).ID, func(r *Record) string { return r.ID() + ".batch" })
	either("JobIDRaw", -12, number, func(r *Record) string { return number(r) + ".batch" })
	either("JobName", 10, (*Record).Name, constant[*Record]("batch"))
	either("User", 9, func(r *Record) string { return r.Job.GetUser() }, nil)
	either("UID", 6, v.uid, nil)
	either("Group", 9, v.group, nil)
	either("GID", 6, v.gid, nil)
	either("Partition", 10, (*Record).Partition, nil)
	either("QOS", 10, (*Record).QOS, nil)
	either("Priority", 10, func(r *Record) string { return itoa(r.Job.GetPriority()) }, nil)
	either("Comment", 14, func(r *Record) string { return r.slurm().Comment }, nil)
	either("Constraints", 19, func(r *Record) string { return r.slurm().Constraint }, nil)
	either("WorkDir", 20, func(r *Record) string { return r.Spec.Dir }, nil)
	either("StdIn", 20, (*Record).stdin, nil)
	either("StdOut", 20, (*Record).stdout, nil)
	either("StdErr", 20, (*Record).stderr, nil)
	add("Account", 10, (*Record).Account)
	add("Cluster", 10, constant[*Record](site.Cluster))

	either("State", 10, func(r *Record) string { return r.Accounted().String() }, func(r *Record) string {
		if state := r.Accounted(); !slices.Contains([]State{Timeout, NodeFail, Preempted, Requeued}, state) {
			return state.String()
		}
		return Cancelled.String()
	})
	either("ExitCode", 8, func(r *Record) string {
		if code, _ := r.ExitCode(); r.State != OutOfMemory {
			return itoa(code) + ":0"
		}
		return r.exitText()
	}, (*Record).exitText)
	either("DerivedExitCode", 15, constant[*Record]("0:0"), nil)
	either("Reason", 22, v.reason, nil)
	either("Restarts", 8, func(r *Record) string { return itoa(r.Restarts) }, nil)

	add("Submit", 19, func(r *Record) string { return v.moment(r.Submitted(), "Unknown") })
	add("Eligible", 19, func(r *Record) string { return v.moment(r.eligible(), "Unknown") })
	add("Start", 19, func(r *Record) string { return v.moment(r.Started(), "Unknown") })
	add("End", 19, func(r *Record) string { return v.moment(r.Ended(), "Unknown") })
	add("Elapsed", 10, func(r *Record) string { return clock(v.elapsed(r)) })
	add("ElapsedRaw", 10, func(r *Record) string { return itoa(v.elapsed(r) / time.Second) })
	either("Timelimit", 10, func(r *Record) string { return limitText(r, clock) }, nil)
	either("TimelimitRaw", 10, func(r *Record) string {
		return limitText(r, func(d time.Duration) string { return itoa(d / time.Minute) })
	}, nil)
	either("Planned Reserved", 10, func(r *Record) string { return clock(v.waited(r)) }, nil)
	either("PlannedCPU ResvCPU", 10, func(r *Record) string { return clock(v.waited(r) * time.Duration(r.cpus())) }, nil)
	either("PlannedCPURAW ResvCPURAW", 13, func(r *Record) string { return itoa(v.waited(r) / time.Second * time.Duration(r.cpus())) }, nil)
	add("CPUTime", 10, func(r *Record) string { return clock(v.elapsed(r) * time.Duration(r.cpus())) })
	add("CPUTimeRAW", 10, func(r *Record) string { return itoa(v.elapsed(r) / time.Second * time.Duration(r.cpus())) })
	add("TotalCPU", 10, (*Record).totalCPU)

	cpus, nodes := func(r *Record) string { return itoa(r.cpus()) }, func(r *Record) string { return itoa(r.nodeCount()) }
	firstCPUs := func(r *Record) string { return itoa(wholes(r.perNode().CPUs)) }
	for name, width := range map[string]int{"AllocCPUS": 10, "NCPUS": 10, "ReqCPUS": 8} {
		either(name, width, cpus, firstCPUs)
	}
	for name, width := range map[string]int{"AllocNodes": 10, "NNodes": 8, "ReqNodes": 8} {
		either(name, width, nodes, constant[*Record]("1"))
	}
	either("NodeList", 15, func(r *Record) string { return or(r.nodeList(), "None assigned") }, (*Record).firstNode)
	either("NTasks", 8, nil, constant[*Record]("1"))
	either("ReqMem", 10, func(r *Record) string { return v.memory(resource.MiB(r.total()[resource.Memory])) }, nil)
	either("ReqTRES", 10, v.tres, nil)
	add("AllocTRES", 10, func(r *Record) string {
		if len(r.Attempts) == 0 {
			return ""
		}
		return v.tres(r)
	})
	either("MaxRSS", 10, nil, func(r *Record) string {
		peak, _ := r.peakMemory()
		return (&View{Unit: or(v.Unit, "K")}).memory(resource.MiB(peak))
	})
	either("MaxRSSNode", 10, nil, func(r *Record) string { _, node := r.peakMemory(); return node })

	for name := range strings.FieldsSeq(unmeasured) {
		either(name, max(10, len(name)), nil, nil)
	}
	slices.SortFunc(fields, func(a, b Field[*Record]) int {
		return strings.Compare(strings.ToLower(a.header), strings.ToLower(b.header))
	})
	return fields
}

func (v *View) waited(r *Record) time.Duration {
	for _, until := range []time.Time{r.Started(), r.Ended()} {
		if !until.IsZero() {
			return max(0, until.Sub(r.eligible()))
		}
	}
	return max(0, v.Now.Sub(r.eligible()))
}

func (r *Record) totalCPU() string {
	var total time.Duration
	for _, attempt := range r.Attempts {
		total += attempt.GetUse().GetCpuTime().AsDuration()
	}
	if total == 0 || total >= time.Hour {
		return clock(total)
	}
	return fmt.Sprintf("%s.%03d", strings.TrimPrefix(clock(total), "00:"), total.Milliseconds()%1000)
}

func (r *Record) peakMemory() (mib int64, node string) {
	for _, attempt := range r.Attempts {
		if peak := attempt.GetUse().GetPeakMemoryMib(); peak > mib {
			mib, node = peak, attempt.GetNode()
		}
	}
	return mib, node
}

// TextFields returns fields for sacctmgr's tables, whose rows are maps from a field's name.
func TextFields(widths map[string]int) (fields Fields[map[string]string]) {
	for name, width := range widths {
		fields = append(fields, Field[map[string]string]{names: name, header: name, width: width, value: func(row map[string]string) string { return row[name] }})
	}
	slices.SortFunc(fields, func(a, b Field[map[string]string]) int { return strings.Compare(a.names, b.names) })
	return fields
}
