package worker

import (
	"maps"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/allot/allot/internal/files/tasklog"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/protocol/wire"
)

var zeros [tasklog.MaxChunk]byte

// world models a server, supervisors and a lossy connection around a Reconciler.
type world struct {
	t      *rapid.T
	worker *Reconciler
	tasks  []*modelTask // by id, less one
	up     []*wire.WorkerMessage
	down   []*wire.ServerMessage
}

type modelTask struct {
	id int64
	// The supervisor's side.
	starts    int
	spooled   int64
	calls     int32
	calling   bool
	ended     bool
	forgotten bool
	// The server's side.
	cancelled bool
	port      int32
	logged    int64
	stored    bool
}

func (m *modelTask) running() bool { return m.starts > 0 && !m.ended }

func (m *modelTask) order() *wire.Order {
	if m.cancelled {
		return &wire.Order{Attempt: m.id}
	}
	return &wire.Order{Attempt: m.id, Launch: new(wire.Launch)}
}

// status is all that its supervisor knows.
func (m *modelTask) status() *wire.Status {
	if m.ended {
		return &wire.Status{Ended: []*wire.Ended{{Result: &wire.Result{Attempt: m.id}, Port: int32(m.id), Printed: m.spooled > 0}}}
	}
	status := &wire.Status{Running: m.id, Port: int32(m.id), Printed: m.spooled > 0}
	if m.calling {
		status.Call = &wire.BarrierCall{Attempt: m.id, Call: m.calls}
	}
	return status
}

func (w *world) spool(id job.AttemptID, offset int64) (tasklog.Chunk, bool) {
	left := w.tasks[id-1].spooled - offset
	return tasklog.Chunk{Offset: offset, Data: zeros[:min(left, tasklog.MaxChunk)]}, left > 0
}

func (w *world) order(m *modelTask) {
	if !m.stored {
		w.down = append(w.down, &wire.ServerMessage{Orders: []*wire.Order{m.order()}})
	}
}

func (w *world) reconnect() {
	w.up, w.down = nil, nil
	listed := w.worker.Join()
	for _, m := range w.tasks {
		if m.starts > 0 && !m.stored && !slices.Contains(listed, m.id) {
			w.t.Fatalf("attempt %d began, but the worker lists only %v", m.id, listed)
		}
		w.order(m)
	}
}

func (w *world) restart() {
	w.worker = NewReconciler()
	for _, m := range w.tasks {
		if m.starts > 0 && !m.forgotten {
			w.worker.Observe(m.status())
		}
	}
	w.reconnect()
}

func (w *world) workerSpeaks() bool {
	message := w.worker.Next(w.spool)
	if message == nil {
		if w.worker.Pending() {
			w.t.Fatal("the worker has something pending, but says nothing")
		}
		return false
	}
	size := 0
	for _, out := range message.Output {
		size += len(out.Data)
	}
	if size > messageBudget+turnBudget+tasklog.MaxChunk {
		w.t.Fatalf("a message has %d bytes of output", size)
	}
	w.up = append(w.up, message)
	return true
}

func (w *world) serverHears() bool {
	if len(w.up) == 0 {
		return false
	}
	message, reply := w.up[0], new(wire.ServerMessage)
	for _, port := range message.Ports {
		w.tasks[port.Attempt-1].port = port.Port
	}
	for _, out := range message.Output {
		m := w.tasks[out.Attempt-1]
		if out.Offset > m.logged {
			w.t.Fatalf("attempt %d has a gap from %d to %d", m.id, m.logged, out.Offset)
		}
		m.logged = max(m.logged, out.Offset+int64(len(out.Data)))
	}
	for _, call := range message.Calls {
		reply.Answers = append(reply.Answers, &wire.BarrierAnswer{Attempt: call.Attempt, Call: call.Call})
	}
	for _, result := range message.Results {
		m := w.tasks[result.Attempt-1]
		if m.running() || m.logged != m.spooled || m.starts > 0 && m.port == 0 {
			w.t.Fatalf("a result came early: %+v", *m)
		}
		m.stored = true
		reply.Acknowledged = append(reply.Acknowledged, m.id)
	}
	w.up, w.down = w.up[1:], append(w.down, reply)
	return true
}

