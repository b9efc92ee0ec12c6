// Package report prints results: as JSON for programs, and as tables for people.
package report

import (
	"encoding/json"
	"io"
	"strings"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/resource"
)

// JSON writes v as indented JSON, and a newline.
func JSON[T any](w io.Writer, v T) error {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	return encoder.Encode(v)
}

// Attempt is one run of a task. A server knows its job by number, and a
// simulation by name.
type Attempt[Job job.ID | string] struct {
	Job      Job         `json:"job"`
	Stage    string      `json:"stage"`
	Task     int         `json:"task"`
	Attempt  int         `json:"attempt"`
	Node     string      `json:"node"`
	Devices  Devices     `json:"devices"`
	Outcome  job.Outcome `json:"outcome"`
	ExitCode *int        `json:"exit_code"`
	Note     string      `json:"note,omitempty"`
}

// Amount is an amount of CPUs or devices, which JSON shows as an exact number.
type Amount resource.Amount

// MarshalJSON implements json.Marshaler.
func (a Amount) MarshalJSON() ([]byte, error) { return []byte(resource.Amount(a).String()), nil }

// Devices is what an attempt was given. In JSON it is {"gpu": {"0": 0.25}}, and never null.
type Devices []resource.Grant

// MarshalJSON implements json.Marshaler.
func (d Devices) MarshalJSON() ([]byte, error) {
	byName := map[resource.Name]map[string]Amount{}
	for _, grant := range d {
		if byName[grant.Name] == nil {
			byName[grant.Name] = map[string]Amount{}
		}
		byName[grant.Name][grant.Address] = Amount(grant.Amount)
	}
	return json.Marshal(byName)
}

// String returns d for people, as "gpu 0,1" or "gpu 2 (0.25), fpga f1".
func (d Devices) String() string {
	var text strings.Builder
	for i, grant := range d {
		switch {
		case i == 0:
			text.WriteString(string(grant.Name) + " ")
		case grant.Name == d[i-1].Name:
			text.WriteString(",")
		default:
			text.WriteString(", " + string(grant.Name) + " ")
		}
		text.WriteString(grant.Address)
		if grant.Amount < resource.One {
			text.WriteString(" (" + grant.Amount.String() + ")")
		}
	}
	return text.String()
}
