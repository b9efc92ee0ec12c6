package mesostest

import (
	"encoding/base64"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
)

// messages has the fields of Mesos 1.11's v1 protos that the stand-in acts on, each
// as NAME:TYPE. A ! marks a required one and a * a repeated one. A real master
// ignores a field that it does not know, so a misspelt one would pass there unseen.
var messages = map[string]string{
	"Call": "framework_id:ID type:CallType! subscribe:Subscribe accept:Accept decline:Decline revive:Roles suppress:Roles " +
		"kill:Kill acknowledge:Acknowledge reconcile:Reconcile",
	"ID":        "value:string!",
	"Subscribe": "framework_info:FrameworkInfo! suppressed_roles:string*",
	"FrameworkInfo": "user:string! name:string! id:ID failover_timeout:double checkpoint:bool roles:string* hostname:string " +
		"principal:string webui_url:string capabilities:Capability*",
	"Capability":  "type:CapabilityType",
	"Accept":      "offer_ids:ID* operations:Operation* filters:Filters",
	"Decline":     "offer_ids:ID* filters:Filters",
	"Filters":     "refuse_seconds:double",
	"Roles":       "roles:string*",
	"Kill":        "task_id:ID! agent_id:ID",
	"Acknowledge": "agent_id:ID! task_id:ID! uuid:bytes!",
	"Reconcile":   "tasks:Kill*",
	"Operation":   "type:OperationType! launch:Launch!",
	"Launch":      "task_infos:TaskInfo*",
	"TaskInfo":    "name:string! task_id:ID! agent_id:ID! resources:Resource* command:CommandInfo! container:ContainerInfo kill_policy:KillPolicy",
	"Resource":    "name:string! type:ValueType! scalar:Scalar! allocation_info:AllocationInfo reservations:ReservationInfo*",
	"Scalar":      "value:double!",

	"AllocationInfo":  "role:string",
	"ReservationInfo": "type:ReservationType role:string principal:string",

	"CommandInfo":   "uris:URI* environment:Environment shell:bool value:string arguments:string* user:string",
	"URI":           "value:string! executable:bool extract:bool cache:bool output_file:string",
	"Environment":   "variables:Variable*",
	"Variable":      "name:string! type:VariableType value:string secret:Secret",
	"Secret":        "type:SecretType value:SecretValue",
	"SecretValue":   "data:bytes!",
	"KillPolicy":    "grace_period:DurationInfo",
	"DurationInfo":  "nanoseconds:double!",
	"ContainerInfo": "type:ContainerType! mesos:MesosInfo",
	"MesosInfo":     "image:Image",
	"Image":         "type:ImageType! docker:DockerImage",
	"DockerImage":   "name:string!",
}

var enums = map[string]string{
	"CallType": "SUBSCRIBE TEARDOWN ACCEPT DECLINE REVIVE KILL ACKNOWLEDGE RECONCILE SUPPRESS",
	"CapabilityType": "REVOCABLE_RESOURCES TASK_KILLING_STATE GPU_RESOURCES SHARED_RESOURCES PARTITION_AWARE MULTI_ROLE " +
		"RESERVATION_REFINEMENT REGION_AWARE",
	"OperationType":   "LAUNCH",
	"ValueType":       "SCALAR",
	"ReservationType": "STATIC DYNAMIC",
	"ContainerType":   "DOCKER MESOS",
	"VariableType":    "VALUE SECRET",
	"SecretType":      "REFERENCE VALUE",
	"ImageType":       "APPC DOCKER",
}

// conform checks decoded JSON, found at path, against a type.
func conform(value any, typeName, path string) error {
	ok := false
	switch value := value.(type) {
	case bool:
		ok = typeName == "bool"
	case float64:
		ok = typeName == "double"
	case string:
		_, err := base64.StdEncoding.DecodeString(value)
		ok = typeName == "string" || typeName == "bytes" && err == nil || slices.Contains(strings.Fields(enums[typeName]), value)
	case map[string]any:
		if fields, isMessage := messages[typeName]; isMessage {
			return conformFields(maps.Clone(value), fields, path)
		}
	}
	if !ok {
		return fmt.Errorf("%s is %v, which is no %s", path, value, typeName)
	}
	return nil
}

