package mesos

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/pool"
)

// How long, in seconds, the master is asked not to offer the same resources again: those of a declined
// offer, and those left over from an accepted one. A larger offer still comes through, and REVIVE
// clears both filters.
const (
	refuseDeclined = 120
	refuseLeftover = 5
)

// framework is the state of one pool in Mesos: the workers that wait for an offer, and the tasks that
// have been launched. It does no I/O. Events go into handle, and calls come out of plan.
type framework struct {
	settings Settings
	name     string
	id       id // empty until a master has given one

	waiting []*request       // the workers that wait for an offer, the oldest first
	tasks   map[string]*task // by task id

	// The fields below are reset with each subscription.
	offers     []offer
	early      bool // the offers came while no worker waited, and are not to be answered yet
	calls      []call
	suppressed bool
	revive     bool   // a worker has begun to wait, and may fit what was declined
	mismatch   string // why the last offer did not fit
}

// A request is a worker and how often it has been launched.
type request struct {
	pool.Worker
	launches int
}

// A task is one launch of a worker. Its id is the worker's name, a dot, and the launch's number.
type task struct {
	agent        id
	phase        pool.Phase
	reason       string
	dead         bool // its agent has seen it end
	shortage     state.Shortage
	terminal     bool     // it can never run again
	unreconciled bool     // the master is to be asked about it
	request      *request // nil if it has run, is being stopped, or was an earlier server's
}

func workerOf(taskID string) string {
	name, _, _ := strings.Cut(taskID, ".")
	return name
}

// storedState is what the next server needs to take the framework over.
type storedState struct {
	FrameworkID string            `json:"framework_id,omitempty"`
	Agents      map[string]string `json:"agents,omitempty"` // by task id
}

func newFramework(settings Settings, name, stored string) (*framework, error) {
	var m storedState
	if err := json.Unmarshal([]byte(cmp.Or(stored, "{}")), &m); err != nil {
		return nil, fmt.Errorf("reading the stored framework: %w", err)
	}
	f := &framework{settings: settings, name: name, id: id{m.FrameworkID}, tasks: map[string]*task{}}
	for taskID, agent := range m.Agents {
		f.tasks[taskID] = &task{agent: id{agent}, phase: pool.Running} // until the master says otherwise
	}
	return f, nil
}

// encodeState returns the framework's storedState as JSON. It must be saved before the calls of plan
// are made, so that no task is launched that the next server would not know.
func (f *framework) encodeState() string {
	m := storedState{FrameworkID: f.id.Value, Agents: map[string]string{}}
	for taskID, t := range f.tasks {
		if !t.terminal {
			m.Agents[taskID] = t.agent.Value
		}
	}
	text, _ := json.Marshal(m) // strings cannot fail
	return string(text)
}

// subscribeCall returns the SUBSCRIBE call, with offers suppressed. plan revives them if a worker
// waits.
func (f *framework) subscribeCall() call {
	return call{Type: "SUBSCRIBE", FrameworkID: f.id, Subscribe: &subscribe{
		SuppressedRoles: f.settings.Roles,
		FrameworkInfo: frameworkInfo{
			ID:              f.id,
			Name:            f.name,
			User:            f.settings.User,
			Principal:       f.settings.Principal,
			Roles:           f.settings.Roles,
			FailoverTimeout: f.settings.FailoverTimeout.Seconds(),
			Checkpoint:      true,
			Capabilities:    []capability{{"GPU_RESOURCES"}, {"MULTI_ROLE"}, {"RESERVATION_REFINEMENT"}, {"PARTITION_AWARE"}},
		},
	}}
}

// subscribed drops what an earlier subscription left, since its offers are void.
func (f *framework) subscribed(frameworkID id) {
	f.id, f.offers, f.early, f.calls, f.suppressed, f.mismatch = frameworkID, nil, false, nil, true, ""
	f.reconcileAll()
}

