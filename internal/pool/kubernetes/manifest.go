package kubernetes

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/allot/allot/internal/files/home"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/pool"
)

// CopyCommand is the command by which allot copies itself to the path that follows.
const CopyCommand = "copy-self"

// The paths in a pod of allot's binary and of the worker's files.
const (
	binDir  = "/.allot/bin"
	binary  = binDir + "/allot"
	homeDir = "/.allot/home"
)

// manifest is a pod or a Secret to make.
type manifest struct {
	APIVersion string            `json:"apiVersion"`
	Kind       string            `json:"kind"`
	Metadata   metav1.ObjectMeta `json:"metadata"`
	Spec       json.RawMessage   `json:"spec,omitempty"`
	StringData map[string]string `json:"stringData,omitempty"`
	Immutable  bool              `json:"immutable,omitempty"`
}

// emptySecret is for dry runs.
var emptySecret = manifest{APIVersion: "v1", Kind: "Secret", Metadata: metav1.ObjectMeta{GenerateName: "allot-"}}

// The parts of a pod's spec that allot writes.
type (
	podSpec struct {
		RestartPolicy                 string      `json:"restartPolicy"`
		AutomountServiceAccountToken  bool        `json:"automountServiceAccountToken"`
		EnableServiceLinks            bool        `json:"enableServiceLinks"`
		ActiveDeadlineSeconds         int64       `json:"activeDeadlineSeconds,omitempty"`
		TerminationGracePeriodSeconds int64       `json:"terminationGracePeriodSeconds"`
		InitContainers                []container `json:"initContainers"`
		Containers                    []container `json:"containers"`
		Volumes                       []volume    `json:"volumes"`
	}
	container struct {
		Name                     string          `json:"name"`
		Image                    string          `json:"image"`
		Command                  []string        `json:"command,omitempty"`
		Args                     []string        `json:"args"`
		Env                      []variable      `json:"env,omitempty"`
		Resources                resources       `json:"resources"`
		VolumeMounts             []mount         `json:"volumeMounts"`
		SecurityContext          json.RawMessage `json:"securityContext,omitempty"`
		TerminationMessagePolicy string          `json:"terminationMessagePolicy"`
	}
	variable struct {
		Name      string `json:"name"`
		Value     string `json:"value,omitempty"`
		ValueFrom struct {
			SecretKeyRef struct {
				Name string `json:"name"`
				Key  string `json:"key"`
			} `json:"secretKeyRef"`
		} `json:"valueFrom,omitzero"`
	}
	resources struct {
		Requests quantities `json:"requests,omitempty"`
		Limits   quantities `json:"limits,omitempty"`
	}
	quantities map[string]json.RawMessage // pod_spec may give a number or a text
	mount      struct {
		Name      string `json:"name"`
		MountPath string `json:"mountPath"`
		ReadOnly  bool   `json:"readOnly,omitempty"`
	}
	volume struct {
		Name     string   `json:"name"`
		EmptyDir emptyDir `json:"emptyDir"`
	}
	emptyDir struct {
		Medium string `json:"medium,omitempty"`
	}
)

// unprivileged is all that the restricted Pod Security Standard asks of a container itself.
const unprivileged = `{"allowPrivilegeEscalation":false,"capabilities":{"drop":["ALL"]},"readOnlyRootFilesystem":true}`

// newPod returns the pod of a worker. Its Secret has the same name.
func newPod(settings Settings, worker pool.Worker, own map[string]string, now time.Time) (manifest, error) {
	size, err := sizeOf(worker.Size, settings.ResourceNames)
	if err != nil {
		return manifest{}, err
	}
	spec := podSpec{
		RestartPolicy: "Never", TerminationGracePeriodSeconds: int64(pool.Grace.Seconds()),
		InitContainers: []container{{
			Name: initContainer, Image: settings.AllotImage, Args: []string{CopyCommand, binary},
			VolumeMounts:    []mount{{Name: "allot-bin", MountPath: binDir}},
			SecurityContext: json.RawMessage(unprivileged), TerminationMessagePolicy: "FallbackToLogsOnError",
		}},
		Containers: []container{{
			Name: workerContainer, Image: settings.Image, Command: []string{binary},
			Args: escapeArgs(append(slices.Clone(worker.Args), "--container")), Env: environment(worker), Resources: size,
			VolumeMounts: []mount{
				{Name: "allot-bin", MountPath: binDir, ReadOnly: true}, {Name: "allot-home", MountPath: homeDir},
				// A container's own /dev/shm has 64 MiB, on which PyTorch's data loaders and NCCL die.
				{Name: "allot-shm", MountPath: "/dev/shm"},
			},
			TerminationMessagePolicy: "FallbackToLogsOnError",
		}},
		Volumes: []volume{{Name: "allot-bin"}, {Name: "allot-home"}, {Name: "allot-shm", EmptyDir: emptyDir{Medium: "Memory"}}},
	}
	spec.adjustFor(settings.PodSpec, now)

	labels := map[string]string{"app.kubernetes.io/managed-by": "allot"}
	maps.Copy(labels, settings.Labels)
	maps.Copy(labels, own)
	// Karpenter evicts even a pod that no controller would replace, to pack its nodes tighter.
	annotations := map[string]string{"karpenter.sh/do-not-disrupt": "true"}
	maps.Copy(annotations, settings.Annotations)
	return manifest{
		APIVersion: "v1", Kind: "Pod",
		Metadata: metav1.ObjectMeta{Name: worker.Name, Labels: labels, Annotations: annotations},
		Spec:     merge("spec", encode(spec), settings.PodSpec),
	}, nil
}