func conformFields(message map[string]any, fields, path string) error {
	for field := range strings.FieldsSeq(fields) {
		name, typeName, _ := strings.Cut(strings.TrimRight(field, "!*"), ":")
		value, present := message[name]
		delete(message, name)
		items, isList := value.([]any)
		switch {
		case !present && strings.HasSuffix(field, "!"):
			return fmt.Errorf("%s lacks the required %s", path, name)
		case present && isList != strings.HasSuffix(field, "*"):
			return fmt.Errorf("%s.%s is %v, but the field is %s", path, name, value, field)
		case present && !isList:
			items = []any{value}
		}
		for _, item := range items {
			if err := conform(item, typeName, path+"."+name); err != nil {
				return err
			}
		}
	}
	if len(message) > 0 {
		return fmt.Errorf("%s has the unknown fields %v", path, slices.Sorted(maps.Keys(message)))
	}
	return nil
}

// ID is any of Mesos's ids.
type ID struct{ Value string }

// Call is what a framework has sent.
type Call struct {
	Type        string
	FrameworkID ID `json:"framework_id"`
	Subscribe   *struct {
		Info            FrameworkInfo `json:"framework_info"`
		SuppressedRoles []string      `json:"suppressed_roles"`
	}
	Accept, Decline   *Answer
	Kill, Acknowledge *TaskRef
	Reconcile         *struct{ Tasks []TaskRef }
}

// FrameworkInfo is how a framework describes itself.
type FrameworkInfo struct {
	ID                    ID
	Name, User, Principal string
	Roles                 []string
	FailoverTimeout       float64 `json:"failover_timeout"`
	Checkpoint            bool
	Capabilities          []struct{ Type string }
}

func (f FrameworkInfo) can(capability string) bool {
	return slices.Contains(f.Capabilities, struct{ Type string }{capability})
}

// Answer is the body of an ACCEPT or a DECLINE.
type Answer struct {
	OfferIDs   []ID `json:"offer_ids"`
	Operations []struct {
		Launch struct {
			TaskInfos []TaskInfo `json:"task_infos"`
		}
	}
	Filters struct {
		RefuseSeconds *float64 `json:"refuse_seconds"`
	}
}

// TaskRef names a task, and in an ACKNOWLEDGE one of its updates.
type TaskRef struct {
	TaskID  ID `json:"task_id"`
	AgentID ID `json:"agent_id"`
	UUID    []byte
}

// TaskInfo is a task to launch.
type TaskInfo struct {
	TaskRef
	Name      string
	Resources []struct {
		Name           string
		Scalar         struct{ Value float64 }
		AllocationInfo *struct{ Role string } `json:"allocation_info"`
		Reservations   []struct{ Type, Role string }
	}
	Command struct {
		Shell       *bool
		Value, User string
		Arguments   []string
		Environment struct {
			Variables []Variable
		}
		URIs []struct {
			Value      string
			Executable bool
			OutputFile string `json:"output_file"`
		}
	}
	Container *struct {
		Type  string
		Mesos struct {
			Image struct{ Docker struct{ Name string } }
		}
	}
	KillPolicy *struct {
		GracePeriod struct{ Nanoseconds time.Duration } `json:"grace_period"`
	} `json:"kill_policy"`
}

// Grace is how long the command executor waits between SIGTERM and SIGKILL.
func (t TaskInfo) Grace() time.Duration {
	if t.KillPolicy == nil {
		return 3 * time.Second
	}
	return t.KillPolicy.GracePeriod.Nanoseconds
}

// Variable is one of a task's environment.
type Variable struct {
	Name, Type string
	Value      *string
	Secret     *struct {
		Type  string
		Value struct{ Data []byte }
	}
}

// Resolve returns NAME=VALUE, as an agent with the default secret resolver finds it.
func (v Variable) Resolve() (string, error) {
	switch {
	case v.Type != "SECRET" && v.Value != nil && v.Secret == nil:
		return v.Name + "=" + *v.Value, nil
	case v.Type == "SECRET" && v.Value == nil && v.Secret != nil && v.Secret.Type == "VALUE":
		return v.Name + "=" + string(v.Secret.Value.Data), nil
	}
	return "", fmt.Errorf("the variable %s must have a value or a secret, whichever its type says", v.Name)
}
