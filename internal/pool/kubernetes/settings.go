package kubernetes

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/allot/allot/internal/base/lazy"
	"github.com/allot/allot/internal/config/yamlkeys"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/pool"
)

// Settings are what a pool's kubernetes block says.
type Settings struct {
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

// Traits gives pod_spec's activeDeadlineSeconds as a worker's lifetime.
func (s Settings) Traits() pool.Traits {
	var spec struct{ ActiveDeadlineSeconds uint32 }
	_ = json.Unmarshal(s.PodSpec, &spec) // the API server will say what is wrong
	return pool.Traits{Lifetime: time.Duration(spec.ActiveDeadlineSeconds) * time.Second}
}

// The names by which pod_spec refers to the containers of a worker's pod.
const (
	workerContainer = "worker"
	initContainer   = "allot"
)

var settingsKeys = yamlkeys.NewKeySet("kubeconfig", "context", "namespace", "image", "allot_image",
	"resource_names", "labels", "annotations", "pod_spec")

// ReadSettings reads a pool's kubernetes block.
func ReadSettings(block yamlkeys.Value) (settings Settings) {
	given := block.Fields(settingsKeys)
	for _, field := range given {
		switch field.Key {
		case "kubeconfig":
			settings.Kubeconfig = field.AbsoluteFile()
		case "context":
			settings.Context = field.Word()
		case "namespace":
			settings.Namespace = yamlkeys.Parse(field, parseNamespace)
		case "image":
			settings.Image = field.Word()
		case "allot_image":
			settings.AllotImage = field.Word()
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
	if !given.Has("image") {
		block.Failf("kubernetes needs image, in which tasks run")
	}
	if !given.Has("allot_image") {
		block.Failf("kubernetes needs allot_image, an image built from allot's Dockerfile")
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

func readResourceNames(v yamlkeys.Value) map[resource.Name]string {
	names := map[resource.Name]string{}
	for _, entry := range v.EntriesBy(strings.ToLower) {
		device, err := resource.ParseName(entry.Key)
		if err == nil && !device.IsDevice() {
			err = errors.New("only a device can have another name")
		}
		entry.Fail(err)
		names[device] = yamlkeys.Parse(entry, func(text string) (string, error) {
			if !strings.Contains(text, "/") {
				return "", fmt.Errorf("%q lacks its vendor: write it as in nvidia.com/gpu", text)
			}
			return text, nil
		})
	}
	return names
}

func readPodMetadata(v yamlkeys.Value) map[string]string {
	texts := map[string]string{}
	for _, entry := range v.Entries() {
		if strings.HasPrefix(entry.Key, "allot/") {
			entry.Failf("%s: names that begin with allot/ are allot's own", entry.Key)
		}
		texts[entry.Key], _ = entry.Text()
	}
	return texts
}
