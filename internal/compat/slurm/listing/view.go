package listing

import (
	"cmp"
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ncruces/go-strftime"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/compat/slurm/filename"
	"github.com/allot/allot/internal/compat/slurm/hostlist"
	"github.com/allot/allot/internal/compat/slurm/site"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/protocol/convert"
)

// View is what a listing needs beside its records.
type View struct {
	Now        time.Time
	TimeFormat string // SLURM_TIME_FORMAT
	Unit       string // of all sizes: K, M, G, T or P; empty for the largest that is exact
	// Explain says why a job waits. It is called only for a format that shows that, and may return nothing.
	Explain func(job int64) []*allotv1.Wait
	// Estimate is like Explain, and gives each wait its estimate. It is called only for a format that shows a start.
	Estimate func(job int64) []*allotv1.Wait
	// Account returns a user's uid, gid and group, as far as this machine knows them.
	Account func(user string) (uid, gid, group string)
}

func (v *View) wait(r *Record) *allotv1.Wait { return r.waitAmong(v.Explain(r.Job.GetId())) }

// likelyStart returns when a pending r is likely to start, or the zero time. Only the next task of a stage has an estimate.
func (v *View) likelyStart(r *Record) time.Time {
	if r.InLine {
		return time.Time{}
	}
	return convert.TimeFromAPI(r.waitAmong(v.Estimate(r.Job.GetId())).GetEstimate().GetStartTime())
}

func (r *Record) waitAmong(waits []*allotv1.Wait) *allotv1.Wait {
	if i := slices.IndexFunc(waits, func(w *allotv1.Wait) bool { return w.GetStage() == r.Stage.Name }); i >= 0 {
		return waits[i]
	}
	return nil
}

func (v *View) uid(r *Record) string   { uid, _, _ := v.Account(r.Job.GetUser()); return uid }
func (v *View) gid(r *Record) string   { _, gid, _ := v.Account(r.Job.GetUser()); return gid }
func (v *View) group(r *Record) string { _, _, group := v.Account(r.Job.GetUser()); return group }

// moment formats a time, or returns absent for the zero time.
func (v *View) moment(t time.Time, absent string) string {
	t = t.In(v.Now.Location())
	switch {
	case t.IsZero():
		return absent
	case strings.Contains(v.TimeFormat, "%"):
		return strftime.Format(v.TimeFormat, t)
	}
	return t.Format("2006-01-02T15:04:05")
}

// Submitted returns when r was submitted.
func (r *Record) Submitted() time.Time { return convert.TimeFromAPI(r.Job.GetSubmitTime()) }

func (r *Record) eligible() time.Time {
	if r.Spec.NotBefore.After(r.Submitted()) {
		return r.Spec.NotBefore
	}
	return r.Submitted()
}

// Started returns when r's latest run began, or the zero time.
func (r *Record) Started() time.Time {
	if len(r.Attempts) == 0 {
		return time.Time{}
	}
	return convert.TimeFromAPI(r.Attempts[0].GetStartTime())
}

// Ended returns when r ended. It is the zero time if it has not, or if it never ran and its array goes on.
func (r *Record) Ended() time.Time {
	switch {
	case !r.State.Ended():
		return time.Time{}
	case len(r.Attempts) == 0:
		return convert.TimeFromAPI(r.Job.GetEndTime())
	}
	return convert.TimeFromAPI(r.Attempts[0].GetEndTime())
}

// Limit returns r's time limit, or zero for none.
func (r *Record) Limit() time.Duration {
	if updated := r.Job.GetTime(); updated != nil {
		return updated.AsDuration()
	}
	return r.Stage.Time
}

// expectedEnd returns when r ended, or when it must.
func (r *Record) expectedEnd() time.Time {
	if r.State.Ended() || r.Limit() == 0 || r.Started().IsZero() {
		return r.Ended()
	}
	return r.Started().Add(r.Limit())
}

func (v *View) elapsed(r *Record) time.Duration {
	if r.Started().IsZero() {
		return 0
	}
	return max(0, time.Duration(cmp.Or(r.Ended(), v.Now).Unix()-r.Started().Unix())*time.Second)
}

// clock formats a duration as [D-]HH:MM:SS.
func clock(d time.Duration) string {
	s := int64(d / time.Second)
	text := fmt.Sprintf("%02d:%02d:%02d", s/3600%24, s/60%60, s%60)
	if days := s / 86400; days > 0 {
		return fmt.Sprint(days, "-", text)
	}
	return text
}

// shortClock formats a duration as squeue does, with no leading zeros or hours.
func shortClock(d time.Duration) string {
	if d >= 24*time.Hour {
		return clock(d)
	}
	return strings.TrimPrefix(strings.TrimPrefix(clock(d), "00:"), "0")
}

func limitText(r *Record, format func(time.Duration) string) string {
	if r.Limit() == 0 {
		return "UNLIMITED"
	}
	return format(r.Limit())
}

const units = "KMGTP"

// ParseUnit reads the value of sacct's --units.
func ParseUnit(text string) (string, error) {
	if unit := strings.ToUpper(text); len(unit) == 1 && strings.Contains(units, unit) {
		return unit, nil
	}
	return "", fmt.Errorf("%q is not one of K, M, G, T and P", text)
}

func (v *View) memory(size resource.MiB) string {
	switch {
	case size == 0:
		return "0"
	case v.Unit != "":
		scaled := float64(size) * math.Pow(1024, float64(1-strings.Index(units, v.Unit)))
		return strings.TrimSuffix(fmt.Sprintf("%.2f", scaled), ".00") + v.Unit
	}
	return strings.TrimSuffix(size.String(), "i")
}

