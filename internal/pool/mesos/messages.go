package mesos

import "encoding/json"

// These are the parts of mesos/v1/mesos.proto and scheduler.proto that allot uses,
// in Mesos's JSON. Where the API's guide and the protos differ, the protos are right.

// id names a framework, an agent, an offer or a task.
type id struct {
	Value string `json:"value"`
}

// An event has at most one of its parts. One that has none, such as a heartbeat,
// needs no answer: a FAILURE also comes as an update for each task that it ends.
type event struct {
	Subscribed *struct {
		FrameworkID id      `json:"framework_id"`
		Heartbeat   float64 `json:"heartbeat_interval_seconds"`
	} `json:"subscribed"`
	Offers *struct {
		Offers []offer `json:"offers"`
	} `json:"offers"`
	Rescind *struct {
		OfferID id `json:"offer_id"`
	} `json:"rescind"`
	Update *struct {
		Status taskStatus `json:"status"`
	} `json:"update"`
	Error *refusal `json:"error"`
}

// refusal is the master's reason to end a subscription.
type refusal struct {
	Message string `json:"message"`
}

func (r *refusal) Error() string { return r.Message }

// The refusals that the engine acts on, rather than only showing them.
const (
	frameworkRemoved    = "Framework has been removed"
	frameworkFailedOver = "Framework failed over"
)

type offer struct {
	ID             id          `json:"id"`
	AgentID        id          `json:"agent_id"`
	Hostname       string      `json:"hostname"`
	Resources      []portion   `json:"resources"`
	Attributes     []attribute `json:"attributes"`
	Unavailability *struct {
		Start    nanoseconds  `json:"start"`
		Duration *nanoseconds `json:"duration"` // absent for ever
	} `json:"unavailability"`
}

// A portion is Mesos's Resource: some of one resource, under one reservation. The fields that say whose
// it is are sent back unchanged in a launch.
type portion struct {
	Name   string  `json:"name"`
	Type   string  `json:"type"`
	Scalar *scalar `json:"scalar,omitempty"`

	Role           string            `json:"role,omitempty"`
	Reservation    json.RawMessage   `json:"reservation,omitempty"`
	Reservations   []json.RawMessage `json:"reservations,omitempty"`
	AllocationInfo json.RawMessage   `json:"allocation_info,omitempty"`
	ProviderID     json.RawMessage   `json:"provider_id,omitempty"`
}

type scalar struct {
	Value float64 `json:"value"`
}

type attribute struct {
	Name   string  `json:"name"`
	Scalar *scalar `json:"scalar"`
	Text   *struct {
		Value string `json:"value"`
	} `json:"text"`
}

type nanoseconds struct {
	Count int64 `json:"nanoseconds"`
}

type taskStatus struct {
	TaskID  id     `json:"task_id"`
	AgentID id     `json:"agent_id"`
	State   string `json:"state"`
	Reason  string `json:"reason"`
	Message string `json:"message"`
	UUID    []byte `json:"uuid"` // only if the update is to be acknowledged
}

// A call has the part that its type names, if that type has one.
type call struct {
	Type        string `json:"type"`
	FrameworkID id     `json:"framework_id,omitzero"`

	Subscribe   *subscribe `json:"subscribe,omitempty"`
	Accept      *answer    `json:"accept,omitempty"`
	Decline     *answer    `json:"decline,omitempty"`
	Revive      *roles     `json:"revive,omitempty"`
	Suppress    *roles     `json:"suppress,omitempty"`
	Kill        *taskRef   `json:"kill,omitempty"`
	Acknowledge *taskRef   `json:"acknowledge,omitempty"`
	Reconcile   *reconcile `json:"reconcile,omitempty"`
}

type subscribe struct {
	FrameworkInfo   frameworkInfo `json:"framework_info"`
	SuppressedRoles []string      `json:"suppressed_roles,omitempty"`
}

type frameworkInfo struct {
	ID              id           `json:"id,omitzero"`
	Name            string       `json:"name"`
	User            string       `json:"user"`
	Principal       string       `json:"principal,omitempty"`
	Roles           []string     `json:"roles"`
	FailoverTimeout float64      `json:"failover_timeout"`
	Checkpoint      bool         `json:"checkpoint"`
	Capabilities    []capability `json:"capabilities"`
}

type capability struct {
	Type string `json:"type"`
}

type answer struct {
	OfferIDs   []id        `json:"offer_ids"`
	Operations []operation `json:"operations,omitempty"`
	Filters    filters     `json:"filters"`
}

type filters struct {
	RefuseSeconds float64 `json:"refuse_seconds"`
}

type operation struct {
	Type   string `json:"type"`
	Launch launch `json:"launch"`
}

type launch struct {
	TaskInfos []taskInfo `json:"task_infos"`
}

type roles struct {
	Roles []string `json:"roles"`
}

type taskRef struct {
	TaskID  id     `json:"task_id"`
	AgentID id     `json:"agent_id,omitzero"`
	UUID    []byte `json:"uuid,omitempty"`
}

// reconcile asks for the state of some tasks or, with none, of all that the master knows.
type reconcile struct {
	Tasks []taskRef `json:"tasks,omitempty"`
}

type taskInfo struct {
	Name      string     `json:"name"`
	TaskID    id         `json:"task_id"`
	AgentID   id         `json:"agent_id"`
	Resources []portion  `json:"resources"`
	Command   command    `json:"command"`
	Container *container `json:"container,omitempty"`
	// Without a KillPolicy the executor sends SIGKILL 3 s after SIGTERM.
	KillPolicy killPolicy `json:"kill_policy"`
}

type killPolicy struct {
	GracePeriod nanoseconds `json:"grace_period"`
}

type command struct {
	Shell       bool        `json:"shell"` // never omitted, since Mesos's default is true
	Value       string      `json:"value"`
	Arguments   []string    `json:"arguments"` // from argv[0]
	User        string      `json:"user"`      // beats the framework's, which can never change
	Environment environment `json:"environment"`
	URIs        []uri       `json:"uris,omitempty"`
}

type environment struct {
	Variables []variable `json:"variables,omitempty"`
}

// variable is always of the type SECRET, which an agent resolves only as it starts the
// task. Every agent's Mesos containerizer has the isolator for that.
type variable struct {
	Name   string `json:"name"`
	Type   string `json:"type"`
	Secret struct {
		Type  string `json:"type"`
		Value struct {
			Data []byte `json:"data"`
		} `json:"value"`
	} `json:"secret"`
}

func secretVariable(name, value string) variable {
	v := variable{Name: name, Type: "SECRET"}
	v.Secret.Type, v.Secret.Value.Data = "VALUE", []byte(value)
	return v
}

type uri struct {
	Value      string `json:"value"`
	Executable bool   `json:"executable"`
	OutputFile string `json:"output_file"`
}

type container struct {
	Type  string `json:"type"`
	Mesos struct {
		Image struct {
			Type   string `json:"type"`
			Docker struct {
				Name string `json:"name"`
			} `json:"docker"`
		} `json:"image"`
	} `json:"mesos"`
}
