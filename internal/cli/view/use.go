package view

import (
	"cmp"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"time"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/cli/client"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/protocol/convert"
	"github.com/allot/allot/internal/protocol/report"
)

// MeasuredAttempt is an attempt with what it used beside what it asked for.
type MeasuredAttempt struct {
	TimedAttempt
	Request requestView `json:"request"`
	Use     *useView    `json:"use"` // nil if it never began, was lost, or has only just begun
	Limits  limitsView  `json:"limits"`
	Fence   job.Fence   `json:"fence,omitzero"`
	Warning string      `json:"warning,omitempty"`

	id     string
	params []*allotv1.Param
}

type requestView struct {
	CPUs      report.Amount `json:"cpus"`
	Memory    resource.MiB  `json:"memory_mib,omitempty"`
	GPU       report.Amount `json:"gpu,omitempty"`
	GPUMemory resource.MiB  `json:"gpu_memory_mib,omitempty"` // on each card
}

type useView struct {
	CPUSeconds    float64      `json:"cpu_s"`
	MeanCPUs      float64      `json:"mean_cpus"`
	PeakMemory    resource.MiB `json:"peak_memory_mib,omitempty"`
	PeakGPUMemory resource.MiB `json:"peak_gpu_memory_mib,omitempty"`
	GPUPercent    *int         `json:"gpu_percent,omitempty"`
	GPUBusy       float64      `json:"gpu_busy_s,omitempty"`
	GPUIdle       float64      `json:"gpu_idle_s,omitempty"`
	GPUIdleFor    float64      `json:"gpu_idle_for_s,omitempty"`
}

type limitsView struct {
	CPUs   job.Enforcement `json:"cpus,omitempty"`
	Memory job.Enforcement `json:"memory,omitempty"`
	GPU    job.Enforcement `json:"gpu,omitempty"`
}

// NewMeasuredAttempts returns the views of some attempts of the job that was found.
func NewMeasuredAttempts(found *allotv1.GetJobResponse, attempts []*allotv1.Attempt) []MeasuredAttempt {
	return Map(attempts, func(a *allotv1.Attempt) MeasuredAttempt {
		asked, use := resourcesOf(found.GetSpec(), a), convert.UseFromAPI(a.GetUse())
		cpus, _ := resource.ParseAmount(cmp.Or(asked.GetCpus(), "1")) // the server has accepted it
		v := MeasuredAttempt{
			TimedAttempt: NewTimedAttempt(a), id: client.TaskOf(found.GetJob(), a).ID(), params: a.GetParams(), Warning: use.Warning, Fence: use.Fence,
			Request: requestView{CPUs: report.Amount(cpus), Memory: resource.MiB(asked.GetMemoryMib()), GPUMemory: use.GPUMemoryLimit},
			Limits:  limitsView{use.CPUs, use.Memory, use.GPU},
		}
		for _, grant := range v.Devices {
			if grant.Name == resource.GPU {
				v.Request.GPU += report.Amount(grant.Amount)
			}
		}
		if a.GetUse() != nil {
			length := cmp.Or(use.Age, cmp.Or(v.Ended, time.Now()).Sub(v.Started))
			mean := use.CPUTime.Seconds() / max(length, time.Millisecond).Seconds()
			v.Use = &useView{
				use.CPUTime.Seconds(), mean, use.PeakMemory, use.PeakGPUMemory, use.GPUPercent,
				use.GPUBusy.Seconds(), use.GPUIdle.Seconds(), use.GPUIdleFor.Seconds(),
			}
		}
		return v
	})
}

func resourcesOf(spec *allotv1.JobSpec, a *allotv1.Attempt) *allotv1.Resources {
	for _, stage := range spec.GetStages() {
		if stage.GetName() != a.GetStage() {
			continue
		}
		rank := a.GetTask()
		for _, role := range stage.GetRoles() {
			rank -= max(1, int64(role.GetTasks()))
			if rank < 0 {
				return role.GetResources()
			}
		}
		return stage.GetResources()
	}
	return nil
}

