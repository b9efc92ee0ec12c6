package kubernetes

import (
	"encoding/json"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/allot/allot/internal/config/yamlkeys"
)

// readPodSpec returns the key pod_spec as JSON. It refuses only what would break the worker, and leaves
// the API server to judge the rest.
func readPodSpec(v yamlkeys.Value) json.RawMessage {
	if yamlkeys.IsBlank(v.Node) {
		return nil
	}
	for _, entry := range v.Entries() {
		switch entry.Key {
		case "apiVersion", "kind", "metadata", "spec":
			entry.Failf("pod_spec takes what is under a pod's spec, and no %s; labels and annotations go beside it", entry.Key)
		case "restartPolicy":
			if entry.Node.Value != "Never" {
				entry.Failf("restartPolicy is always Never: allot replaces a worker that has ended")
			}
		case "containers":
			checkContainers(entry, workerContainer)
		case "initContainers":
			checkContainers(entry, initContainer)
		}
	}
	return podJSON(v, false)
}

// checkContainers checks a list of containers. An item with the name own, or with no name, changes
// allot's container.
func checkContainers(list yamlkeys.Value, own string) {
	if yamlkeys.IsNull(list.Node) || yamlkeys.IsBlank(list.Node) {
		list.Failf("%s has no value", list.Key)
		return
	}
	for _, container := range list.List() {
		given := yamlkeys.Fields(container.Entries())
		if name, named := given.Get("name"); !named || name.Word() == own {
			for _, key := range []string{"command", "args"} {
				if field, ok := given.Get(key); ok {
					field.Failf("allot sets the %s of the container %s; worker_args adds flags to the worker", key, own)
				}
			}
		} else if !given.Has("image") {
			container.Failf("each of %s needs name: %s, to change allot's own, or else a name and an image", list.Key, own)
		}
	}
}

// podTextKeys are the keys of a pod's spec whose values are always text, although they often look like
// numbers or booleans.
var podTextKeys = []string{"args", "command", "matchLabels", "nodeSelector", "value", "values"}

// podJSON returns a part of a pod's spec as JSON. With asText, no scalar in it is a
// number or a boolean.
func podJSON(v yamlkeys.Value, asText bool) (encoded json.RawMessage) {
	var err error
	switch {
	case v.Node.Kind == yaml.MappingNode:
		encoded, err = json.Marshal(yamlkeys.Map(v, func(entry yamlkeys.Value) json.RawMessage {
			return podJSON(entry, asText || slices.Contains(podTextKeys, entry.Key))
		}))
	case v.Node.Kind == yaml.SequenceNode:
		items := yamlkeys.Each(v.List(), func(item yamlkeys.Value) json.RawMessage { return podJSON(item, asText) })
		encoded, err = json.Marshal(append([]json.RawMessage{}, items...)) // an empty list must not become null
	case yamlkeys.IsNull(v.Node) || yamlkeys.IsBlank(v.Node):
		encoded = json.RawMessage("null")
	default:
		encoded, err = scalarJSON(v, asText)
	}
	v.Fail(err)
	return encoded
}

// scalarJSON reads a scalar as kubectl does, for which yes is true and 0440 is octal.
func scalarJSON(v yamlkeys.Value, asText bool) (json.RawMessage, error) {
	text := v.Verbatim()
	switch tag := v.Node.ShortTag(); {
	case asText || !yamlkeys.IsPlain(v.Node):
	case slices.Contains([]string{"true", "yes", "on", "false", "no", "off"}, strings.ToLower(text)):
		return json.Marshal(v.Boolean())
	case tag == "!!int" || tag == "!!float":
		var number float64
		if err := v.Node.Decode(&number); err != nil {
			return nil, err
		}
		return json.Marshal(number)
	}
	return json.Marshal(text)
}
