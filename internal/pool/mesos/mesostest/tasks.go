package mesostest

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"slices"
)

type task struct {
	info     TaskInfo
	state    string
	silent   bool     // the master says nothing of it, as while its agent is coming back
	updates  []object // not yet acknowledged; only the first has been sent
	uuids    [][]byte // of all its updates
	kill     func()   // nil unless it has a process
	stopping bool
}

func (t *task) ended() bool {
	return !slices.Contains([]string{"TASK_STAGING", "TASK_STARTING", "TASK_RUNNING", "TASK_UNREACHABLE"}, t.state)
}

// Running returns the tasks that have not ended, by name.
func (m *Master) Running() map[string]TaskInfo {
	defer m.lock()()
	running := map[string]TaskInfo{}
	for _, t := range m.tasks {
		if !t.ended() {
			running[t.info.Name] = t.info
		}
	}
	return running
}

// Unacknowledged counts the updates that the framework has yet to acknowledge.
func (m *Master) Unacknowledged() (count int) {
	defer m.lock()()
	for _, t := range m.tasks {
		count += len(t.updates)
	}
	return count
}

func (m *Master) named(name string, do func(*task)) {
	defer m.lock()()
	for _, t := range m.tasks {
		if t.info.Name == name && !t.ended() {
			do(t)
		}
	}
}

// Evict kills a task, as the draining of its agent does.
func (m *Master) Evict(name string) { m.named(name, func(t *task) { m.kill(t.info.TaskRef) }) }

// Fail ends a task that runs no process, with the given reason and message.
func (m *Master) Fail(name, reason, message string) {
	m.named(name, func(t *task) { m.end(t, "TASK_FAILED", reason, message) })
}

// SetReachable cuts a task's agent off, or brings it back.
func (m *Master) SetReachable(name string, reachable bool) {
	m.named(name, func(t *task) {
		t.state = map[bool]string{true: "TASK_RUNNING", false: "TASK_UNREACHABLE"}[reachable]
		m.tell(t.info.TaskRef, t.state, "REASON_AGENT_REMOVED")
	})
}

// SetSilent says whether the master leaves a task out of its answers to RECONCILE.
func (m *Master) SetSilent(name string, silent bool) {
	m.named(name, func(t *task) { t.silent = silent })
}

// tell sends an update of the master's own, which needs no acknowledgement.
func (m *Master) tell(ref TaskRef, state, reason string) {
	m.send("UPDATE", object{"status": object{
		"task_id": id(ref.TaskID.Value), "agent_id": id(ref.AgentID.Value), "state": state, "source": "SOURCE_MASTER", "reason": reason,
	}})
}

// report queues an update from the task's agent.
func (m *Master) report(t *task, state, reason, message string) {
	uuid := []byte(rand.Text()[:16])
	status := object{"task_id": id(t.info.TaskID.Value), "agent_id": id(t.info.AgentID.Value), "state": state, "uuid": uuid, "source": "SOURCE_EXECUTOR"}
	for key, value := range map[string]string{"reason": reason, "message": message} {
		if value != "" {
			status[key] = value
		}
	}
	t.state, t.uuids = state, append(t.uuids, uuid)
	t.updates = append(t.updates, status)
	if len(t.updates) == 1 {
		m.deliver(t)
	}
}

func (m *Master) deliver(t *task) {
	if len(t.updates) > 0 {
		m.send("UPDATE", object{"status": t.updates[0]})
	}
}

func (m *Master) acknowledge(ref TaskRef) error {
	t := m.tasks[ref.TaskID.Value]
	if t == nil || ref.AgentID != t.info.AgentID {
		return fmt.Errorf("an acknowledgement is of no task: %+v", ref)
	}
	switch i := slices.IndexFunc(t.uuids, func(uuid []byte) bool { return bytes.Equal(uuid, ref.UUID) }); i {
	case -1:
		return fmt.Errorf("an acknowledgement is of no update: %+v", ref)
	case len(t.uuids) - len(t.updates):
		t.updates = t.updates[1:]
		m.deliver(t)
	}
	return nil
}

func (m *Master) launch(info TaskInfo, o *offer) {
	t := &task{info: info, state: "TASK_DROPPED"}
	m.tasks[info.TaskID.Value] = t
	if o.rescinded {
		m.tell(info.TaskRef, t.state, "REASON_INVALID_OFFERS")
		return
	}
	m.report(t, "TASK_STARTING", "", "")
	if m.options.AgentEnv != nil {
		if err := m.execute(t); err != nil {
			m.end(t, "TASK_FAILED", "REASON_CONTAINER_LAUNCH_FAILED", err.Error())
			return
		}
	}
	m.report(t, "TASK_RUNNING", "", "")
}

func (m *Master) kill(ref TaskRef) {
	switch t := m.tasks[ref.TaskID.Value]; {
	case t == nil || t.ended() || t.state == "TASK_UNREACHABLE":
		m.reconcile([]TaskRef{ref})
	case t.kill == nil:
		m.end(t, "TASK_KILLED", "", "Command terminated with signal Terminated")
	case !t.stopping:
		t.stopping = true
		t.kill()
	}
}

func (m *Master) end(t *task, state, reason, message string) {
	if t.ended() {
		return
	}
	if t.kill != nil {
		t.kill()
	}
	m.report(t, state, reason, message)
	m.allocate()
}

func (m *Master) reconcile(refs []TaskRef) {
	if len(refs) == 0 {
		for _, t := range m.tasks {
			if !t.ended() {
				refs = append(refs, t.info.TaskRef)
			}
		}
	}
	for _, ref := range refs {
		switch t := m.tasks[ref.TaskID.Value]; {
		case t == nil || t.ended() && len(t.updates) == 0:
			m.tell(ref, "TASK_UNKNOWN", "REASON_RECONCILIATION")
		case !t.silent:
			m.tell(ref, t.state, "REASON_RECONCILIATION")
		}
	}
}
