package config

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/allot/allot/internal/base/lazy"
	"github.com/allot/allot/internal/model/resource"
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
