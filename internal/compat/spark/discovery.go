package spark

import (
	"cmp"
	"encoding/json"
	"fmt"

	"github.com/allot/allot/internal/base/textfile"
	"github.com/allot/allot/internal/model/resource"
)

const (
	scriptShape = `{"name": "gpu", "addresses": ["0", "1"]}`
	fileShape   = `[{"id": {"componentName": "spark.worker", "resourceName": "gpu"}, "addresses": ["0", "1"]}]`
)

// Listing holds the devices' addresses from a resources file or from a discovery script's output.
type Listing struct {
	Addresses map[resource.Name][]string
	Warnings  []string
}

// ParseScriptOutput reads what the discovery script of request printed.
func ParseScriptOutput(text []byte, request Request) (Listing, error) {
	var listing Listing
	value, err := listing.firstValue(text)
	if err != nil {
		return Listing{}, err
	}
	var name string
	fields, err := parseObject(value)
	if err == nil {
		name, err = fields.text("name")
	}
	if err != nil {
		return Listing{}, fmt.Errorf("%w; the form is %s", err, scriptShape)
	}
	if name != request.Spelling {
		return Listing{}, fmt.Errorf("it names the resource %q, not %q", name, request.Spelling)
	}
	addresses, err := fields.addresses()
	if err != nil {
		return Listing{}, err
	}
	listing.Addresses = map[resource.Name][]string{request.Name: addresses}
	return listing, nil
}

// FormatScriptOutput returns the line that a discovery script would print for the devices in capacity
// that are called name. It writes name exactly as given, since Spark compares it exactly.
func FormatScriptOutput(name string, capacity resource.Capacity) ([]byte, error) {
	kind, err := parseDeviceName(name)
	if err != nil {
		return nil, err
	}
	addresses := []string{}
	for _, device := range capacity.Devices {
		if device.Name == kind {
			addresses = append(addresses, device.Address)
		}
	}
	line, err := json.Marshal(struct {
		Name      string   `json:"name"`
		Addresses []string `json:"addresses"`
	}{name, addresses})
	return append(line, '\n'), err
}

// FormatResourcesFile returns a resources file that gives component the addresses of devices.
func FormatResourcesFile(component Component, devices []Request) ([]byte, error) {
	type id struct {
		Component Component `json:"componentName"`
		Resource  string    `json:"resourceName"`
	}
	type entry struct {
		ID        id       `json:"id"`
		Addresses []string `json:"addresses"`
	}
	entries := make([]entry, len(devices))
	for i, device := range devices {
		entries[i] = entry{id{component, device.Spelling}, device.Addresses}
	}
	return json.Marshal(entries)
}

// LoadResourcesFile reads component's entries from the resources file at path.
func LoadResourcesFile(path string, component Component) (Listing, error) {
	text, err := textfile.Read(path, maxFileSize)
	if err != nil {
		return Listing{}, fmt.Errorf("resources file: %w", err)
	}
	listing, err := parseResourcesFile(text, component)
	if err != nil {
		return Listing{}, fmt.Errorf("resources file %s: %w", path, err)
	}
	for i, warning := range listing.Warnings {
		listing.Warnings[i] = fmt.Sprintf("resources file %s: %s", path, warning)
	}
	return listing, nil
}

func parseResourcesFile(text []byte, component Component) (Listing, error) {
	listing := Listing{Addresses: map[resource.Name][]string{}}
	value, err := listing.firstValue(text)
	if err != nil {
		return Listing{}, err
	}
	var entries []json.RawMessage
	if json.Unmarshal(value, &entries) != nil || entries == nil {
		return Listing{}, fmt.Errorf("it is not a list; the form is %s", fileShape)
	}
	for i, value := range entries {
		entry, err := parseEntry(value)
		if err != nil {
			return Listing{}, fmt.Errorf("entry %d: %w; the form is %s", i+1, err, fileShape)
		}
		switch entry.component {
		case component:
			if err := listing.add(entry); err != nil {
				return Listing{}, fmt.Errorf("entry %d: %w", i+1, err)
			}
		case Worker, Driver, Executor:
		default:
			listing.warn("entry %d is ignored: its componentName is %q, not %q", i+1, entry.component, component)
		}
	}
	if len(entries) > 0 && len(listing.Addresses) == 0 {
		listing.warn("no entry is for %s", component)
	}
	return listing, nil
}

type fileEntry struct {
	component Component
	resource  string
	fields    object
}

func parseEntry(value json.RawMessage) (fileEntry, error) {
	fields, err := parseObject(value)
	if err != nil {
		return fileEntry{}, err
	}
	id, err := parseObject(fields["id"])
	if err != nil {
		return fileEntry{}, fmt.Errorf("it has no object %q", "id")
	}
	component, componentErr := id.text("componentName")
	name, nameErr := id.text("resourceName")
	return fileEntry{Component(component), name, fields}, cmp.Or(componentErr, nameErr)
}

func (l *Listing) add(entry fileEntry) error {
	name, err := parseDeviceName(entry.resource)
	if err != nil {
		return err
	}
	if _, ok := l.Addresses[name]; ok {
		return fmt.Errorf("%s has two entries: put all its addresses in one", name)
	}
	if _, ok := entry.fields["addresses"]; !ok {
		l.warn("the entry for %s has no field %q, so it lists no devices", name, "addresses")
	}
	l.Addresses[name], err = entry.fields.addresses()
	return err
}

func (l *Listing) warn(format string, args ...any) {
	l.Warnings = append(l.Warnings, fmt.Sprintf(format, args...))
}