func (w *world) workerHears() bool {
	if len(w.down) == 0 {
		return false
	}
	effects := w.worker.Receive(w.down[0])
	w.down = w.down[1:]
	for _, order := range effects.Start {
		m := w.tasks[order.Attempt-1]
		m.starts++
		if m.starts > 1 || m.stored {
			w.t.Fatalf("a wrong start: %+v", *m)
		}
		w.worker.Observe(m.status())
	}
	for _, order := range effects.Amend {
		if m := w.tasks[order.Attempt-1]; order.Launch == nil {
			m.ended = true
			w.worker.Observe(m.status())
		}
	}
	for _, answer := range effects.Answers {
		if m := w.tasks[answer.Attempt-1]; answer.Call == m.calls {
			m.calling = false
		}
	}
	for _, forgotten := range effects.Forget {
		m := w.tasks[forgotten.ID-1]
		m.forgotten = true
		if !m.stored || forgotten.Printed != (m.spooled > 0) {
			w.t.Fatalf("wrongly forgotten: %+v", *m)
		}
	}
	return true
}

func (w *world) settle() {
	for w.workerSpeaks() || w.serverHears() || w.workerHears() { //nolint:revive // the conditions do the work
	}
}

// some applies change to a task, if there is one.
func (w *world) some(change func(*modelTask)) {
	if len(w.tasks) > 0 {
		change(w.tasks[rapid.IntRange(0, len(w.tasks)-1).Draw(w.t, "task")])
	}
}

// someRunning also has the task's supervisor report.
func (w *world) someRunning(change func(*modelTask)) {
	w.some(func(m *modelTask) {
		if m.running() {
			change(m)
			w.worker.Observe(m.status())
		}
	})
}

func TestReconcilerUnderFaults(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := &world{t: t, worker: NewReconciler()}
		steps := map[string]func(){
			"submit": func() {
				w.tasks = append(w.tasks, &modelTask{id: int64(len(w.tasks) + 1)})
				w.order(w.tasks[len(w.tasks)-1])
			},
			"repeat": func() { w.some(w.order) },
			"cancel": func() { w.some(func(m *modelTask) { m.cancelled = true; w.order(m) }) },
			"print":  func() { w.someRunning(func(m *modelTask) { m.spooled += rapid.Int64Range(1, 1<<20).Draw(t, "bytes") }) },
			"call": func() {
				w.someRunning(func(m *modelTask) {
					if !m.calling {
						m.calling = true
						m.calls++
					}
				})
			},
			"exit":          func() { w.someRunning(func(m *modelTask) { m.ended = true }) },
			"worker speaks": func() { w.workerSpeaks() },
			"worker hears":  func() { w.workerHears() },
			"server hears":  func() { w.serverHears() },
			"reconnect":     w.reconnect,
			"restart":       w.restart,
		}
		for _, step := range rapid.SliceOfN(rapid.SampledFrom(slices.Sorted(maps.Keys(steps))), 100, 300).Draw(t, "steps") {
			steps[step]()
		}

		w.settle()
		for _, m := range w.tasks {
			if !m.stored && (!m.running() || m.cancelled || m.calling || m.logged != m.spooled || m.port == 0) {
				t.Fatalf("stuck: %+v", *m)
			}
			m.cancelled = true
			w.order(m)
		}
		w.settle()
		if w.worker.Len() > 0 || slices.ContainsFunc(w.tasks, func(m *modelTask) bool { return !m.stored }) {
			t.Fatalf("the worker still knows %v", w.worker.Join())
		}
	})
}

func TestFloodsTakeTurns(t *testing.T) {
	const floods = 20
	r := NewReconciler()
	for id := range int64(floods) {
		r.Observe(&wire.Status{Running: id + 1, Printed: true})
	}
	r.Observe(&wire.Status{Ended: []*wire.Ended{{Result: &wire.Result{Attempt: floods + 1}}}})
	endless := func(_ job.AttemptID, offset int64) (tasklog.Chunk, bool) {
		return tasklog.Chunk{Offset: offset, Data: zeros[:]}, true
	}
	heard := map[int64]bool{}
	for i := range floods * turnBudget / messageBudget {
		m := r.Next(endless)
		if i == 0 && len(m.Results) != 1 {
			t.Error("a silent attempt's result waits for others' output")
		}
		for _, out := range m.Output {
			heard[out.Attempt] = true
		}
	}
	if len(heard) != floods {
		t.Errorf("only %v had a turn", heard)
	}
}

