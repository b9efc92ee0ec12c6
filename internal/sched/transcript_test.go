package sched

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/datadriven"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/queue"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/sched/place"
)

// TestTranscripts plays testdata/transcripts; -rewrite records them anew. A "do" block
// has one command on each line, and is one batch: all its events, then Schedule.
// "new" does the same on a fresh scheduler. "quiet" leaves out what happened.
//
//	set [placement=P] [hold_after=D]
//	queue NAME [parent=NAME] [capacity=V] [limit=V] [creates] ...   a block's queues are the whole tree
//	node NAME [cpus=N] [gpu=N] [model=M,M] [label=V] [partition=P] [users=U,U] [incarnation=I] [knows=ID,ID]
//	     [cards=SIZE,SIZE] [uuids=U,U] [links=A-B:QUALITY,...] [pool=NAME] [until=D]
//	     [memory=SIZE] [unified] [max_attempts=N] [outdated] [lease-ended]
//	observe NODE [ADDRESS=faulty|drain|exclusive|AMOUNT]... [unfit] [stuck=ID]
//	 drain-gpu NODE ADDRESS [evict], resume-gpu NODE ADDRESS
//	pool NAME [node keys] [max=N] [life=D] [submitters=U,U], supply NAME [coming=N] [stalled], reclaim NODE [ended] [out-of-memory|out-of-disk]
//	disconnect NAME, drain NAME [evict], resume NAME, remove NAME, restart, roll-back, wait DURATION
//	job [job and stage keys]; stage NAME [keys] and role NAME [keys] add to it; "dry" makes it a dry run
//	exit TASK [CODE], time-out TASK, abandon TASK, decline TASK, obey [JOB], orphan NODE ID, port TASK PORT
//	node-fault TASK, device-fault TASK
//	idle TASK, busy TASK, silent TASK, resize JOB tasks=N [role=R] [release=RANK] [add] [request keys]
//	book [from=D] for=D [gpu=N] [nodes=PATTERN] [users=U,U] [queue=Q] [maintenance] [force|own], unbook ID
//	arrive TASK CALL VALUE, withdraw TASK CALL
//	cancel JOB|TASK [force], retry JOB, requeue JOB [element=N], update JOB [keys]
//
// A TASK is JOB.INDEX or JOB.STAGE.INDEX. "why JOB...", "show JOB...", "want POOL..." , "shares" and "queues" only look.
func TestTranscripts(t *testing.T) {
	datadriven.Walk(t, "testdata/transcripts", func(t *testing.T, path string) {
		p := &player{t: t}
		datadriven.RunTest(t, path, p.run)
	})
}

type player struct {
	*harness
	t      *testing.T
	out    strings.Builder
	queues []queue.Spec
	job    *Submission
	dry    bool
}

func (p *player) run(_ *testing.T, d *datadriven.TestData) string {
	p.out.Reset()
	if d.Cmd == "new" {
		p.harness = newHarness(p.t, DefaultConfig())
	}
	p.observe = func(ready state.Ready) {
		if !d.HasArg("quiet") {
			p.out.WriteString(p.narrate(ready))
		}
	}
	switch d.Cmd {
	case "new", "do":
		for line := range strings.Lines(d.Input) {
			p.command(parseLine(p.t, line))
		}
		p.flush("")
		p.step()
	case "queues":
		for _, q := range p.Queues() {
			fmt.Fprintf(&p.out, "%s guarantee=%s used=%s borrowed=%s waiting=%s draining=%v\n", q.Path,
				q.Guarantee[resource.GPU], q.Used[resource.GPU], q.Borrowed[resource.GPU], q.Waiting[resource.GPU], q.Draining)
		}
	case "shares":
		for _, s := range p.Standings() {
			fmt.Fprintf(&p.out, "%s %s rank=%d hours=%.1f held=%s share=%.2f used=%.2f excused=%v\n", s.Queue, s.User, s.Rank, s.Hours, s.Held, s.Share, s.Used, s.Excused)
		}
	case "want":
		for _, arg := range d.CmdArgs {
			p.showWish(arg.Key)
		}
	default:
		for _, arg := range d.CmdArgs {
			p.look(d.Cmd, job.ID(must(strconv.Atoi(arg.Key))))
		}
	}
	return p.out.String()
}

