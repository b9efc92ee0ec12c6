package kubernetes

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/pool"
)

const evicted = `{"type": "DisruptionTarget", "status": "True", "reason": "EvictionByEvictionAPI", "message": "Eviction API: evicting"}`

func TestPhasesAndReasons(t *testing.T) {
	containers := func(phase, init, worker string) string {
		return fmt.Sprintf(`"status": {"phase": %q, "conditions": [{"type": "PodScheduled", "status": "True"}],
			"initContainerStatuses": [{"name": "allot", "state": {%s}}],
			"containerStatuses": [{"name": "sidecar", "state": {"running": {}}}, {"name": "worker", "state": {%s}}]}`, phase, init, worker)
	}
	const (
		done         = `"terminated": {"exitCode": 0, "reason": "Completed"}`
		initializing = `"waiting": {"reason": "PodInitializing"}`
		noSecret     = `"waiting": {"reason": "CreateContainerConfigError", "message": "secret \"w\" not found"}`
	)
	now := time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)
	for _, test := range []struct {
		pod    string
		phase  pool.Phase
		reason string
	}{
		{`"status": {"phase": "Pending", "conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable",
			"message": "0/1 nodes are available: 1 Insufficient nvidia.com/gpu."}]}`,
			pool.Pending, "Unschedulable: 0/1 nodes are available: 1 Insufficient nvidia.com/gpu."},
		{containers("Pending", `"waiting": {"reason": "ImagePullBackOff", "message": "Back-off pulling image \"allot:1\""}`, initializing),
			pool.Pending, `ImagePullBackOff: Back-off pulling image "allot:1"`},
		{containers("Pending", done, `"waiting": {"reason": "ErrImagePull", "message": "not\nfound"}`), pool.Pending, "ErrImagePull: not found"},
		{containers("Pending", `"running": {}`, initializing), pool.Pending, "PodInitializing"},
		{`"metadata": {"creationTimestamp": "2026-01-01T11:59:58Z"}, ` + containers("Pending", done, noSecret),
			pool.Pending, `CreateContainerConfigError: secret "w" not found`},
		{`"metadata": {"creationTimestamp": "2026-01-01T11:59:00Z"}, ` + containers("Pending", done, noSecret),
			pool.Ended, `CreateContainerConfigError: secret "w" not found`},
		{containers("Running", done, `"running": {}`), pool.Running, ""},
		{containers("Failed", `"terminated": {"exitCode": 255, "reason": "Error", "message": "exec /bin/allot: exec format error\n"}`, initializing),
			pool.Ended, "container allot exited with 255: Error: exec /bin/allot: exec format error"},
		{containers("Running", done, `"terminated": {"exitCode": 1, "reason": "Error", "message": "dialling\nallot: no server\n"}`),
			pool.Ended, "container worker exited with 1: Error: allot: no server"},
		{containers("Failed", done, `"terminated": {"exitCode": 137, "reason": "OOMKilled"}`), pool.Ended, "container worker exited with 137: OOMKilled"},
		{`"status": {"phase": "Failed", "reason": "Evicted", "message": "The node was low on resource: memory. "}`,
			pool.Ended, "Evicted: The node was low on resource: memory."},
		{`"status": {"phase": "Running", "conditions": [` + evicted + `]}`, pool.Running, "EvictionByEvictionAPI: Eviction API: evicting"},
		{`"metadata": {"deletionTimestamp": "2026-01-01T12:00:20Z"}, ` + containers("Succeeded", done, done), pool.Ended, "the pod was deleted"},
		{`"metadata": {"deletionTimestamp": "2026-01-01T11:59:30Z"}, "status": {"phase": "Running"}`, pool.Running, "the pod was deleted"},
		{`"metadata": {"deletionTimestamp": "2026-01-01T11:50:00Z"}, "status": {"phase": "Running"}`,
			pool.Ended, "the pod was deleted, and its node does not say that it has ended"},
	} {
		var p pod
		p.Metadata.Name = "w"
		if err := json.Unmarshal([]byte("{"+test.pod+"}"), &p); err != nil {
			t.Fatal(err)
		}
		if got := p.status(now); got.Phase != test.phase || got.Reason != test.reason {
			t.Errorf("%s\ngot %s (%s), want %s (%s)", test.pod, got.Phase, got.Reason, test.phase, test.reason)
		}
	}
}

