package kubernetes

import (
	"encoding/json"
	"path/filepath"
	"testing"

	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/config/yamlkeys"
	"github.com/allot/allot/internal/config/yamlkeys/yamltest"
	"github.com/allot/allot/internal/model/resource"
)

func parseKubernetes(text string) (Settings, error) {
	src := yamlkeys.NewSource("in.yaml", yamlkeys.MaxFileBytes)
	block, err := src.Parse([]byte(text))
	if err != nil {
		return Settings{}, err
	}
	settings := ReadSettings(block)
	return settings, src.Err()
}

const kubernetesBlock = `
kubeconfig: kube/config
context: Prod
namespace: " ML "
image: tasks:1
allot-image: allot:1
resource_names: {GPU: nvidia.com/gpu.shared}
labels: {team: 007}
annotations: {sidecar.istio.io/inject: false}
pod_spec:
  hostIPC: Yes
  enableServiceLinks: ~
  nodeSelector: {gpu: true}
  terminationGracePeriodSeconds: 1e3
  volumes: [{name: "1", secret: {secretName: s, defaultMode: 0440}}]
  containers:
    - &worker {name: worker, env: [{name: SEED, value: 010}], resources: {limits: {cpu: 0.5, memory: 4Gi}}}
    - {<<: *worker, name: sidecar, image: s, args: [--port, 80], env: [], resources: {}}
`

func TestKubernetesBlock(t *testing.T) {
	got, err := parseKubernetes(kubernetesBlock)
	if err != nil {
		t.Fatal(err)
	}
	kubeconfig, _ := filepath.Abs("kube/config")
	expect.Equal(t, "settings", got, Settings{
		Kubeconfig: kubeconfig, Context: "Prod", Namespace: "ml", Image: "tasks:1", AllotImage: "allot:1",
		ResourceNames: map[resource.Name]string{"gpu": "nvidia.com/gpu.shared"},
		Labels:        map[string]string{"team": "007"},
		Annotations:   map[string]string{"sidecar.istio.io/inject": "false"},
		PodSpec: json.RawMessage(`{"containers":[` +
			`{"env":[{"name":"SEED","value":"010"}],"name":"worker","resources":{"limits":{"cpu":0.5,"memory":"4Gi"}}},` +
			`{"args":["--port","80"],"env":[],"image":"s","name":"sidecar","resources":{}}],` +
			`"enableServiceLinks":null,"hostIPC":true,"nodeSelector":{"gpu":"true"},"terminationGracePeriodSeconds":1000,` +
			`"volumes":[{"name":"1","secret":{"defaultMode":288,"secretName":"s"}}]}`),
	})

}

const wrongKubernetesBlock = `namespace: a/b
resource_names: {gpu: gpu, cpus: a/b}
labels: {allot/pool: p}
pod_spec:
  spec: {}
  restartPolicy: Always
  priority: .inf
  containers:
    - {name: worker, command: [sh]}
    - {name: main, workingDir: /}
  initContainers:
`

func TestMistakesInKubernetesBlocks(t *testing.T) {
	_, err := parseKubernetes(wrongKubernetesBlock)
	yamltest.ExpectMistakes(t, err,
		`in.yaml:1: namespace: "a/b" is not`,
		"in.yaml:1: kubernetes needs image",
		"in.yaml:1: kubernetes needs allot_image",
		`in.yaml:2: gpu: "gpu" lacks its vendor`,
		"in.yaml:2: cpus: only a device",
		"in.yaml:3: allot/pool: names that begin with allot/",
		"in.yaml:5: pod_spec takes what is under a pod's spec",
		"in.yaml:6: restartPolicy is always Never",
		"in.yaml:7: priority: ",
		"in.yaml:9: allot sets the command of the container worker",
		"in.yaml:10: each of containers needs name: worker",
		"in.yaml:11: initContainers has no value",
	)
}

func FuzzKubernetesBlock(f *testing.F) {
	f.Add(kubernetesBlock)
	f.Add(wrongKubernetesBlock)
	f.Fuzz(func(t *testing.T, text string) {
		settings, err := parseKubernetes(text)
		if err != nil {
			yamltest.ExpectPlace(t, err)
		} else if _, err := json.Marshal(settings); err != nil || settings.Image == "" || settings.AllotImage == "" {
			t.Errorf("accepted %+v: %v", settings, err)
		}
	})
}