func itoa[N ~int | ~int32 | ~int64](n N) string { return strconv.FormatInt(int64(n), 10) }

// Name returns r's name.
func (r *Record) Name() string { return r.Job.GetName() }

// Partition returns the name of r's partition.
func (r *Record) Partition() string {
	return cmp.Or(r.slurm().Partition, site.PartitionName(r.Stage.Partition))
}

// Account returns the account that stands for r's queue, which is never one that was passed over.
func (r *Record) Account() string { return site.AccountName(r.Job.GetQueue()) }

// HasAccount reports whether r is in the account's queue, or was submitted with that name.
func (r *Record) HasAccount(name string) bool {
	return name == r.Account() || name == r.slurm().Account
}

// QOS returns the quality of service that r was submitted with.
func (r *Record) QOS() string { return cmp.Or(r.slurm().QOS, site.DefaultQOS) }

// RunsOn reports whether r has, or had, one of some nodes.
func (r *Record) RunsOn(nodes []string) bool {
	return slices.ContainsFunc(r.nodes(), func(name string) bool { return slices.Contains(nodes, name) })
}

func (r *Record) nodeList() string { return hostlist.Compress(r.nodes()) }

func (r *Record) firstNode() string {
	if len(r.Attempts) == 0 {
		return ""
	}
	return r.Attempts[0].GetNode()
}

func (r *Record) nodeCount() int {
	if r.Stage.Gang {
		return cmp.Or(len(r.nodes()), r.Stage.Tasks())
	}
	return 1
}

func (r *Record) taskCount() (tasks int) {
	for _, n := range r.slurm().TasksOnNodes(r.nodeCount()) {
		tasks += n
	}
	return tasks
}

// perNode returns what r asks of its first node.
func (r *Record) perNode() resource.Request { return r.Stage.RoleOf(0).Resources }

// total returns what r asks of all its nodes together.
func (r *Record) total() resource.Vector {
	if !r.Stage.Gang {
		return r.perNode().Vector()
	}
	total := resource.Vector{}
	for _, role := range r.Stage.AllRoles() {
		for name, amount := range role.Resources.Vector() {
			total.Add(name, amount*resource.Amount(role.Tasks))
		}
	}
	return total
}

func wholes(amount resource.Amount) int { return int(math.Ceil(amount.Float())) }

func (r *Record) cpus() int { return wholes(r.total()[resource.CPUs]) }

// tres lists what r asks for in all, as Slurm's trackable resources.
func (v *View) tres(r *Record) string {
	total := r.total()
	parts := []string{"cpu=" + itoa(r.cpus()), "", "node=" + itoa(r.nodeCount()), "billing=" + itoa(r.cpus())}
	for _, name := range total.Names() {
		if name == resource.Memory {
			parts[1] = "mem=" + v.memory(resource.MiB(total[name]))
		} else if name.IsDevice() {
			parts = append(parts, fmt.Sprintf("gres/%s=%s", name, total[name]))
		}
	}
	return joinSet(",", parts...)
}

func (r *Record) gresPerNode() string {
	var parts []string
	for _, d := range r.perNode().Devices {
		parts = append(parts, fmt.Sprintf("gres:%s:%s", d.Name, d.Amount))
	}
	return strings.Join(parts, ",")
}

// dependency returns what r still waits for.
func (r *Record) dependency() string {
	if r.Job.GetStartTime() != nil || r.State != Pending {
		return ""
	}
	kinds := map[job.Event]string{
		job.OnSuccess: "afterok", job.OnFailure: "afternotok", job.OnEnd: "afterany", job.OnStart: "after", job.OnEachSuccess: "aftercorr",
	}
	var parts []string
	for _, d := range r.Spec.Conditions() {
		if d.Element != nil {
			d.Job += job.ID(*d.Element)
		}
		parts = append(parts, fmt.Sprintf("%s:%d(unfulfilled)", kinds[d.On], d.Job))
	}
	if r.Spec.Singleton {
		parts = append(parts, "singleton(unfulfilled)")
	}
	if r.Spec.AnyDependency {
		return strings.Join(parts, "?")
	}
	return strings.Join(parts, ",")
}

// command returns the script's path, or nothing for one that had none. Scripts look for themselves there.
func (r *Record) command() string {
	command := r.Stage.RoleOf(0).Command
	if len(command) == 0 || r.Stage.Slurm != nil && r.slurm().Output != "" && !filepath.IsAbs(command[0]) {
		return ""
	}
	return strings.Join(command, " ")
}

// file returns the path that a pattern gives for r.
func (r *Record) file(pattern string) string {
	if pattern == "" {
		return ""
	}
	values := filename.Values{
		Job: r.Number(), ArrayJob: r.Job.GetId(), Index: filename.NoIndex, Step: filename.BatchStep, Node: r.firstNode(), User: r.Job.GetUser(), JobName: r.Name(),
	}
	if r.InArray() && !r.Grouped {
		values.Index = int64(r.Indices[0].First)
	}
	path := filename.Expand(pattern, values)
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(r.Spec.Dir, path)
}

func (r *Record) stdin() string  { return r.file(or(r.slurm().Input, "/dev/null")) }
func (r *Record) stdout() string { return r.file(r.slurm().Output) }
func (r *Record) stderr() string { return r.file(or(r.slurm().Error, r.slurm().Output)) }

func (r *Record) exitText() string {
	code, signal := r.ExitCode()
	return itoa(code) + ":" + itoa(signal)
}

// HasScript reports whether sbatch submitted r.
func (r *Record) HasScript() bool { return r.slurm().Output != "" }

func flag(on bool) string {
	if on {
		return "1"
	}
	return "0"
}
