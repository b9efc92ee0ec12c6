package scenario

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/allot/allot/internal/base/sheet"
	"github.com/allot/allot/internal/config/jobfile"
	"github.com/allot/allot/internal/config/yamlkeys"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/resource"
)

const (
	traceExtension = ".csv"
	milli          = resource.One / 1000
	maxCPUMilli    = int(resource.MaxNodeCPUs / milli)
	itpMemberGPUs  = 8
)

// traceFormat is a kind of CSV file from a public trace.
type traceFormat struct {
	name         string
	columns      []string // those that it must have
	alternatives bool     // several files of this kind in one folder are alternatives, not parts of one trace
	read         func(*scenarioReader, *row)
}

var traceFormats = []*traceFormat{
	{"Alibaba node list", []string{"sn", "cpu_milli", "memory_mib", "gpu", "model"}, true, (*scenarioReader).readAlibabaNode},
	{"Alibaba pod list", []string{"name", "cpu_milli", "memory_mib", "num_gpu", "gpu_milli"}, true, (*scenarioReader).readAlibabaPod},
	{"Microsoft ITP trace", []string{"job_id", "submission_time", "duration", "num_gpu"}, false, (*scenarioReader).readITPJob},
}

// newTraceSheet returns the table in text, whose header is the row with the most columns of any trace.
func newTraceSheet(text []byte) *sheet.Sheet {
	known := map[string]bool{}
	for _, format := range traceFormats {
		for _, column := range format.columns {
			known[yamlkeys.Fold(column)] = true
		}
	}
	return sheet.New(text, func(name string) bool { return known[yamlkeys.Fold(name)] })
}

// recogniseTrace returns the format whose columns text's header has.
func recogniseTrace(text []byte) (*traceFormat, error) {
	table := newTraceSheet(text)
	header := yamlkeys.Each(table.Header, yamlkeys.Fold)
	var expected []string
	for _, format := range traceFormats {
		if !slices.ContainsFunc(format.columns, func(column string) bool { return !slices.Contains(header, yamlkeys.Fold(column)) }) {
			return format, nil
		}
		expected = append(expected, fmt.Sprintf("%s (%s)", strings.Join(format.columns, ","), format.name))
	}
	return nil, fmt.Errorf("the row %.80q is not the header of a trace: it needs the columns %s",
		strings.Join(table.Header, string(table.Separator)), strings.Join(expected, " or "))
}

func (r *scenarioReader) readTrace(in input) error {
	src := yamlkeys.NewSource(in.path, MaxBytes)
	readRows(src, newTraceSheet(in.text), func(row *row) { in.format.read(r, row) })
	return src.Err()
}

func (r *scenarioReader) readAlibabaNode(row *row) {
	node := Node{Until: Never}
	node.Name = row.name("sn")
	node.Capacity = resource.Capacity{
		CPUs:    resource.Amount(row.integer("cpu_milli", maxCPUMilli)) * milli,
		Memory:  resource.MiB(row.integer("memory_mib", int(resource.MaxNodeMemory))),
		Devices: numberedDevices(resource.GPU, row.integer("gpu", resource.MaxNodeDevices), row.text("model")),
	}
	if !row.failed {
		row.fail(r.addNode(node))
	}
}

func (r *scenarioReader) readAlibabaPod(row *row) {
	stage := job.NewStage(jobfile.DefaultStageName)
	stage.Resources.CPUs = resource.Amount(row.integer("cpu_milli", maxCPUMilli)) * milli
	stage.Resources.Memory = resource.MiB(row.integer("memory_mib", int(resource.MaxNodeMemory)))
	gpus, share := row.integer("num_gpu", resource.MaxNodeDevices), resource.Amount(row.integer("gpu_milli", 1000))*milli
	if !row.failed && (gpus > 0 && share == 0 || gpus > 1 && share < resource.One) {
		row.fail(errors.New("gpu_milli must be above 0 for one GPU, and 1000 for several"))
	}
	stage.Resources = stage.Resources.WithDevice(resource.GPU, resource.Amount(gpus)*share)
	for model := range strings.SplitSeq(row.text("gpu_spec"), "|") {
		model = strings.TrimSpace(model)
		if gpus > 0 && model != "" {
			stage.GPUModels = append(stage.GPUModels, model)
		}
	}
	slices.Sort(stage.GPUModels)
	stage.GPUModels = slices.Compact(stage.GPUModels)
	name := row.name("name")
	if at, runs := alibabaPodTimes(row); !row.failed {
		r.addTraceJob(row, name, stage, at, runs)
	}
}

// alibabaPodTimes returns when a pod came and how long it ran. One that was never
// scheduled runs for as long as it existed, and one without times for ever.
func alibabaPodTimes(row *row) (at, runs time.Duration) {
	if row.has("creation_time") {
		at = row.seconds("creation_time")
	}
	if row.text("deletion_time") == "" {
		return at, Never
	}
	start := at
	if row.text("scheduled_time") != "" {
		start = row.seconds("scheduled_time")
	}
	runs = row.seconds("deletion_time") - start
	if runs < 0 && !row.failed {
		row.fail(errors.New("deletion_time is before the pod began"))
	}
	return at, runs
}

func (r *scenarioReader) readITPJob(row *row) {
	stage := job.NewStage(jobfile.DefaultStageName)
	request := func(gpus int) resource.Request {
		return job.DefaultRequest().WithDevice(resource.GPU, resource.Whole(gpus))
	}
	gpus := row.integer("num_gpu", itpMemberGPUs*job.MaxGangMembers)
	switch members, rest := gpus/itpMemberGPUs, gpus%itpMemberGPUs; {
	case gpus <= itpMemberGPUs:
		stage.Resources = request(gpus)
	case rest == 0:
		stage.Gang, stage.Sweep.Count, stage.Resources = true, members, request(itpMemberGPUs)
	default:
		stage.Gang, stage.Roles = true, []job.Role{
			{Name: "full", Tasks: members, Resources: request(itpMemberGPUs)},
			{Name: "rest", Tasks: 1, Resources: request(rest)},
		}
	}
	name, at, runs := row.name("job_id"), row.seconds("submission_time"), row.seconds("duration")
	if !row.failed {
		r.addTraceJob(row, name, stage, at, runs)
	}
}

// addTraceJob adds a job of one stage, whose user is named after the trace's file.
func (r *scenarioReader) addTraceJob(row *row, name string, stage job.Stage, at, runs time.Duration) {
	spec := &job.Spec{Name: name, Stages: []job.Stage{stage}}
	row.fail(spec.Validate())
	r.Jobs = append(r.Jobs, Job{
		Spec: spec,
		At:   at,
		User: jobfile.FileStem(row.src.Name),
		Runs: [][]Runs{slices.Repeat([]Runs{{runs}}, len(stage.AllRoles()))},
	})
}