// removed starts afresh, after a master has ended the framework and all its tasks.
func (f *framework) removed() {
	f.id = id{}
	for _, t := range f.tasks {
		t.phase, t.reason, t.terminal = pool.Ended, frameworkRemoved, true
	}
}

// reconcileAll asks the master for the state of every task that either side knows.
func (f *framework) reconcileAll() {
	for _, t := range f.tasks {
		t.unreconciled = !t.terminal
	}
	f.reconcilePending()
	f.calls = append(f.calls, call{Type: "RECONCILE", Reconcile: &reconcile{}})
}

// reconcilePending asks again about the tasks for which no answer has come. A new leader is silent
// about a task until that task's agent is back.
func (f *framework) reconcilePending() {
	var unreconciled []taskRef
	for _, taskID := range slices.Sorted(maps.Keys(f.tasks)) {
		if t := f.tasks[taskID]; t.unreconciled {
			unreconciled = append(unreconciled, taskRef{TaskID: id{taskID}, AgentID: t.agent})
		}
	}
	if len(unreconciled) > 0 {
		f.calls = append(f.calls, call{Type: "RECONCILE", Reconcile: &reconcile{unreconciled}})
	}
}

func (f *framework) start(r *request) {
	f.waiting, f.revive = append(f.waiting, r), true
}

// stop withdraws a worker that waits, or has its task killed. A task that has ended is forgotten. If it
// was only out of reach and comes back, the master sends an update, and it is listed again.
func (f *framework) stop(name string) {
	f.waiting = slices.DeleteFunc(f.waiting, func(r *request) bool { return r.Name == name })
	for taskID, t := range f.tasks {
		if workerOf(taskID) != name {
			continue
		}
		t.request = nil
		if !t.terminal {
			f.calls = append(f.calls, call{Type: "KILL", Kill: &taskRef{TaskID: id{taskID}, AgentID: t.agent}})
		}
		if t.phase == pool.Ended {
			delete(f.tasks, taskID)
		}
	}
}

func (f *framework) list() []pool.Status {
	var list []pool.Status
	reason := cmp.Or(f.mismatch, "Mesos has made no offer to the role "+strings.Join(f.settings.Roles, " or "))
	for _, r := range f.waiting {
		list = append(list, pool.Status{Name: r.Name, Phase: pool.Pending, Reason: reason})
	}
	for _, taskID := range slices.Sorted(maps.Keys(f.tasks)) {
		t := f.tasks[taskID]
		list = append(list, pool.Status{Name: workerOf(taskID), Phase: t.phase, Reason: t.reason, Dead: t.dead, Shortage: t.shortage})
	}
	return list
}

func (f *framework) handle(e event) {
	switch {
	case e.Offers != nil:
		f.offers, f.early = append(f.offers, e.Offers.Offers...), f.early || len(f.waiting) == 0
	case e.Rescind != nil:
		f.offers = slices.DeleteFunc(f.offers, func(o offer) bool { return o.ID == e.Rescind.OfferID })
	case e.Update != nil:
		f.update(e.Update.Status)
	}
}

// phaseOf returns the phase of a task in a Mesos state, and whether it can never run again.
func phaseOf(state string) (phase pool.Phase, terminal bool) {
	switch state {
	case "TASK_STAGING", "TASK_STARTING":
		return pool.Pending, false
	case "TASK_FINISHED", "TASK_FAILED", "TASK_KILLED", "TASK_ERROR", "TASK_DROPPED", "TASK_GONE":
		return pool.Ended, true
	case "TASK_LOST", "TASK_UNREACHABLE", "TASK_UNKNOWN", "TASK_GONE_BY_OPERATOR":
		return pool.Ended, false
	}
	return pool.Running, false
}

