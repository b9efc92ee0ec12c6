package spark

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"

	"github.com/magiconair/properties"
)

// Properties returns c as a properties file.
func (c Conf) Properties() ([]byte, error) {
	file := properties.NewProperties()
	file.DisableExpansion = true
	for _, key := range slices.Sorted(maps.Keys(c)) {
		if _, _, err := file.Set(key, c[key]); err != nil {
			return nil, err
		}
	}
	var text bytes.Buffer
	_, err := file.Write(&text, properties.UTF8)
	return text.Bytes(), err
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
