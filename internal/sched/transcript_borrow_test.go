package sched

import (
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/queue"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/model/state"
)

func (p *player) tendDevices(l line) {
	switch l.words[0] {
	case "drain-gpu":
		p.report(p.DrainDevice(l.words[1], resource.GPU, l.words[2], l.has("evict"), "a loud fan"))
	case "resume-gpu":
		p.report(p.ResumeDevice(l.words[1], resource.GPU, l.words[2]))
	default:
		var conditions Conditions
		if l.has("unfit") {
			conditions.Unfit = "its disk is full"
		}
		for key, text := range l.keys {
			c := DeviceCondition{Name: resource.GPU, Address: key}
			switch {
			case key == "stuck":
				conditions.Stuck = []Stuck{{job.AttemptID(must(strconv.Atoi(text))), "pid 7 does not die"}}
			case text == "faulty":
				c.Fault = "it has fallen off the bus"
			case text == "drain":
				c.Drain = "it needs a reset"
			case text == "exclusive":
				c.Exclusive = true
			default:
				c.Foreign, c.Holder = must(resource.ParseAmount(text)), "pid 7 of u9"
			}
			conditions.Devices = append(conditions.Devices, c)
		}
		p.Observe(l.words[1], conditions)
	}
}

func (p *player) tendPool(l line) {
	switch name := l.words[1]; l.words[0] {
	case "pool":
		worker, cfg := l.node(), p.cfg
		pool := state.Pool{Name: name, Partition: worker.Partition, Worker: worker.Capacity, Labels: worker.Labels}
		read(l, "max", &pool.MaxWorkers, strconv.Atoi)
		read(l, "life", &pool.Lifetime, time.ParseDuration)
		if users, ok := l.keys["submitters"]; ok {
			pool.Submitters = &queue.ACL{Users: must(list(users))}
		}
		cfg.Pools = append(slices.DeleteFunc(slices.Clone(cfg.Pools), func(old state.Pool) bool { return old.Name == name }), pool)
		p.Reconfigure(cfg)
	case "supply":
		var supply state.Supply
		read(l, "coming", &supply.Coming, strconv.Atoi)
		if l.has("stalled") {
			supply.Stalled, supply.Note = true, "exceeded quota"
		}
		p.SetSupply(name, supply)
	case "reclaim":
		loss := Loss{Note: "its pod was deleted", Ended: l.has("ended")}
		if l.has("out-of-memory") {
			loss.Shortage = state.OutOfMemory
		}
		if l.has("out-of-disk") {
			loss.Shortage = state.OutOfDisk
		}
		fmt.Fprintf(&p.out, "gone: %t\n", p.Reclaim(name, loss))
	}
}

func (p *player) showWish(pool string) {
	plan := p.PlanPool(pool)
	fmt.Fprintf(&p.out, "%s: sets=%v unwanted=%d", pool, plan.Sets, plan.Unwanted)
	for _, idle := range plan.Idle {
		fmt.Fprintf(&p.out, " idle:%s@%v", idle.Name, idle.Since.Sub(epoch))
	}
	p.out.WriteString("\n")
	p.audit()
}

func (p *player) showDryRun(sub Submission) {
	result, err := p.DryRun(sub)
	p.report(err)
	for _, st := range result.Stages {
		fmt.Fprintf(&p.out, "%s: %d would start, %d would wait", st.Stage, st.Starting, st.Tasks)
		if st.Reason != "" {
			fmt.Fprintf(&p.out, ", %s: %s", st.Reason, st.Message)
		}
		p.out.WriteString("\n")
	}
}
