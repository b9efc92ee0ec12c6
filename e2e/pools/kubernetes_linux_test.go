//go:build integration

package pools

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/allot/allot/e2e/harness"
)

// kube is a real Kubernetes, in which a test has the shipped RBAC in namespaces of its
// own. docs/reference/kubernetes.md lists the variables that describe the cluster.
type kube struct {
	*harness.Sandbox
	system, workers string // the namespaces
}

func newKube(t *testing.T) *kube {
	if os.Getenv("KUBECONFIG") == "" || os.Getenv("ALLOT_TEST_ALLOT_IMAGE") == "" {
		t.Fatal("set KUBECONFIG and ALLOT_TEST_ALLOT_IMAGE, or run .ci/kubernetes")
	}
	prefix := "allot-test-" + strings.ToLower(rand.Text()[:6])
	k := &kube{harness.New(t), prefix + "-system", prefix + "-workers"}
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(k.kubectl("", "describe", "pods"), k.kubectl("", "describe", "pods", "--namespace", k.system))
		}
		k.kubectl("", "delete", "namespace", k.system, k.workers, "--wait=false", "--ignore-not-found")
	})
	k.kubectl(k.shipped("rbac.yaml"), "create", "--namespace=", "--filename=-")
	k.Await("the namespace's service account", func() bool { return len(k.names("serviceaccounts")) > 0 })

	var current struct {
		Clusters []struct{ Cluster json.RawMessage }
	}
	k.Check(json.Unmarshal([]byte(k.kubectl("", "config", "view", "--minify", "--flatten", "--output=json")), &current))
	k.Write("kubeconfig", fmt.Sprintf(`{"current-context": "c", "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
		"clusters": [{"name": "c", "cluster": %s}], "users": [{"name": "u", "user": {"token": %q}}]}`,
		current.Clusters[0].Cluster, strings.TrimSpace(k.kubectl("", "create", "token", "allot", "--namespace", k.system))))
	return k
}

func (k *kube) shipped(name string) string {
	k.Helper()
	text, err := os.ReadFile(harness.InProject("deploy/" + name))
	k.Check(err)
	return strings.NewReplacer("allot-system", k.system, "allot-workers", k.workers).Replace(string(text))
}

// kubectl acts as the cluster's administrator, in the workers' namespace by default.
func (k *kube) kubectl(input string, args ...string) string {
	k.Helper()
	var stderr bytes.Buffer
	ctx, cancel := context.WithTimeout(context.Background(), 2*harness.Patience) // cleanups call it too
	defer cancel()
	cmd := exec.CommandContext(ctx, "kubectl", append([]string{"--namespace", k.workers}, args...)...)
	cmd.Stdin, cmd.Stderr = strings.NewReader(input), &stderr
	output, err := cmd.Output()
	if err != nil {
		k.Fatalf("kubectl %q: %v: %s", args, err, &stderr)
	}
	return string(output)
}

func (k *kube) names(kinds string) []string {
	k.Helper()
	return strings.Fields(k.kubectl("", "get", kinds, "--output=jsonpath={.items[*].metadata.name}"))
}

func (k *kube) awaitNothingLeft() {
	k.Helper()
	k.Await("pods and secrets to go", func() bool { return len(k.names("pods,secrets")) == 0 })
}

// engine describes a pool whose pods meet the restricted Pod Security Standard, but
// for hostNetwork.
func (k *kube) engine(worker, image string) harness.Engine {
	host := os.Getenv("ALLOT_TEST_HOST")
	return harness.Engine{
		Host: host,
		Pool: fmt.Sprintf(`
engine: kubernetes
worker: %s
kubernetes:
  kubeconfig: kubeconfig
  namespace: %s
  image: %s
  allot_image: %s
  pod_spec:
    hostNetwork: %t
    securityContext: {runAsNonRoot: true, runAsUser: 1234, seccompProfile: {type: RuntimeDefault}}
    volumes: [{name: scratch, emptyDir: {}}]
    containers:
      - name: worker
        workingDir: /scratch
        env: [{name: FROM_POD, value: 1}]
        volumeMounts: [{name: scratch, mountPath: /scratch}]
        securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
`, worker, k.workers, image, os.Getenv("ALLOT_TEST_ALLOT_IMAGE"), host == ""),
		Workers: func() []string { return k.names("pods") },
		Evict:   func(node string) { k.kubectl("", "delete", "pod", node, "--wait=false") },
		Task:    inBusybox("echo task $ALLOT_TASK on $ALLOT_NODE; until [ -e released ]; do busybox sleep 0.5; done"),
		Release: func() {
			for _, pod := range k.names("pods") {
				k.kubectl("", "exec", pod, "--container=worker", "--", "busybox", "touch", "/scratch/released")
			}
		},
	}
}

func busyboxImage() string { return cmp.Or(os.Getenv("ALLOT_TEST_IMAGE"), "busybox") }

func inBusybox(script string) []string { return []string{"--", "busybox", "sh", "-c", script} }

func TestKubernetesProvisionsAndReplacesWorkers(t *testing.T) {
	k := newKube(t)
	checkProvisioning(k.Sandbox, k.engine("{cpus: 0.4, memory: 512Mi, gpu: 2}", busyboxImage()))
	k.awaitNothingLeft()
}

