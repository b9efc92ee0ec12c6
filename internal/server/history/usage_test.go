package history

import (
	"testing"
	"time"

	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/protocol/report"
	"github.com/allot/allot/internal/server/store"
)

type row struct {
	Group
	Jobs, Attempts     int
	GPUHours, CPUHours float64
	Waits              report.Spread
}

func rowOf(s *Sum) row {
	return row{s.Group, s.Jobs, s.Attempts, s.GPU, s.CPU, s.Waits.Spread()}
}

func (p *past) usage(since, until float64) (rows []row, total row) {
	period := Period{at(since), at(until)}
	usage := NewUsage(period, func(g Group) Group { return Group{User: g.User, Queue: g.Queue} })
	p.walk(period, usage)
	for _, sum := range usage.Sums() {
		rows = append(rows, rowOf(sum))
	}
	return rows, rowOf(usage.Total())
}

func minutes(count int, mean, median, p95, most time.Duration) report.Spread {
	return report.Spread{Count: count, Mean: mean * time.Minute, Median: median * time.Minute, P95: p95 * time.Minute, Max: most * time.Minute}
}

func TestHours(t *testing.T) { testHours(t, newPast(t)) }

func testHours(t *testing.T, p *past) {
	p.job("{user: ada, resources: {gpu: 2, cpus: 4}}", "root.a", 0, 300)
	p.ran(0, 0, 0, 300, 1, 1)
	p.job("{user: ada, resources: {gpu_memory: 10Gi, fpga: 1}}", "root.b", 60, 120)
	share := p.ran(0, 0, 90, 120, 0.25)
	share.Devices = append(share.Devices, resource.Grant{Name: "fpga", Amount: resource.One})
	p.job("{user: bo, resources: {gpu: 0.5}}", "root.a", 120, running)
	p.ran(0, 0, 120, running, 0.5)
	p.job("{user: early}", "root.a", 0, 60)
	p.ran(0, 0, 0, 60)
	p.job("{user: renewed}", "root.a", 500, 510) // by a retry
	p.ran(0, 0, 170, 176).Outcome = job.OutcomeFailed
	p.ran(0, 0, 500, 510).Number = 2
	p.job("{user: never}", "root.a", 70, 80)
	p.save()

	rows, total := p.usage(60, 180)
	same(t, "rows", []row{
		{Group{User: "ada", Queue: "root.a"}, 1, 1, 4, 8, report.Spread{}},
		{Group{User: "ada", Queue: "root.b"}, 1, 1, 0.125, 0.5, minutes(1, 30, 30, 30, 30)},
		{Group{User: "bo", Queue: "root.a"}, 1, 1, 0.5, 1, minutes(1, 0, 0, 0, 0)},
		{Group{User: "renewed", Queue: "root.a"}, 1, 1, 0, 0.1, minutes(1, 0, 0, 0, 0)},
	}, rows)
	same(t, "total", row{Group{}, 4, 4, 4.625, 9.6, minutes(3, 10, 0, 30, 30)}, total)

	_, whole := p.usage(0, nowMinute)
	same(t, "GPU-hours so far", 10+0.125+4, whole.GPUHours)
	for _, cut := range []float64{60, 90, 100, 120, 300} {
		_, first := p.usage(0, cut)
		_, second := p.usage(cut, nowMinute)
		same(t, "two periods' hours", whole.GPUHours, first.GPUHours+second.GPUHours)
		same(t, "two periods' waits", whole.Waits.Count, first.Waits.Count+second.Waits.Count)
	}
}

func TestAWaitBeginsWhenOnlyRoomIsMissing(t *testing.T) {
	p := newPast(t)
	p.job("{user: stages, stages: [{name: a, tasks: 2}, {name: b, after: [a], gang: true, tasks: 2}]}", "q", 0, 100)
	p.ran(0, 0, 1, 50)
	p.ran(0, 1, 2, 20).Outcome = job.OutcomeEvicted
	p.ran(0, 1, 30, 40).Number = 2
	p.ran(1, 0, 56, 100)
	p.ran(1, 1, 56, 100)
	p.job("{user: then}", "q", 10, 200).Spec.AfterJobs = []job.ID{1}
	p.ran(0, 0, 107, 200)
	p.save()

	rows, _ := p.usage(0, nowMinute)
	same(t, "of stages", minutes(3, 3, 2, 6, 6), rows[0].Waits)
	same(t, "after a job", minutes(1, 7, 7, 7, 7), rows[1].Waits)

	expect.OK(t, p.store.Expire(at(150)))
	rows, _ = p.usage(0, nowMinute)
	same(t, "after the first job's removal", []row{{Group{User: "then", Queue: "q"}, 1, 1, 0, 1.55, report.Spread{}}}, rows)
}

