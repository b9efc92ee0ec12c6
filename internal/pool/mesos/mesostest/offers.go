package mesostest

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"
)

// Resources are scalars by name: "cpus" is unreserved, and "cpus(a)" is reserved for the role a.
type Resources map[string]float64

// minus returns what is left of r after other, and reports whether r holds all of other.
func (r Resources) minus(other Resources) (rest Resources, ok bool) {
	rest, ok = maps.Clone(r), true
	for name, amount := range other {
		rest[name] = math.Round((rest[name]-amount)*1000) / 1000
		ok = ok && rest[name] >= 0
		if rest[name] == 0 {
			delete(rest, name)
		}
	}
	return rest, ok
}

// Agent is a machine.
type Agent struct {
	ID          string
	Resources   Resources
	Attributes  map[string]string
	Maintenance time.Time // when it goes down, if that is planned
	// Rescinds makes the master rescind the agent's next offer just as an ACCEPT of it arrives.
	Rescinds bool
}

type agent struct {
	Agent
	filters []filter
}

type filter struct {
	refused Resources
	until   time.Time
}

type offer struct {
	agent           *agent
	resources       Resources
	open, rescinded bool
}

// AddAgents adds agents. The master offers what is free on them whenever the framework allows it.
func (m *Master) AddAgents(agents ...Agent) {
	defer m.lock()()
	for _, a := range agents {
		m.agents = append(m.agents, &agent{Agent: a})
	}
	m.allocate()
}

// Offer sends one event with an offer of each agent, even while offers are suppressed,
// as a master may have done just before. It returns their ids.
func (m *Master) Offer(agents ...Agent) (ids []string) {
	defer m.lock()()
	var offers []object
	for _, a := range agents {
		offerID, described := m.newOffer(&agent{Agent: a}, a.Resources)
		ids, offers = append(ids, offerID), append(offers, described)
	}
	m.send("OFFERS", object{"offers": offers})
	return ids
}

// Answers counts the ACCEPTs or the DECLINEs of each offer.
func (m *Master) Answers(callType string) map[string]int {
	counts := map[string]int{}
	for _, call := range m.Calls(callType) {
		for _, offerID := range cmp.Or(call.Accept, call.Decline).OfferIDs {
			counts[offerID.Value]++
		}
	}
	return counts
}

func (m *Master) allocate() {
	if m.stream == nil || m.suppressed {
		return
	}
	var offers []object
	for _, a := range m.agents {
		free := a.Resources
		for _, t := range m.tasks {
			if t.info.AgentID.Value == a.ID && !t.ended() {
				free, _ = free.minus(t.info.Taken())
			}
		}
		for _, o := range m.offers {
			if o.agent == a && o.open {
				free, _ = free.minus(o.resources)
			}
		}
		refused := slices.ContainsFunc(a.filters, func(f filter) bool {
			_, within := f.refused.minus(free)
			return within && time.Now().Before(f.until)
		})
		if len(free) > 0 && !refused && (a.Resources["gpus"] == 0 || m.framework.can("GPU_RESOURCES")) {
			_, described := m.newOffer(a, free)
			offers = append(offers, described)
		}
	}
	if len(offers) > 0 {
		m.send("OFFERS", object{"offers": offers})
	}
}

func (m *Master) newOffer(a *agent, resources Resources) (offerID string, described object) {
	offerID = m.next("offer-")
	m.offers[offerID] = &offer{agent: a, resources: resources, open: true}
	allocation := object{"role": m.framework.Roles[0]}
	ports := object{"range": []object{{"begin": 31000, "end": 32000}}}
	listed := []object{{"name": "ports", "type": "RANGES", "ranges": ports, "allocation_info": allocation}}
	for _, key := range slices.Sorted(maps.Keys(resources)) {
		name, role, reserved := strings.Cut(strings.TrimSuffix(key, ")"), "(")
		resource := object{"name": name, "type": "SCALAR", "scalar": object{"value": resources[key]}, "allocation_info": allocation}
		listed = append(listed, resource)
		if reserved {
			resource["reservations"] = []object{{"type": "STATIC", "role": role}}
		}
	}
	attributes := []object{}
	for name, value := range a.Attributes {
		attributes = append(attributes, object{"name": name, "type": "TEXT", "text": object{"value": value}})
	}
	described = object{
		"id": id(offerID), "framework_id": id(m.framework.ID.Value), "agent_id": id(a.ID), "hostname": a.ID + ".example",
		"resources": listed, "attributes": attributes, "allocation_info": allocation,
	}
	if !a.Maintenance.IsZero() {
		described["unavailability"] = object{"start": object{"nanoseconds": a.Maintenance.UnixNano()}}
	}
	return offerID, described
}

