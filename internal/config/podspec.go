package config

import (
	"encoding/json"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"
)

// readPodSpec refuses only what would break the worker. The API server judges the rest.
func readPodSpec(v value) json.RawMessage {
	if isBlank(v.node) {
		return nil
	}
	for _, entry := range v.entries() {
		switch entry.key {
		case "apiVersion", "kind", "metadata", "spec":
			entry.failf("pod_spec takes what is under a pod's spec, and no %s; labels and annotations go beside it", entry.key)
		case "restartPolicy":
			if entry.node.Value != "Never" {
				entry.failf("restartPolicy is always Never: allot replaces a worker that has ended")
			}
		case "containers":
			checkContainers(entry, WorkerContainer)
		case "initContainers":
			checkContainers(entry, InitContainer)
		}
	}
	return podJSON(v, false)
}

// checkContainers checks a list in which allot's container has the name own, or none.
func checkContainers(list value, own string) {
	if isNull(list.node) || isBlank(list.node) {
		list.failf("%s has no value", list.key)
		return
	}
	for _, container := range list.list() {
		given := fields(container.entries())
		if name, named := given.get("name"); !named || name.word() == own {
			for _, key := range []string{"command", "args"} {
				if field, ok := given.get(key); ok {
					field.failf("allot sets the %s of the container %s; worker_args adds flags to the worker", key, own)
				}
			}
		} else if !given.has("image") {
			container.failf("each of %s needs name: %s, to change allot's own, or else a name and an image", list.key, own)
		}
	}
}

// podTextKeys hold only text, though it often looks like a number or a boolean.
var podTextKeys = []string{"args", "command", "matchLabels", "nodeSelector", "value", "values"}

// podJSON returns a part of a pod's spec as JSON. With asText, no scalar in it is a
// number or a boolean.
func podJSON(v value, asText bool) (encoded json.RawMessage) {
	var err error
	switch {
	case v.node.Kind == yaml.MappingNode:
		object := map[string]json.RawMessage{}
		for _, entry := range v.entries() {
			object[entry.key] = podJSON(entry, asText || slices.Contains(podTextKeys, entry.key))
		}
		encoded, err = json.Marshal(object)
	case v.node.Kind == yaml.SequenceNode:
		items := []json.RawMessage{}
		for _, item := range v.list() {
			items = append(items, podJSON(item, asText))
		}
		encoded, err = json.Marshal(items)
	case isNull(v.node) || isBlank(v.node):
		encoded = json.RawMessage("null")
	default:
		encoded, err = scalarJSON(v, asText)
	}
	v.fail(err)
	return encoded
}

// scalarJSON reads a scalar as kubectl does, for which yes is true and 0440 is octal.
func scalarJSON(v value, asText bool) (json.RawMessage, error) {
	text, _ := v.text()
	switch tag := v.node.ShortTag(); {
	case asText || !isPlain(v.node):
	case slices.Contains([]string{"true", "yes", "on", "false", "no", "off"}, strings.ToLower(text)):
		return json.Marshal(v.boolean())
	case tag == "!!int" || tag == "!!float":
		var number float64
		if err := v.node.Decode(&number); err != nil {
			return nil, err
		}
		return json.Marshal(number)
	}
	return json.Marshal(text)
}