func TestAWalkInSteps(t *testing.T) { testAWalkInSteps(t, newPast(t)) }

func testAWalkInSteps(t *testing.T, p *past) {
	for range 250 {
		p.job("{}", "q", 0, 60)
		p.ran(0, 0, 0, 60, 1)
	}
	p.job("{tasks: 7000}", "q", 0, 60)
	for ordinal := range 7000 {
		p.ran(0, ordinal, 0, 30, 1)
	}
	p.job("{}", "q", 0, 60)
	p.ran(0, 0, 0, 60, 1)
	p.save()
	period := Period{at(0), at(60)}
	usage := NewUsage(period, func(Group) Group { return Group{} })
	same(t, "steps", 3, p.walk(period, usage))
	same(t, "total", row{Group{}, 252, 7251, 3751, 3751, report.Spread{Count: 7251}}, rowOf(usage.Total()))
}

func BenchmarkUsage(b *testing.B) {
	for name, size := range map[string]struct{ jobs, tasks int }{"one job": {1, 200_000}, "jobs of one task": {20_000, 1}} {
		b.Run(name, func(b *testing.B) {
			p := newPast(b)
			for range size.jobs {
				p.job("{}", "q", 0, 60).Spec.Stages[0].Sweep.Count = size.tasks
				for ordinal := range size.tasks {
					p.ran(0, ordinal, 0, 30, 1)
				}
			}
			p.save()
			for b.Loop() {
				p.usage(0, 60)
			}
			b.ReportMetric(float64(b.N*len(p.Attempts))/b.Elapsed().Seconds(), "attempts/s")
		})
	}
}

func TestTheTimeBeforeARetryIsNoWait(t *testing.T) {
	p := newPast(t)
	p.job("{user: ada, tasks: 2}", "root.a", 0, 310).Retried = at(300)
	p.ran(0, 0, 2, 10)
	p.ran(0, 1, 302, 310)
	p.save()
	_, total := p.usage(0, 400)
	same(t, "waits", minutes(2, 2, 2, 2, 2), total.Waits)
}

func TestSumsOutliveJobs(t *testing.T) { testSumsOutliveJobs(t, newPast(t)) }

func testSumsOutliveJobs(t *testing.T, p *past) {
	const day = 24 * 60
	p.job("{user: ada, resources: {gpu: 2, cpus: 4}}", "root.a", 0, 2*day+60)
	p.ran(0, 0, day-60, 2*day+60, 1, 1).Use = job.Use{GPUBusy: 13 * time.Hour, GPUIdle: 390 * time.Minute}
	p.job("{user: ada, tasks: 700}", "root.a", 0, 60) // more than one step of a purge
	for ordinal := range 700 {
		p.ran(0, ordinal, 0, 60, 0.5)
	}
	p.job("{user: bo}", "root.b", 0, 0)
	p.ran(0, 0, 0, 0)
	p.save()

	type daily struct {
		User string
		Day  int
		store.Hours
	}
	sum := func(since, until float64) (days []daily, total *Sum, estimated bool) {
		period := Period{at(since), at(until)}
		usage := NewUsage(period, func(g Group) Group { return g })
		p.walk(period, usage)
		estimated = expect.Value(usage.AddRemoved(p.store.Reader))
		for _, s := range usage.Sums() {
			days = append(days, daily{s.User, s.Day.Day(), s.Hours})
		}
		return days, usage.Total(), estimated
	}
	check := func(when string) {
		days, total, estimated := sum(0, 3*day)
		same(t, when, []daily{
			{"ada", 1, store.Hours{GPU: 352, BusyGPU: 1, IdleGPU: 0.5, CPU: 704}},
			{"bo", 1, store.Hours{}},
			{"ada", 2, store.Hours{GPU: 48, BusyGPU: 24, IdleGPU: 12, CPU: 96}},
			{"ada", 3, store.Hours{GPU: 2, BusyGPU: 1, IdleGPU: 0.5, CPU: 4}},
		}, days)
		same(t, "jobs and attempts "+when, []int{3, 702}, []int{total.Jobs, total.Attempts})
		same(t, "estimated "+when, false, estimated)
	}
	check("while they are kept")
	expect.OK(t, p.store.Expire(at(3*day)))
	for more := true; more; {
		check("during the purge")
		more = expect.Value(p.store.Purge(t.Context(), func(job.AttemptID) error { return nil }))
	}
	check("after it")

	_, total, estimated := sum(day+6*60, 2*day+600)
	same(t, "from the midst of a day", 36+2.0, total.GPU)
	same(t, "that is an estimate", true, estimated)
}