func TestAWorkerIsDeadOnlyIfItsKubeletSawItEnd(t *testing.T) {
	for ended, want := range map[string][]bool{
		`"terminated": {"exitCode": 0, "reason": "Completed"}`:                {true, false},
		`"terminated": {"exitCode": 137, "reason": "OOMKilled"}`:              {true, true},
		`"terminated": {"exitCode": 137, "reason": "ContainerStatusUnknown"}`: {false, false},
		`"terminated": {"exitCode": 1, "reason": "OOMKilled"}`:                {true, false}, // an earlier task was
		`"running": {}`: {false, false}, // as after a forced deletion, or the loss of its node
	} {
		var p pod
		expect.OK(t, json.Unmarshal([]byte(`{"status": {"phase": "Failed", "containerStatuses": [
			{"name": "sidecar", "state": {"terminated": {"exitCode": 137, "reason": "OOMKilled"}}},
			{"name": "worker", "state": {`+ended+`}}]}}`), &p))
		got := p.status(time.Now())
		expect.Equal(t, "dead and out of memory, with "+ended, []bool{got.Dead, got.Shortage == state.OutOfMemory}, want)
		p.gone = true
		got = p.status(time.Now())
		expect.Equal(t, "the same, of a deleted pod with "+ended, []bool{got.Dead, got.Shortage == state.OutOfMemory}, []bool{want[0], false})
	}
}

func TestAPodEvictedForItsDiskSaysSo(t *testing.T) {
	for message, want := range map[string]state.Shortage{
		`Pod ephemeral local storage usage exceeds the total limit of containers 1Gi. `:   state.OutOfDisk,
		`Container worker exceeded its local ephemeral storage limit "1Gi". `:             state.OutOfDisk,
		`Usage of EmptyDir volume "allot-home" exceeds the limit "1Gi". `:                 state.OutOfDisk,
		`The node was low on resource: ephemeral-storage. Container worker was using 9Gi`: state.HostOutOfDisk,
		`The node was low on resource: inodes. `:                                          state.HostOutOfDisk,
		`Container sidecar exceeded its local ephemeral storage limit "1Gi". `:            "",
		`The node had condition: [DiskPressure]. `:                                        "", // it was never admitted
	} {
		var p pod
		expect.OK(t, json.Unmarshal([]byte(`{"status": {"phase": "Running", "containerStatuses": [
			{"name": "worker", "state": {"terminated": {"exitCode": 137, "reason": "Error"}}}]}}`), &p))
		expect.Equal(t, "the phase before the kubelet says why", p.status(time.Now()).Phase, pool.Running)
		p.Status.Phase, p.Status.cause = "Failed", cause{"Evicted", message}
		got := p.status(time.Now())
		expect.Equal(t, message, got, pool.Status{Phase: pool.Ended, Reason: "Evicted: " + strings.TrimSpace(message), Dead: true, Shortage: want})
	}
}

func FuzzWatchEvents(f *testing.F) {
	f.Add(`{"type": "MODIFIED", "object": {"metadata": {"name": "w"}, "status": {"phase": "Running", "conditions": [` + evicted + `]}}}`)
	f.Add(`{"type": "DELETED", "object": {"status": {"containerStatuses": [{"name": "worker", "state": {"terminated": {"message": "a\nb"}}}]}}} {`)
	f.Add(`{"type": "ERROR", "object": {"status": "Failure"}}`)
	f.Fuzz(func(t *testing.T, events string) {
		c, told := newCache(nil), false
		c.watching.Store(true)
		c.read(strings.NewReader(events), func() { told = true })
		statuses := c.statuses(time.Now())
		if c.watching.Load() || told != (len(statuses) > 0) {
			t.Errorf("at the stream's end: current %t, told %t, with %v", c.watching.Load(), told, statuses)
		}
		for _, status := range statuses {
			if status.Phase == pool.Ended && status.Reason == "" {
				t.Errorf("%q has ended for no reason", status.Name)
			}
		}
	})
}
