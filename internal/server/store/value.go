package store

import (
	"database/sql"
	"database/sql/driver"
	"encoding/json"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/model/state"
)

// The types in this file let a field be written and scanned although SQL has no type for it. Each wraps
// a pointer to the field.

// instant is a time as nanoseconds since 1970, and NULL for the zero time.
type instant struct{ field *time.Time }

func (v instant) Value() (driver.Value, error) {
	if v.field.IsZero() {
		return nil, nil
	}
	return v.field.UnixNano(), nil
}

func (v instant) Scan(src any) error {
	var nanos sql.NullInt64
	err := nanos.Scan(src)
	if nanos.Valid {
		*v.field = time.Unix(0, nanos.Int64)
	}
	return err
}

// raw is a string that need not be text.
type raw struct{ field *string }

func (v raw) Value() (driver.Value, error) { return append([]byte{}, *v.field...), nil }

func (v raw) Scan(src any) error {
	var text sql.NullString
	err := text.Scan(src)
	*v.field = text.String
	return err
}

// object is a map as JSON.
type object struct{ field *map[string]string }

func (v object) Value() (driver.Value, error) {
	if len(*v.field) == 0 {
		return "{}", nil
	}
	return toJSON(*v.field)
}

func (v object) Scan(src any) error { return fromJSON(src, v.field) }

// array is a slice as JSON, with each item in its Stored form.
type array[Item, Stored any] struct {
	field *[]Item
	form  *form[Item, Stored]
}

func (v array[Item, Stored]) Value() (driver.Value, error) { return toJSON(v.form.storeAll(*v.field)) }

func (v array[Item, Stored]) Scan(src any) error {
	var stored []Stored
	err := fromJSON(src, &stored)
	*v.field = v.form.loadAll(stored)
	return err
}

// form converts to and from a type whose JSON keys are part of the schema, so
// that renaming a field elsewhere cannot change what is stored.
type form[Item, Stored any] struct {
	store func(Item) Stored
	load  func(Stored) Item
}

func (f *form[Item, Stored]) of(field *[]Item) array[Item, Stored] {
	return array[Item, Stored]{field, f}
}

func (f *form[Item, Stored]) storeAll(items []Item) []Stored {
	stored := make([]Stored, len(items))
	for i, item := range items {
		stored[i] = f.store(item)
	}
	return stored
}

func (f *form[Item, Stored]) loadAll(stored []Stored) (items []Item) {
	for _, s := range stored {
		items = append(items, f.load(s))
	}
	return items
}

// plain is the form of strings and numbers.
func plain[Item ~string | ~int64]() *form[Item, Item] {
	same := func(item Item) Item { return item }
	return &form[Item, Item]{same, same}
}

type storedGrant struct {
	Name    resource.Name   `json:"name"`
	Address string          `json:"address"`
	Amount  resource.Amount `json:"amount"`
	UUID    string          `json:"uuid,omitempty"`
}

type storedDevice struct {
	Name    resource.Name `json:"name"`
	Address string        `json:"address"`
	Model   string        `json:"model"`
	Memory  resource.MiB  `json:"memory_mib"`
	UUID    string        `json:"uuid,omitempty"`
	Unified bool          `json:"unified,omitempty"`
}

type storedLink struct {
	A       string `json:"a"`
	B       string `json:"b"`
	Quality int    `json:"quality"`
}

type storedDrain struct {
	Device storedGrant `json:"device"`
	Note   string      `json:"note"`
}

type storedPlacement struct {
	Node    string        `json:"node"`
	Devices []storedGrant `json:"devices"`
}

var (
	grants = form[resource.Grant, storedGrant]{
		func(g resource.Grant) storedGrant { return storedGrant(g) },
		func(g storedGrant) resource.Grant { return resource.Grant(g) },
	}
	devices = form[resource.Device, storedDevice]{
		func(d resource.Device) storedDevice { return storedDevice(d) },
		func(d storedDevice) resource.Device { return resource.Device(d) },
	}
	links = form[resource.Link, storedLink]{
		func(l resource.Link) storedLink { return storedLink(l) },
		func(l storedLink) resource.Link { return resource.Link(l) },
	}
	drains = form[state.DeviceDrain, storedDrain]{
		func(d state.DeviceDrain) storedDrain { return storedDrain{storedGrant(d.Device), d.Note} },
		func(d storedDrain) state.DeviceDrain {
			return state.DeviceDrain{Device: resource.Grant(d.Device), Note: d.Note}
		},
	}
	placements = form[state.Placement, storedPlacement]{
		func(s state.Placement) storedPlacement { return storedPlacement{s.Node, grants.storeAll(s.Devices)} },
		func(s storedPlacement) state.Placement {
			return state.Placement{Node: s.Node, Devices: grants.loadAll(s.Devices)}
		},
	}
)

func toJSON[T any](value T) (driver.Value, error) {
	text, err := json.Marshal(value)
	return string(text), err
}

func fromJSON[T any](src any, value *T) error {
	var text sql.NullString
	if err := text.Scan(src); err != nil {
		return err
	}
	return json.Unmarshal([]byte(text.String), value)
}

// use is an attempt's measured use as JSON, and NULL if there is none.
type use struct{ field *job.Use }

type storedUse struct {
	CPUTime        time.Duration   `json:"cpu_ns,omitempty"`
	Age            time.Duration   `json:"age_ns,omitempty"`
	PeakMemory     resource.MiB    `json:"memory_mib,omitempty"`
	PeakGPUMemory  resource.MiB    `json:"gpu_memory_mib,omitempty"`
	GPUMemoryLimit resource.MiB    `json:"gpu_limit_mib,omitempty"`
	GPUPercent     *int            `json:"gpu_percent,omitempty"`
	GPUBusy        time.Duration   `json:"gpu_busy_ns,omitempty"`
	GPUIdle        time.Duration   `json:"gpu_idle_ns,omitempty"`
	GPUIdleFor     time.Duration   `json:"gpu_idle_for_ns,omitempty"`
	CPUs           job.Enforcement `json:"cpus,omitempty"`
	Memory         job.Enforcement `json:"memory,omitempty"`
	GPU            job.Enforcement `json:"gpu,omitempty"`
	Fence          job.Fence       `json:"fence,omitzero"`
	Warning        string          `json:"warning,omitempty"`
}

func (v use) Value() (driver.Value, error) {
	if *v.field == (job.Use{}) {
		return nil, nil
	}
	return toJSON(storedUse(*v.field))
}

func (v use) Scan(src any) error {
	if src == nil {
		return nil
	}
	return fromJSON(src, (*storedUse)(v.field))
}

// PostgreSQL's text holds neither NUL nor bytes that are not UTF-8, and a user
// could put either in a name. So each such byte is stored as a character of the last
// private-use row, as is each byte of a character of that row. Other text is unchanged.
const escapeRow = 0x10ff00

func needsEscape(r rune) bool { return r == 0 || r == utf8.RuneError || r >= escapeRow }

func escape(text string) string {
	if !strings.ContainsFunc(text, needsEscape) {
		return text
	}
	var escaped strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		if needsEscape(r) {
			r, size = escapeRow+rune(text[0]), 1
		}
		escaped.WriteRune(r)
		text = text[size:]
	}
	return escaped.String()
}

func unescape(escaped string) string {
	if !strings.ContainsFunc(escaped, needsEscape) {
		return escaped
	}
	var text strings.Builder
	for _, r := range escaped {
		if r >= escapeRow {
			text.WriteByte(byte(r))
		} else {
			text.WriteRune(r)
		}
	}
	return text.String()
}