// adjustFor sets the fields that depend on the user's pod_spec, which is given as patch and merged in
// later.
func (s *podSpec) adjustFor(patch json.RawMessage, now time.Time) {
	var merged podSpec
	if json.Unmarshal(merge("spec", encode(s), patch), &merged) != nil || len(merged.Containers) == 0 {
		return // the API server will say what is wrong
	}
	// A quota or a LimitRange makes the same demands of every container, so the init container copies the
	// worker's resources. That costs nothing: a pod takes the larger of the two amounts, not their sum.
	worker := merged.Containers[0].Resources
	s.InitContainers[0].Resources = resources{worker.Requests.withoutDevices(), worker.Limits.withoutDevices()}
	// The deadline counts from the pod's start, so this errs on the early side.
	if merged.ActiveDeadlineSeconds > 0 {
		until := time.Unix(now.Unix()+merged.ActiveDeadlineSeconds, 0)
		s.Containers[0].Args = append(s.Containers[0].Args, "--until", until.UTC().Format(time.RFC3339))
	}
}

func (q quantities) withoutDevices() quantities {
	maps.DeleteFunc(q, func(name string, _ json.RawMessage) bool { return name != "cpu" && name != "memory" })
	return q
}

// sizeOf returns the requests and limits of a worker's container. It sets no limit on CPUs, which in
// allot are a weight.
func sizeOf(size pool.Size, names map[resource.Name]string) (resources, error) {
	const milli = resource.One / 1000
	r := resources{quantities{"cpu": encode(fmt.Sprintf("%dm", (size.CPUs+milli-1)/milli))}, quantities{}}
	if size.Memory > 0 {
		r.Requests["memory"] = encode(fmt.Sprintf("%dMi", size.Memory))
		r.Limits["memory"] = r.Requests["memory"]
	}
	for _, devices := range size.Devices {
		name := names[devices.Name]
		switch {
		case name != "":
		case devices.Vendor != "":
			name = devices.Vendor + "/" + string(devices.Name)
		case devices.Name == resource.GPU:
			name = "nvidia.com/gpu"
		default:
			return r, fmt.Errorf("the device %s has no name in Kubernetes: add resource_names: {%[1]s: VENDOR/%[1]s}", devices.Name)
		}
		r.Limits[name] = encode(fmt.Sprint(devices.Count))
	}
	return r, nil
}

func environment(worker pool.Worker) []variable {
	env := []variable{{Name: home.Variable, Value: homeDir}}
	// CUDA's images set this variable to all, which would show every GPU of the node to a pod that asked
	// for none.
	if !slices.ContainsFunc(worker.Size.Devices, func(d pool.Devices) bool { return d.Name == resource.GPU && d.Count > 0 }) {
		env = append(env, variable{Name: "NVIDIA_VISIBLE_DEVICES", Value: "void"})
	}
	for _, name := range slices.Sorted(maps.Keys(worker.Env)) {
		secret := variable{Name: name}
		secret.ValueFrom.SecretKeyRef.Name, secret.ValueFrom.SecretKeyRef.Key = worker.Name, name
		env = append(env, secret)
	}
	return env
}

// escapeArgs keeps the kubelet from replacing $(NAME) in args.
func escapeArgs(args []string) []string {
	for i, arg := range args {
		args[i] = strings.ReplaceAll(arg, "$", "$$")
	}
	return args
}

func newSecret(owner pod, env, labels map[string]string) manifest {
	return manifest{
		APIVersion: "v1", Kind: "Secret", StringData: env, Immutable: true,
		Metadata: metav1.ObjectMeta{
			Name: owner.Metadata.Name, Labels: labels,
			OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "Pod", Name: owner.Metadata.Name, UID: owner.Metadata.UID}},
		},
	}
}
