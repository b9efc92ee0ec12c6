package kubernetes

import (
	"encoding/json"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/pool"
)

// expectPod compares the parts of a worker's pod that paths such as spec.containers.0.env name.
func expectPod(t *testing.T, settings Settings, w pool.Worker, want map[string]string) {
	t.Helper()
	made, err := newPod(settings, w, map[string]string{poolLabel: "p"}, time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC))
	if err != nil {
		t.Fatal(err)
	}
	if strings.Contains(string(encode(made)), token) {
		t.Errorf("the token is in %s", encode(made))
	}
	for path, want := range want {
		part := encode(made)
		for step := range strings.SplitSeq(path, ".") {
			var (
				fields object
				items  []json.RawMessage
			)
			if i, err := strconv.Atoi(step); err == nil && decode(part, &items) && i < len(items) {
				part = items[i]
			} else {
				decode(part, &fields)
				part = fields[step]
			}
		}
		if string(part) != want {
			t.Errorf("%s is %s, want %s", path, part, want)
		}
	}
}

func TestThePlainPod(t *testing.T) {
	w := worker("w")
	w.Args = append(w.Args, "--label=a=$(ALLOT_TOKEN)$$")
	settings := Settings{Image: "tasks:1", AllotImage: "allot:1", Labels: map[string]string{"team": "ml"}, Annotations: map[string]string{"a": "b"}}
	expectPod(t, settings, w, map[string]string{
		"metadata.labels":                    `{"allot/pool":"p","app.kubernetes.io/managed-by":"allot","team":"ml"}`,
		"metadata.annotations":               `{"a":"b","karpenter.sh/do-not-disrupt":"true"}`,
		"spec.terminationGracePeriodSeconds": `300`,
		"spec.volumes.2":                     `{"name":"allot-shm","emptyDir":{"medium":"Memory"}}`,
		"spec.containers.0.volumeMounts.2":   `{"name":"allot-shm","mountPath":"/dev/shm"}`,
		"spec.restartPolicy":                 `"Never"`,
		"spec.automountServiceAccountToken":  `false`,
		"spec.initContainers.0.image":        `"allot:1"`,
		"spec.initContainers.0.args":         `["copy-self","/.allot/bin/allot"]`,
		"spec.containers.0.image":            `"tasks:1"`,
		"spec.containers.0.command":          `["/.allot/bin/allot"]`,
		"spec.containers.0.args":             `["worker","--node-name","w","--label=a=$$(ALLOT_TOKEN)$$$$","--container"]`,
		"spec.containers.0.env.1":            `{"name":"ALLOT_TOKEN","valueFrom":{"secretKeyRef":{"name":"w","key":"ALLOT_TOKEN"}}}`,
		"spec.containers.0.resources":        `{"requests":{"cpu":"4000m","memory":"8192Mi"},"limits":{"memory":"8192Mi","nvidia.com/gpu":"2"}}`,
	})
}

func TestSizesAndDevices(t *testing.T) {
	w := worker("w")
	w.Size = pool.Size{CPUs: resource.One / 3, Devices: []pool.Devices{{Name: "fpga", Count: 1, Vendor: "amd.com"}}}
	expectPod(t, Settings{}, w, map[string]string{
		"spec.containers.0.resources": `{"requests":{"cpu":"334m"},"limits":{"amd.com/fpga":"1"}}`,
		"spec.containers.0.env.1":     `{"name":"NVIDIA_VISIBLE_DEVICES","value":"void"}`,
	})
	expectPod(t, Settings{ResourceNames: map[resource.Name]string{"gpu": "nvidia.com/mig-1g.10gb"}}, worker("w"), map[string]string{
		"spec.containers.0.resources.limits": `{"memory":"8192Mi","nvidia.com/mig-1g.10gb":"2"}`,
	})
	w.Size.Devices[0].Vendor = ""
	_, err := newPod(Settings{}, w, nil, time.Now())
	expect.Error(t, err, "add resource_names: {fpga: VENDOR/fpga}")
}

func TestPodSpecIsMergedIn(t *testing.T) {
	expectPod(t, Settings{Image: "tasks:1", PodSpec: json.RawMessage(`{
		"activeDeadlineSeconds": 3600, "automountServiceAccountToken": true, "enableServiceLinks": null,
		"tolerations": [{"key": "a"}, {"key": "a", "effect": "NoExecute"}],
		"volumes": [{"name": "data", "nfs": {}}, {"name": "allot-home", "ephemeral": {}}],
		"initContainers": [{"name": "allot", "securityContext": {"runAsUser": 7, "capabilities": null}}],
		"containers": [
			{"name": "sidecar", "image": "s"},
			{"name": "worker", "resources": {"limits": {"cpu": 8}}, "env": [{"name": "A", "value": "1"}],
			 "volumeMounts": [{"name": "data", "mountPath": "/a"}, {"name": "data", "mountPath": "/b"}]}]}`)},
		worker("w"), map[string]string{
			"spec.automountServiceAccountToken":          `true`,
			"spec.enableServiceLinks":                    ``,
			"spec.tolerations":                           `[{"key":"a"},{"key":"a","effect":"NoExecute"}]`,
			"spec.volumes":                               `[{"emptyDir":{},"name":"allot-bin"},{"ephemeral":{},"name":"allot-home"},{"emptyDir":{"medium":"Memory"},"name":"allot-shm"},{"name":"data","nfs":{}}]`,
			"spec.initContainers.0.securityContext":      `{"allowPrivilegeEscalation":false,"readOnlyRootFilesystem":true,"runAsUser":7}`,
			"spec.initContainers.0.resources":            `{"requests":{"cpu":"4000m","memory":"8192Mi"},"limits":{"cpu":8,"memory":"8192Mi"}}`,
			"spec.containers.0.image":                    `"tasks:1"`,
			"spec.containers.0.args":                     `["worker","--node-name","w","--container","--until","2026-01-01T13:00:00Z"]`,
			"spec.containers.0.resources.limits":         `{"cpu":8,"memory":"8192Mi","nvidia.com/gpu":"2"}`,
			"spec.containers.0.env.1.name":               `"ALLOT_TOKEN"`,
			"spec.containers.0.env.2":                    `{"name":"A","value":"1"}`,
			"spec.containers.0.volumeMounts.0.readOnly":  `true`,
			"spec.containers.0.volumeMounts.4.mountPath": `"/b"`,
			"spec.containers.1":                          `{"image":"s","name":"sidecar"}`,
		})
}

func TestAContainerWithoutANameIsAllotsOwn(t *testing.T) {
	spec := json.RawMessage(`{"containers": [{"imagePullPolicy": "Never"}], "initContainers": [{"imagePullPolicy": "Always"}]}`)
	expectPod(t, Settings{PodSpec: spec}, worker("w"), map[string]string{
		"spec.containers.0.name":                `"worker"`,
		"spec.containers.0.imagePullPolicy":     `"Never"`,
		"spec.initContainers.0.imagePullPolicy": `"Always"`,
	})
}

func FuzzAnyPodSpecMakesAPod(f *testing.F) {
	for _, seed := range []string{`{"containers": [null, {"name": "worker", "env": 1}]}`, `{"containers": null}`, `{"containers": [{"name": "worker", "resources": null}]}`, `[]`} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, spec []byte) {
		if json.Valid(spec) {
			expectPod(t, Settings{PodSpec: spec}, worker("w"), map[string]string{"metadata.name": `"w"`})
		}
	})
}