func TestLaunchForAnotherUserIsRefused(t *testing.T) {
	r := NewReconciler()
	r.Users = []string{"ada"}
	effects := r.Receive(&wire.ServerMessage{Orders: []*wire.Order{
		{Attempt: 1, Launch: &wire.Launch{User: "ada"}}, {Attempt: 2, Launch: &wire.Launch{User: "bo"}}, {Attempt: 3, Launch: new(wire.Launch)},
	}})
	results := r.Next(nil).GetResults()
	if len(effects.Start) != 1 || effects.Start[0].Attempt != 1 || len(results) != 2 || results[0].GetExitCode() != 126 {
		t.Errorf("it starts %v, and reports %v", effects.Start, results)
	}
}

func TestOutputThatTheServerHasIsNotSentAgain(t *testing.T) {
	r := NewReconciler()
	r.Observe(&wire.Status{Running: 1, Printed: true})
	spool := func(_ job.AttemptID, offset int64) (tasklog.Chunk, bool) {
		return tasklog.Chunk{Offset: offset, Data: zeros[:1]}, offset < 10
	}
	for _, has := range []int64{7, 0} {
		r.Join()
		r.Receive(&wire.ServerMessage{Joined: true, Received: []*wire.Received{{Attempt: 1, Offset: has}}})
		if output := r.Next(spool).GetOutput(); len(output) != int(10-has) || output[0].Offset != has {
			t.Errorf("to a server that has %d bytes it sends %v", has, output)
		}
	}
}

func TestAResultWaitsForASpoolThatCannotBeRead(t *testing.T) {
	r := NewReconciler()
	r.Observe(&wire.Status{Ended: []*wire.Ended{{Result: &wire.Result{Attempt: 1}, Printed: true}}})
	if m := r.Next(func(job.AttemptID, int64) (tasklog.Chunk, bool) { return tasklog.Chunk{}, true }); m != nil {
		t.Errorf("it sends %v", m)
	}
	m := r.Next(func(_ job.AttemptID, offset int64) (tasklog.Chunk, bool) {
		return tasklog.Chunk{Data: zeros[:1]}, offset == 0
	})
	if len(m.GetOutput()) != 1 || len(m.GetResults()) != 1 {
		t.Errorf("then it sends %v", m)
	}
}

func TestAttemptIsConfirmedAnewInEachSession(t *testing.T) {
	r := NewReconciler()
	order := &wire.ServerMessage{Orders: []*wire.Order{{Attempt: 1, Launch: new(wire.Launch)}}}
	for range 2 {
		r.Join()
		before := r.Confirmed(1)
		r.Receive(order)
		if before || !r.Confirmed(1) {
			t.Errorf("confirmed before its order: %t; after: %t", before, r.Confirmed(1))
		}
	}
}

func TestNumbersAreRepeatedInEachSessionAndHistoryOnlyThen(t *testing.T) {
	r := NewReconciler()
	sent := func() (note string, history bool) {
		numbers := r.Next(nil).Numbers[0]
		return numbers.Last.Note + numbers.Last.Dir, numbers.History != nil
	}
	r.Observe(&wire.Status{Running: 1, Numbers: &wire.Numbers{Last: &wire.LastValues{Note: "a"}, History: new(wire.History)}})
	r.Observe(&wire.Status{Running: 1, Numbers: &wire.Numbers{Last: &wire.LastValues{Note: "b"}}})
	if note, history := sent(); note != "b" || !history {
		t.Errorf("first sent %q, %t", note, history)
	}
	r.TellDir(1, "/work")
	r.Observe(&wire.Status{Running: 1, Numbers: &wire.Numbers{Last: &wire.LastValues{Note: "c"}}})
	if note, history := sent(); note != "c/work" || history {
		t.Errorf("then sent %q, %t", note, history)
	}
	r.Join()
	if note, history := sent(); note != "c/work" || !history {
		t.Errorf("in the next session sent %q, %t", note, history)
	}
}