// update applies a task's status, which may be a repeat, or be of an unknown task.
func (f *framework) update(status taskStatus) {
	if len(status.UUID) > 0 {
		f.calls = append(f.calls, call{Type: "ACKNOWLEDGE", Acknowledge: &taskRef{status.TaskID, status.AgentID, status.UUID}})
	}
	phase, terminal := phaseOf(status.State)
	t, known := f.tasks[status.TaskID.Value]
	switch {
	case !known && phase == pool.Ended, known && t.terminal:
		return
	case !known:
		t = &task{agent: status.AgentID}
		f.tasks[status.TaskID.Value] = t
	case status.Reason == "REASON_INVALID_OFFERS" && t.request != nil: // its offer was rescinded as it was accepted
		delete(f.tasks, status.TaskID.Value)
		f.start(t.request)
		return
	}
	t.phase, t.terminal, t.unreconciled, t.reason = phase, terminal, false, status.String()
	t.dead = terminal
	if terminal {
		t.shortage = shortages[status.Reason]
	}
	if phase == pool.Running {
		t.request, t.reason = nil, ""
	}
}

// shortages maps Mesos's reasons for ending a task that has passed a limit.
var shortages = map[string]state.Shortage{
	"REASON_CONTAINER_LIMITATION_MEMORY": state.OutOfMemory,
	"REASON_CONTAINER_LIMITATION_DISK":   state.OutOfDisk,
}

func (s taskStatus) String() string {
	words := s.State
	if s.Reason != "" && s.Reason != "REASON_RECONCILIATION" {
		words += " (" + s.Reason + ")"
	}
	return strings.TrimSuffix(words+": "+strings.TrimSpace(s.Message), ": ")
}

// plan returns the calls to make.
func (f *framework) plan(now time.Time) []call {
	if !f.early {
		f.answerOffers(now)
	}
	switch idle := len(f.waiting) == 0; {
	case idle && !f.suppressed:
		f.calls = append(f.calls, call{Type: "SUPPRESS", Suppress: &roles{f.settings.Roles}})
		f.suppressed, f.mismatch = true, ""
	case !idle && (f.suppressed || f.revive):
		f.calls = append(f.calls, call{Type: "REVIVE", Revive: &roles{f.settings.Roles}})
		f.suppressed = false
	}
	calls := f.calls
	f.calls, f.revive = nil, false
	return calls
}

func (f *framework) answerOffers(now time.Time) {
	var declined []id
	for _, o := range f.offers {
		if launched := f.fill(o, now); len(launched) > 0 {
			f.calls = append(f.calls, call{Type: "ACCEPT", Accept: &answer{
				[]id{o.ID}, []operation{{"LAUNCH", launch{launched}}}, filters{refuseLeftover},
			}})
		} else {
			declined = append(declined, o.ID)
		}
	}
	f.offers = nil
	if len(declined) > 0 {
		f.calls = append(f.calls, call{Type: "DECLINE", Decline: &answer{OfferIDs: declined, Filters: filters{refuseDeclined}}})
	}
}

// fill launches as many waiting workers as an offer holds.
func (f *framework) fill(o offer, now time.Time) (launched []taskInfo) {
	room, err := newCandidate(o, f.settings.Attributes, now)
	if err == nil {
		f.waiting = slices.DeleteFunc(f.waiting, func(r *request) bool {
			var taken []portion
			taken, err = room.take(r.Size)
			if err != nil {
				return false
			}
			r.launches++
			info := newTaskInfo(f.settings, r.Worker, room.until)
			info.TaskID, info.AgentID, info.Resources = id{fmt.Sprintf("%s.%d", r.Name, r.launches)}, o.AgentID, taken
			f.tasks[info.TaskID.Value] = &task{
				agent: o.AgentID, phase: pool.Pending, reason: "launched on " + o.Hostname, unreconciled: true, request: r,
			}
			launched = append(launched, info)
			return true
		})
	}
	if err != nil && len(f.waiting) > 0 {
		f.mismatch = fmt.Sprintf("no offer fits; the last was of %s: %v", o.Hostname, err)
	}
	return launched
}