func TestKubernetesPodKeepsItsTokenFromTasks(t *testing.T) {
	k := newKube(t)
	l := k.engine("{cpus: 0.1, memory: 256Mi}", busyboxImage())
	k.StartPool(l)
	k.Env = append(k.Env, "FROM_LAPTOP=1")
	run := k.Start(append([]string{"run", "--partition", "lent", "--cpus", "0.1", "--env", "GIVEN=1"}, inBusybox(`
		env; pwd; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline; grep -r allot1_ /.allot/home; ls /var/run/secrets/kubernetes.io/*
		echo looked; until [ -e released ]; do busybox sleep 0.5; done`)...)...).Says("looked")

	var secrets struct {
		Items []struct{ Data map[string][]byte }
	}
	k.Check(json.Unmarshal([]byte(k.kubectl("", "get", "secrets", "--output=json")), &secrets))
	if len(secrets.Items) != 1 || len(secrets.Items[0].Data["ALLOT_TOKEN"]) == 0 {
		t.Fatalf("want one Secret with a token, got %d", len(secrets.Items))
	}
	token, seen := string(secrets.Items[0].Data["ALLOT_TOKEN"]), run.Stdout()
	if strings.Contains(seen+k.kubectl("", "get", "pods", "--output=json"), token) {
		t.Errorf("the token is in the pod's spec, or its task can read it: %s", run)
	}
	for text, want := range map[string]bool{
		"FROM_POD=1\n": true, "GIVEN=1\n": true, "\n/scratch\n": true, "NVIDIA_VISIBLE_DEVICES=void\n": true,
		"FROM_LAPTOP": false, "ca.crt": false,
	} {
		if strings.Contains(seen, text) != want {
			t.Errorf("the task shows %q: %t, want %t: %s", text, !want, want, run)
		}
	}
	l.Release()
	run.Exits(0)
	k.awaitNothingLeft()
}

// Under cgroup v2 the kernel kills the whole pod, worker and all. Under v1 it kills the task alone.
func TestKubernetesTaskThatFillsItsPodFails(t *testing.T) {
	k := newKube(t)
	k.StartPool(k.engine("{cpus: 0.1, memory: 256Mi}", busyboxImage()))
	k.Allot("run", "-d", "--partition", "lent", "--cpus", "0.1", "--", "busybox", "dd", "if=/dev/zero", "of=/dev/null", "bs=1000M")
	k.Await("the job to fail", func() bool { return k.Show("1").State == "failed" })
	if attempts := k.Show("1").Attempts; len(attempts) != 1 {
		t.Errorf("the attempts are %+v", attempts)
	}
	k.awaitNothingLeft()
}

func TestKubernetesSaysWhyNoWorkerComes(t *testing.T) {
	k := newKube(t)
	k.kubectl("", "create", "quota", "gpus", "--hard=requests.nvidia.com/gpu=0")
	k.Await("the quota to count", func() bool { return k.kubectl("", "get", "quota", "gpus", "--output=jsonpath={.status.used}") != "" })
	k.StartPool(k.engine("{cpus: 0.1, memory: 256Mi, gpu: 64}", busyboxImage()))
	job := strings.TrimSpace(k.Allot("run", "-d", "--partition", "lent", "--cpus", "0.1", "--gpu", "1", "--", "true"))
	awaitReason := func(reason string) {
		t.Helper()
		k.Await(reason, func() bool {
			return strings.Contains(k.Allot("pools"), reason) && strings.Contains(k.Allot("why", job), reason)
		})
	}
	awaitReason("exceeded quota: gpus")
	k.kubectl("", "delete", "quota", "gpus")
	awaitReason("Insufficient nvidia.com/gpu")
	k.Allot("cancel", job)
	k.awaitNothingLeft()
}

func TestKubernetesRunsTheShippedServer(t *testing.T) {
	k := newKube(t)
	manifest := strings.NewReplacer("ALLOT_IMAGE", os.Getenv("ALLOT_TEST_ALLOT_IMAGE"), "TASK_IMAGE", busyboxImage(),
		"cpus: 8, memory: 32Gi, gpu: 2", "cpus: 0.1, memory: 256Mi", "cpu: 500m", "cpu: 100m").Replace(k.shipped("server.yaml"))
	k.kubectl("", "label", "namespace", k.system, "pod-security.kubernetes.io/warn=restricted")
	k.kubectl(manifest, "create", "--namespace=", "--filename=-", "--dry-run=server", "--warnings-as-errors")

	// The cluster may have no volumes to give, and no pod network.
	manifest, _, _ = strings.Cut(manifest, "  volumeClaimTemplates:")
	manifest += "        - {name: home, emptyDir: {}}\n"
	if os.Getenv("ALLOT_TEST_HOST") == "" {
		_, port, _ := net.SplitHostPort(strings.TrimPrefix(k.kubectl("", "config", "view", "--minify", "--output=jsonpath={..cluster.server}"), "https://"))
		manifest = strings.NewReplacer("0.0.0.0", "127.0.0.1", "allot."+k.system+".svc", "127.0.0.1",
			"enableServiceLinks: false", "hostNetwork: true", "httpGet: {", "httpGet: {host: 127.0.0.1, ",
			"  image: "+busyboxImage(), "  pod_spec: {hostNetwork: true}\n          image: "+busyboxImage(),
			"env:", `env:
            - {name: KUBERNETES_SERVICE_HOST, value: 127.0.0.1}
            - {name: KUBERNETES_SERVICE_PORT, value: "`+port+`"}`).Replace(manifest)
	}
	k.kubectl(manifest, "create", "--namespace=", "--filename=-")
	k.kubectl("", "rollout", "status", "--namespace", k.system, "statefulset/allot", "--timeout", harness.Patience.String())
	run := []string{"exec", "--namespace", k.system, "allot-0", "--", "allot", "run", "--partition", "shared", "--cpus", "0.1"}
	if got := k.kubectl("", append(run, inBusybox("echo $ALLOT_NODE")...)...); got != k.names("pods")[0]+"\n" {
		t.Errorf("the task ran on %q, not in the pod", got)
	}
}