// answer takes an ACCEPT, or a DECLINE, which is one without operations.
func (m *Master) answer(answer *Answer) error {
	var tasks []TaskInfo
	for _, operation := range answer.Operations {
		tasks = append(tasks, operation.Launch.TaskInfos...)
	}
	if len(answer.OfferIDs) == 0 || len(tasks) > 0 && len(answer.OfferIDs) > 1 {
		return errors.New("an answer names an offer, and the stand-in launches on one at a time")
	}
	for _, offerID := range answer.OfferIDs {
		o := m.offers[offerID.Value]
		if o == nil || !o.open {
			return fmt.Errorf("the offer %s is unknown, void or already answered", offerID.Value)
		}
		o.open = false
		o.rescinded = o.agent.Rescinds && len(tasks) > 0
		if o.rescinded {
			o.agent.Rescinds = false
			m.send("RESCIND", object{"offer_id": id(offerID.Value)})
		}
		left := o.resources
		for _, info := range tasks {
			if err := m.validate(info, o, left); err != nil {
				return fmt.Errorf("the task %s: %w", info.TaskID.Value, err)
			}
			left, _ = left.minus(info.Taken())
			m.launch(info, o)
		}
		refusal := time.Duration(*cmp.Or(answer.Filters.RefuseSeconds, new(5.0)) * float64(time.Second))
		o.agent.filters = append(o.agent.filters, filter{left, time.Now().Add(refusal)})
		time.AfterFunc(refusal, func() { m.AddAgents() })
	}
	return nil
}

// Taken returns the task's resources.
func (t TaskInfo) Taken() Resources {
	taken := Resources{}
	for _, r := range t.Resources {
		name := r.Name
		if len(r.Reservations) > 0 {
			name += "(" + r.Reservations[len(r.Reservations)-1].Role + ")"
		}
		taken[name] += r.Scalar.Value
	}
	return taken
}

func (m *Master) validate(info TaskInfo, o *offer, left Resources) error {
	gpus := 0.0
	for _, r := range info.Resources {
		if r.Name == "gpus" {
			gpus += r.Scalar.Value
		}
		if r.Scalar.Value <= 0 || r.AllocationInfo != nil && r.AllocationInfo.Role != m.framework.Roles[0] {
			return fmt.Errorf("its %s are none, or another role's", r.Name)
		}
	}
	switch _, fits := left.minus(info.Taken()); {
	case !fits || len(info.Resources) == 0:
		return fmt.Errorf("it takes %v of an offer that has %v left", info.Taken(), left)
	case gpus != math.Trunc(gpus):
		return errors.New("it takes part of a GPU")
	case gpus > 0 && info.Container != nil && info.Container.Type != "MESOS":
		return errors.New("only the Mesos containerizer gives out GPUs")
	case info.AgentID.Value != o.agent.ID:
		return fmt.Errorf("it is for the agent %s, but the offer is of %s", info.AgentID.Value, o.agent.ID)
	case m.tasks[info.TaskID.Value] != nil:
		return errors.New("its id has been used")
	case strings.ContainsAny(info.TaskID.Value, `/\`) || len(info.TaskID.Value) > 255:
		return errors.New("its id is no name for a folder")
	case *cmp.Or(info.Command.Shell, new(true)):
		return errors.New("its arguments would be ignored, since shell is not false")
	}
	return nil
}