// WriteUse prints a table of what the attempts used. If advise is set, it suggests smaller shares of a
// GPU, which is sound only if these are all the attempts of an ended job.
func WriteUse(out io.Writer, attempts []MeasuredAttempt, advise bool) error {
	attempts = slices.DeleteFunc(slices.Clone(attempts), func(a MeasuredAttempt) bool { return a.Use == nil })
	if len(attempts) == 0 {
		return nil
	}
	header := []string{"USED BY", "CPU TIME", "CPUS", "PEAK MEMORY", "PEAK GPU MEMORY", "GPU BUSY", "GPU IDLE"}
	if !slices.ContainsFunc(attempts, func(a MeasuredAttempt) bool { return a.Request.GPU > 0 }) {
		header = header[:len(header)-3]
	}
	fmt.Fprintln(out)
	table := report.NewTable(out, header...)
	for _, a := range attempts {
		cpuTime, busy := fromSeconds(a.Use.CPUSeconds), "-"
		if a.Use.GPUPercent != nil {
			busy = strconv.Itoa(*a.Use.GPUPercent) + "%"
		}
		table.Row([]string{a.who(), report.Duration(cpuTime), a.cpus(), a.memory(), a.gpuMemory(), busy, a.Use.idle()}[:len(header)]...)
	}
	if err := table.Flush(); err != nil {
		return err
	}
	for _, a := range attempts {
		if a.Warning != "" {
			fmt.Fprintf(out, "warning for %s: %s\n", a.who(), report.Text(a.Warning))
		}
	}
	noteLacks(out, "for", attempts, func(a MeasuredAttempt) (name, lack string) { return a.who(), a.Fence.Lack })
	if advise {
		adviseShares(out, attempts)
	}
	return nil
}

func fromSeconds(seconds float64) time.Duration { return time.Duration(seconds * float64(time.Second)) }

func (u *useView) idle() string {
	switch all := report.Duration(fromSeconds(u.GPUIdle)); {
	case u.GPUIdleFor > 0:
		return fmt.Sprintf("%s in all, and for the last %s", all, report.Duration(fromSeconds(u.GPUIdleFor)))
	case u.GPUBusy+u.GPUIdle > 0:
		return all
	}
	return "-"
}

func (a MeasuredAttempt) who() string {
	if a.Attempt.Attempt > 1 {
		return fmt.Sprintf("task %s, attempt %d", WithParams(a.id, a.params), a.Attempt.Attempt)
	}
	return "task " + WithParams(a.id, a.params)
}

func (a MeasuredAttempt) cpus() string {
	return fmt.Sprintf("%.2f of %s, %s", a.Use.MeanCPUs, resource.Amount(a.Request.CPUs), a.Limits.CPUs)
}

func (a MeasuredAttempt) memory() string {
	if a.Request.Memory == 0 {
		return measuredMemory(a.Use.PeakMemory) + ", no limit"
	}
	return fmt.Sprintf("%s of %s, %s", measuredMemory(a.Use.PeakMemory), a.Request.Memory, a.Limits.Memory)
}

func (a MeasuredAttempt) gpuMemory() string {
	switch {
	case a.Request.GPU == 0:
		return "-"
	case a.Request.GPUMemory == 0:
		return fmt.Sprintf("%s, %s", measuredMemory(a.Use.PeakGPUMemory), a.Limits.GPU)
	case a.Use.PeakGPUMemory == 0:
		return fmt.Sprintf("- of %s, %s", measuredMemory(a.Request.GPUMemory), a.Limits.GPU)
	}
	return fmt.Sprintf("%s of %s (%.2f of a card), %s",
		measuredMemory(a.Use.PeakGPUMemory), measuredMemory(a.Request.GPUMemory), a.peakShare(), a.Limits.GPU)
}

// peakShare returns the fraction of a card's memory that the attempt used at its peak.
// Request.GPUMemory must not be zero.
func (a MeasuredAttempt) peakShare() float64 {
	return min(resource.Amount(a.Request.GPU), resource.One).Float() * float64(a.Use.PeakGPUMemory) / float64(a.Request.GPUMemory)
}

// adviseShares names each stage that succeeded in much less of a GPU than it asked for.
func adviseShares(out io.Writer, attempts []MeasuredAttempt) {
	const headroom, steps, worthwhile = 1.1, 20, 0.75
	var stages []string
	enough := map[string]float64{}
	for _, a := range attempts {
		if _, met := enough[a.Stage]; !met {
			stages = append(stages, a.Stage)
		}
		asked, need := resource.Amount(a.Request.GPU), math.Inf(1)
		if a.Outcome == job.OutcomeSucceeded && asked <= resource.One && a.Use.PeakGPUMemory > 0 && a.Request.GPUMemory > 0 {
			if share := math.Ceil(a.peakShare()*headroom*steps) / steps; share <= worthwhile*asked.Float() {
				need = share
			}
		}
		enough[a.Stage] = max(enough[a.Stage], need)
	}
	for _, stage := range stages {
		if share := enough[stage]; share < 1 {
			fmt.Fprintf(out, "stage %s: for its memory, --gpu %v would have done\n", report.Text(stage), share)
		}
	}
}