func (p *player) look(how string, id job.ID) {
	if how == "show" {
		j := p.store.Job(id)
		for _, st := range j.Stages {
			fmt.Fprintf(&p.out, "job %d %s: %s %+v %s\n", id, j.Spec.Stages[st.Stage].Name, st.State, st.Counts, st.Note)
		}
		return
	}
	for _, wait := range must(p.Why(id)) {
		fmt.Fprintf(&p.out, "job %d %s (%d) %s: %s\n", id, wait.Stage, wait.Tasks, wait.Reason, wait.Message)
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// line is a command: its words, and its KEY=VALUE pairs.
type line struct {
	words []string
	keys  map[string]string
}

func parseLine(t *testing.T, text string) line {
	l := line{keys: map[string]string{}}
	for word := range strings.FieldsSeq(text) {
		if key, value, ok := strings.Cut(word, "="); ok {
			l.keys[key] = value
		} else {
			l.words = append(l.words, word)
		}
	}
	if len(l.words) == 0 {
		t.Fatalf("no command in %q", text)
	}
	return l
}

func (l line) has(word string) bool {
	return strings.Contains(" "+strings.Join(l.words, " ")+" ", " "+word+" ")
}

func (l line) number(at int) int { return must(strconv.Atoi(append(l.words, "0")[at])) }

// read sets *into from the key, if the line has it.
func read[T any](l line, key string, into *T, parse func(string) (T, error)) {
	if text, ok := l.keys[key]; ok {
		*into = must(parse(text))
	}
}

func list(text string) ([]string, error) { return strings.Split(text, ","), nil }

func numbers(text string) ([]int, error) { return []int{must(strconv.Atoi(text))}, nil }

func pointer[T any](parse func(string) (T, error)) func(string) (*T, error) {
	return func(text string) (*T, error) {
		value, err := parse(text)
		return &value, err
	}
}

func priority(text string) (int32, error) {
	n, err := strconv.ParseInt(text, 10, 32)
	return int32(n), err
}

// flush completes what the lines before the next command have built up.
func (p *player) flush(next string) {
	if p.queues != nil && next != "queue" {
		cfg := p.cfg
		cfg.Queues, p.queues = configWith(p.t, p.queues...).Queues, nil
		p.Reconfigure(cfg)
	}
	if p.job != nil && next != "stage" && next != "role" {
		if p.dry {
			p.showDryRun(*p.job)
		} else {
			_, err := p.submit(p.job.Owner.Name, p.job.Spec)
			p.report(err)
		}
		p.job = nil
	}
}

func (p *player) report(err error) {
	if err != nil {
		fmt.Fprintf(&p.out, "error: %v\n", err)
	}
}

func (p *player) command(l line) {
	p.flush(l.words[0])
	switch l.words[0] {
	case "set":
		cfg := p.cfg
		read(l, "placement", &cfg.Placement, func(text string) (place.Policy, error) { return place.Policy(text), nil })
		read(l, "hold_after", &cfg.HoldAfter, time.ParseDuration)
		read(l, "half_life", &cfg.HalfLife, time.ParseDuration)
		p.Reconfigure(cfg)
	case "queue":
		p.addQueue(l)
	case "node":
		p.join(l)
	case "book":
		p.book(l)
	case "unbook":
		p.report(p.CancelBooking(state.BookingID(l.number(1))))
	case "disconnect":
		p.Disconnect(l.words[1], p.now)
	case "remove":
		p.Remove(l.words[1])
	case "drain":
		p.report(p.Drain(l.words[1], l.has("evict"), ""))
	case "resume":
		p.report(p.Resume(l.words[1]))
	case "observe", "drain-gpu", "resume-gpu":
		p.tendDevices(l)
	case "pool", "supply", "reclaim":
		p.tendPool(l)
	case "restart":
		p.step()
		p.restart()
	case "roll-back":
		p.step()
		p.rollBack()
	case "wait":
		p.step()
		p.pass(must(time.ParseDuration(l.words[1])))
	case "job", "stage", "role":
		p.addToJob(l)
	case "cancel", "retry", "update", "requeue", "resize":
		p.control(l)
	default:
		p.work(l)
	}
}

func (p *player) addQueue(l line) {
	spec := queue.Spec{Name: l.words[1], Policy: queue.Policy{Order: queue.Fair}}
	read(l, "capacity", &spec.Capacity, queue.ParseVector)
	read(l, "limit", &spec.Limit, queue.ParseVector)
	read(l, "max_jobs", &spec.MaxJobs, strconv.Atoi)
	read(l, "max_running_jobs", &spec.MaxRunningJobs, strconv.Atoi)
	read(l, "user_factor", &spec.UserLimitFactor, resource.ParseAmount)
	read(l, "user_percent", &spec.MinUserPercent, strconv.Atoi)
	read(l, "max_grace", &spec.MaxGrace, time.ParseDuration)
	read(l, "lifetime", &spec.Lifetime, time.ParseDuration)
	read(l, "default_time", &spec.DefaultTime, time.ParseDuration)
	read(l, "max_time", &spec.MaxTime, time.ParseDuration)
	read(l, "rebalance_after", &spec.RebalanceAfter, time.ParseDuration)
	read(l, "idle_timeout", &spec.IdleTimeout, time.ParseDuration)
	read(l, "max_priority", &spec.MaxPriority, pointer(priority))
	read(l, "priority", &spec.Priority, priority)
	read(l, "user_gpus", &spec.UserLimit, gpus)
	read(l, "task_gpus", &spec.MaxTask, gpus)
	spec.PreemptByPriority, spec.DisablePreemption = l.has("by-priority"), l.has("protected")
	if l.has("fifo") {
		spec.Order = queue.FIFO
	}
	if l.has("creates") {
		spec.Template, spec.MaxCreated = &queue.Spec{}, 2
	}
	siblings := &p.queues
	for i := range p.queues {
		if p.queues[i].Name == l.keys["parent"] {
			siblings = &p.queues[i].Children
		}
	}
	*siblings = append(*siblings, spec)
}

func gpus(text string) (resource.Vector, error) {
	amount, err := resource.ParseAmount(text)
	return resource.Vector{resource.GPU: amount}, err
}

func (p *player) book(l line) {
	spec := state.BookingSpec{Nodes: l.keys["nodes"], Queue: l.keys["queue"], Maintenance: l.has("maintenance")}
	spec.From = p.now.Add(must(time.ParseDuration(cmp.Or(l.keys["from"], "0"))))
	spec.Until = spec.From.Add(must(time.ParseDuration(l.keys["for"])))
	read(l, "gpu", &spec.GPUs, strconv.Atoi)
	read(l, "users", &spec.Users.Users, list)
	authority := Unpromised
	if l.has("force") {
		authority = Anything
	} else if l.has("own") {
		authority = OwnGuarantee
	}
	_, err := p.Book(spec, authority)
	p.report(err)
}

func (l line) node() state.NodeSpec {
	cpus, gpus := 64, 0
	var models, cards, uuids, links []string
	read(l, "cpus", &cpus, strconv.Atoi)
	read(l, "gpu", &gpus, strconv.Atoi)
	read(l, "model", &models, list)
	read(l, "cards", &cards, list)
	read(l, "uuids", &uuids, list)
	read(l, "links", &links, list)
	spec := gpuNode(l.words[1], cpus, gpus)
	spec.Partition, spec.Labels = l.keys["partition"], map[string]string{"label": l.keys["label"]}
	for pair := range strings.SplitSeq(l.keys["labels"], ",") {
		if name, value, ok := strings.Cut(pair, ":"); ok {
			spec.Labels[name] = value
		}
	}
	read(l, "users", &spec.Users, list)
	read(l, "max_attempts", &spec.MaxAttempts, strconv.Atoi)
	read(l, "memory", &spec.Capacity.Memory, resource.ParseMiB)
	spec.Outdated = l.has("outdated")
	for i := range spec.Capacity.Devices {
		if len(models) > 0 {
			spec.Capacity.Devices[i].Model = models[i%len(models)]
		}
		if len(cards) > 0 {
			spec.Capacity.Devices[i].Memory = must(resource.ParseMiB(cards[i%len(cards)]))
		}
		spec.Capacity.Devices[i].Unified = l.has("unified")
		if len(uuids) > 0 {
			spec.Capacity.Devices[i].UUID = uuids[i]
		}
	}
	for _, link := range links {
		parts := strings.FieldsFunc(link, func(r rune) bool { return r == '-' || r == ':' })
		spec.Capacity.Links = append(spec.Capacity.Links, resource.Link{A: parts[0], B: parts[1], Quality: must(strconv.Atoi(parts[2]))})
	}
	return spec
}

func (p *player) join(l line) {
	spec, report := l.node(), Report{Incarnation: cmp.Or(l.keys["incarnation"], firstIncarnation), LeaseEnded: l.has("lease-ended")}
	spec.Pool = l.keys["pool"]
	if l.keys["until"] != "" {
		spec.Until = epoch.Add(must(time.ParseDuration(l.keys["until"])))
	}
	var knows []string
	read(l, "knows", &knows, list)
	for _, id := range knows {
		report.Attempts = append(report.Attempts, job.AttemptID(must(strconv.Atoi(id))))
	}
	p.report(p.Join(spec, report))
}

func (l line) request() resource.Request {
	request, gpu := job.DefaultRequest(), resource.Amount(0)
	read(l, "cpus", &request.CPUs, resource.ParseAmount)
	read(l, "memory", &request.Memory, resource.ParseMiB)
	read(l, "gpu", &gpu, resource.ParseAmount)
	read(l, "gpu_memory", &request.GPUMemory, resource.ParseMiB)
	return request.WithDevice(resource.GPU, gpu)
}

func (l line) stage(name string) job.Stage {
	st := job.NewStage(name)
	st.Resources, st.Partition = l.request(), l.keys["partition"]
	read(l, "tasks", &st.Sweep.Count, strconv.Atoi)
	read(l, "array", &st.Sweep.Array, job.ParseArray)
	read(l, "after", &st.After, list)
	read(l, "model", &st.GPUModels, list)
	read(l, "retries", &st.Retries, strconv.Atoi)
	st.ChoseNoRetries = l.keys["retries"] == "0"
	read(l, "time", &st.Time, time.ParseDuration)
	read(l, "grace", &st.Grace, time.ParseDuration)
	if label, ok := l.keys["label"]; ok {
		st.Require = map[string]string{"label": label}
	}
	st.Gang, st.Backfill, st.Preemptible = l.has("gang"), l.has("backfill"), !l.has("pinned")
	st.Immediate, st.WaitForNodes, st.RequeueOnTimeout = l.has("immediate"), l.has("wait-for-nodes"), l.has("requeue")
	switch {
	case l.has("exclusive"):
		st.OnDisconnect = job.StopOnDisconnect
	case !l.has("pauses"):
		st.OnDisconnect = job.ContinueOnDisconnect
	}
	st.Stdin, st.OnePerNode, st.Exclusive, st.NoRequeue = l.has("stdin"), l.has("one-per-node"), l.has("whole-node"), l.has("no-requeue")
	read(l, "max_running", &st.Sweep.MaxRunning, strconv.Atoi)
	read(l, "nodes", &st.Nodes, list)
	read(l, "min", &st.MinTasks, strconv.Atoi)
	read(l, "prefer", &st.PreferSame, list)
	read(l, "no_retry_on", &st.NoRetryOn, numbers)
	read(l, "requeue_on", &st.RequeueOn, numbers)
	read(l, "stall", &st.StallTimeout, time.ParseDuration)
	st.Same = l.keys["same"]
	read(l, "exclude", &st.ExcludeNodes, list)
	if len(st.After) > 0 {
		st.When = whens[l.keys["when"]]
	}
	return st
}

var (
	whens  = map[string]job.When{"failure": job.WhenFailure, "always": job.WhenAlways}
	events = map[string]job.Event{"ok": job.OnSuccess, "notok": job.OnFailure, "end": job.OnEnd, "start": job.OnStart, "each": job.OnEachSuccess}
)

// readConditions reads after_job=ID,ID when=W, on=EVENT:ID[_ELEMENT][+DELAY],... and begin=D.
func (l line) readConditions(spec *job.Spec) {
	var ids, conditions []string
	read(l, "after_job", &ids, list)
	read(l, "on", &conditions, list)
	for _, id := range ids {
		spec.AfterJobs, spec.When = append(spec.AfterJobs, job.ID(must(strconv.Atoi(id)))), whens[l.keys["when"]]
	}
	for _, text := range conditions {
		event, rest, _ := strings.Cut(text, ":")
		rest, delay, _ := strings.Cut(rest, "+")
		id, element, hasElement := strings.Cut(rest, "_")
		d := job.Dependency{Job: job.ID(must(strconv.Atoi(id))), On: events[event], Delay: must(time.ParseDuration(cmp.Or(delay, "0")))}
		if hasElement {
			d.Element = new(must(strconv.Atoi(element)))
		}
		spec.Dependencies = append(spec.Dependencies, d)
	}
	if text, ok := l.keys["begin"]; ok {
		spec.NotBefore = epoch.Add(must(time.ParseDuration(text)))
	}
	spec.Name, spec.AnyDependency, spec.Singleton, spec.NumberTasks = l.keys["name"], l.has("any"), l.has("singleton"), l.has("numbered")
}

func (p *player) addToJob(l line) {
	switch l.words[0] {
	case "job":
		spec := &job.Spec{Queue: l.keys["queue"], Stages: []job.Stage{l.stage("main")}}
		read(l, "priority", &spec.Priority, pointer(priority))
		read(l, "max_failures", &spec.MaxFailures, strconv.Atoi)
		l.readConditions(spec)
		p.job, p.dry = &Submission{Owner: queue.User{Name: "u1"}, Spec: spec}, l.has("dry")
		if user, ok := l.keys["user"]; ok {
			p.job.Owner.Name = user
		}
	case "stage":
		p.job.Spec.Stages = append(p.job.Spec.Stages, l.stage(l.words[1]))
	case "role":
		role := job.Role{Name: l.words[1], Tasks: 1, Resources: l.request(), Leader: l.has("leader"), RestartAlone: l.has("alone")}
		read(l, "tasks", &role.Tasks, strconv.Atoi)
		read(l, "min", &role.MinTasks, pointer(strconv.Atoi))
		read(l, "initial", &role.InitialTasks, pointer(strconv.Atoi))
		st := &p.job.Spec.Stages[len(p.job.Spec.Stages)-1]
		st.Roles = append(st.Roles, role)
	}
}

func (p *player) control(l line) {
	parts := strings.Split(l.words[1], ".")
	id := job.ID(must(strconv.Atoi(parts[0])))
	switch {
	case l.words[0] == "retry":
		_, err := p.retry(id)
		p.report(err)
	case l.words[0] == "resize":
		to := Resizing{Role: l.keys["role"]}
		read(l, "tasks", &to.Tasks, strconv.Atoi)
		read(l, "release", &to.Release, numbers)
		if l.has("add") {
			to.Add = &job.Role{Name: to.Role, Tasks: 9, MinTasks: new(0), RestartAlone: true, Resources: l.request()}
		}
		p.report(p.Resize(id, to))
	case l.words[0] == "requeue":
		var element *int
		read(l, "element", &element, pointer(strconv.Atoi))
		p.report(p.Requeue(id, element, "it was requeued on request"))
	case l.words[0] == "update":
		var change Change
		read(l, "priority", &change.Priority, pointer(priority))
		read(l, "time", &change.Time, pointer(time.ParseDuration))
		read(l, "paused", &change.Paused, pointer(strconv.ParseBool))
		if name, ok := l.keys["queue"]; ok {
			change.Queue = &name
		}
		p.report(p.Update(id, change))
	case len(parts) == 1:
		p.report(p.Cancel(id, l.has("force")))
	default:
		stage := strings.Join(parts[1:len(parts)-1], "")
		p.report(p.CancelTask(id, stage, must(strconv.Atoi(parts[len(parts)-1])), l.has("force"), ""))
	}
}

// work plays a worker's part.
func (p *player) work(l line) {
	switch l.words[0] {
	case "obey":
		for _, a := range inOrder(p.attempts) {
			if a.stopping() && (len(l.words) == 1 || a.Job == job.ID(l.number(1))) {
				p.Finish(a.Node, a.ID, stopped())
			}
		}
		return
	case "orphan":
		p.Finish(l.words[1], job.AttemptID(l.number(2)), exited(0))
		return
	}
	for _, a := range inOrder(p.attempts) {
		if taskName(a.stage.job.Spec, a.AttemptRecord) != l.words[1] {
			continue
		}
		switch l.words[0] {
		case "exit":
			p.Finish(a.Node, a.ID, exited(l.number(2)))
		case "time-out":
			p.Finish(a.Node, a.ID, Result{Ending: TimedOut, ExitCode: new(143)})
		case "abandon":
			p.Finish(a.Node, a.ID, Result{Ending: Abandoned, Note: "its supervisor died"})
		case "decline":
			p.Finish(a.Node, a.ID, Result{Ending: Declined, Note: "its device was taken"})
		case "node-fault":
			p.Finish(a.Node, a.ID, Result{Ending: NodeFault, Note: "no space left on device"})
		case "device-fault":
			p.Finish(a.Node, a.ID, Result{ExitCode: new(1), DeviceFault: true, Note: "Xid 94"})
		case "idle":
			p.SetIdle(a.Node, a.ID, p.now)
		case "silent":
			p.SetSilent(a.Node, a.ID, p.now.Add(-a.stage.spec.StallTimeout))
		case "busy":
			p.SetIdle(a.Node, a.ID, time.Time{})
		case "port":
			p.SetPort(a.Node, a.ID, l.number(2))
		case "arrive":
			p.Arrive(a.Node, a.ID, l.number(2), l.words[3])
		case "withdraw":
			p.Withdraw(a.Node, a.ID, l.number(2))
		default:
			p.t.Fatalf("unknown command %q", l.words[0])
		}
		return
	}
	p.t.Fatalf("%v: no such task runs", l.words)
}
