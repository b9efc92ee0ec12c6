package kubernetes

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"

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

// ReadSettings reads a pool's kubernetes block.
func ReadSettings(block yamlkeys.Value) (settings Settings) {
	table := yamlkeys.Table{
		yamlkeys.Into("kubeconfig", &settings.Kubeconfig, yamlkeys.Value.AbsoluteFile),
		yamlkeys.Into("context", &settings.Context, yamlkeys.Value.Word),
		yamlkeys.Parsed("namespace", &settings.Namespace, parseNamespace),
		yamlkeys.Into("image", &settings.Image, yamlkeys.Value.Word),
		yamlkeys.Into("allot_image", &settings.AllotImage, yamlkeys.Value.Word),
		yamlkeys.Into("resource_names", &settings.ResourceNames, readResourceNames),
		yamlkeys.Into("labels", &settings.Labels, readPodMetadata),
		yamlkeys.Into("annotations", &settings.Annotations, readPodMetadata),
		yamlkeys.Into("pod_spec", &settings.PodSpec, readPodSpec),
	}
	given := block.Fields(table.Keys())
	table.Read(given)
	if !given.Has("image") {
		block.Failf("kubernetes needs image, in which tasks run")
	}
	if !given.Has("allot_image") {
		block.Failf("kubernetes needs allot_image, an image built from allot's Dockerfile")
	}
	return settings
}

func parseNamespace(text string) (string, error) {
	name := strings.ToLower(text)
	if len(validation.IsDNS1123Label(name)) > 0 {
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
	return yamlkeys.Map(v, func(entry yamlkeys.Value) string {
		if strings.HasPrefix(entry.Key, "allot/") {
			entry.Failf("%s: names that begin with allot/ are allot's own", entry.Key)
		}
		return entry.Verbatim()
	})
}
