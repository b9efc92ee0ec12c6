package config

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v4"

	"github.com/allot/allot/internal/lazy"
	"github.com/allot/allot/internal/resource"
)

// Kubernetes is what a pool's kubernetes block says.
type Kubernetes struct {
	Kubeconfig string `json:"kubeconfig,omitempty"` // empty to look where kubectl does
	Context    string `json:"context,omitempty"`    // empty for the current one
	Namespace  string `json:"namespace,omitempty"`  // empty for the context's

	Image      string `json:"image"`       // in which tasks run
	AllotImage string `json:"allot_image"` // whose entry point is allot

	ResourceNames map[resource.Name]string `json:"resource_names,omitempty"` // what Kubernetes calls each device
	Labels        map[string]string        `json:"labels,omitempty"`
	Annotations   map[string]string        `json:"annotations,omitempty"`
	PodSpec       json.RawMessage          `json:"pod_spec,omitempty"` // an object
}

// Deadline returns pod_spec's activeDeadlineSeconds, or zero.
func (k Kubernetes) Deadline() time.Duration {
	var spec struct{ ActiveDeadlineSeconds uint32 }
	_ = json.Unmarshal(k.PodSpec, &spec) // the API server will say what is wrong
	return time.Duration(spec.ActiveDeadlineSeconds) * time.Second
}

// The names by which pod_spec refers to the containers of a worker's pod.
const (
	WorkerContainer = "worker"
	InitContainer   = "allot"
)

var kubernetesKeys = newKeySet("kubeconfig", "context", "namespace", "image", "allot_image",
	"resource_names", "labels", "annotations", "pod_spec")

func readKubernetes(block value) (settings Kubernetes) {
	given := block.fields(kubernetesKeys)
	for _, field := range given {
		switch field.key {
		case "kubeconfig":
			settings.Kubeconfig = absoluteFile(field)
		case "context":
			settings.Context = field.word()
		case "namespace":
			settings.Namespace = parsed(field, parseNamespace)
		case "image":
			settings.Image = field.word()
		case "allot_image":
			settings.AllotImage = field.word()
		case "resource_names":
			settings.ResourceNames = readResourceNames(field)
		case "labels":
			settings.Labels = readPodMetadata(field)
		case "annotations":
			settings.Annotations = readPodMetadata(field)
		case "pod_spec":
			settings.PodSpec = readPodSpec(field)
		}
	}
	if !given.has("image") {
		block.failf("kubernetes needs image, in which tasks run")
	}
	if !given.has("allot_image") {
		block.failf("kubernetes needs allot_image, an image built from allot's Dockerfile")
	}
	return settings
}

var namespaceName = lazy.Regexp(`^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$`)

func parseNamespace(text string) (string, error) {
	name := strings.ToLower(text)
	if !namespaceName().MatchString(name) {
		return "", fmt.Errorf("%q is not up to 63 letters, digits and inner hyphens", text)
	}
	return name, nil
}

func readResourceNames(v value) map[resource.Name]string {
	names := map[resource.Name]string{}
	for _, entry := range v.entriesBy(strings.ToLower) {
		device, err := resource.ParseName(entry.key)
		if err == nil && !device.IsDevice() {
			err = errors.New("only a device can have another name")
		}
		entry.fail(err)
		names[device] = parsed(entry, func(text string) (string, error) {
			if !strings.Contains(text, "/") {
				return "", fmt.Errorf("%q lacks its vendor: write it as in nvidia.com/gpu", text)
			}
			return text, nil
		})
	}
	return names
}

func readPodMetadata(v value) map[string]string {
	texts := map[string]string{}
	for _, entry := range v.entries() {
		if strings.HasPrefix(entry.key, "allot/") {
			entry.failf("%s: names that begin with allot/ are allot's own", entry.key)
		}
		texts[entry.key], _ = entry.text()
	}
	return texts
}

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
