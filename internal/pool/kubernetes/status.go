package kubernetes

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/pool"
)

// pod is what allot reads of a pod.
type pod struct {
	Metadata struct {
		Name              string
		UID               types.UID
		CreationTimestamp time.Time
		DeletionTimestamp *time.Time // when the grace ends
	}
	Status struct {
		cause
		Phase                                    string
		Conditions                               []condition
		InitContainerStatuses, ContainerStatuses []containerStatus
	}
	gone bool // the API server no longer has it
}

// cause is the reason and the message with which Kubernetes explains a state.
type cause struct{ Reason, Message string }

type condition struct {
	cause
	Type, Status string
}

type containerStatus struct {
	Name  string
	State struct {
		Waiting    *cause
		Terminated *termination
	}
}

type termination struct {
	cause
	ExitCode int
}

const (
	// overdue is how long after the end of its grace a deleted pod is taken to be out of reach. A pod on a
	// lost node stays in the API until the node is removed.
	overdue = time.Minute
	// secretDue is how long a pod may wait for its Secret. The Secret never comes if the server died
	// between creating the two.
	secretDue = 20 * time.Second
)

func (p pod) status(now time.Time) pool.Status {
	status := pool.Status{Name: p.Metadata.Name, Phase: pool.Pending, Reason: p.disruption()}
	deleted := p.Metadata.DeletionTimestamp
	switch {
	case p.gone, p.Status.Phase == "Succeeded", p.Status.Phase == "Failed", p.workerEnd() != nil && !p.awaitsPhase():
		status.Phase, status.Reason = pool.Ended, cmp.Or(status.Reason, p.Status.String(), p.exit(), p.Status.Phase)
		if end := p.workerEnd(); end != nil {
			// Only the container's state shows that the worker is dead. The pod's phase does not, since the
			// control plane also fails the pods of a node that it has lost.
			status.Dead = end.Reason != "ContainerStatusUnknown"
			// containerd reports OOMKilled if any process in the container was ever killed for memory, however
			// the container ends. So the exit code must agree.
			if end.Reason == "OOMKilled" && end.ExitCode == job.ExitKilled && p.disruption() == "" {
				status.Shortage = state.OutOfMemory
			}
		}
		if shortage := p.evictedFor(); shortage != "" {
			status.Dead, status.Shortage = true, shortage
		}
	case deleted != nil && now.Sub(*deleted) > overdue:
		status.Phase, status.Reason = pool.Ended, status.Reason+", and its node does not say that it has ended"
	case p.Status.Phase == "Running", p.Status.Phase == "Unknown":
		status.Phase, status.Reason = pool.Running, cmp.Or(status.Reason, p.Status.String(), p.waiting())
	case strings.HasSuffix(p.waiting(), fmt.Sprintf("secret %q not found", p.Metadata.Name)) && now.Sub(p.Metadata.CreationTimestamp) > secretDue:
		status.Phase, status.Reason = pool.Ended, p.waiting()
	default:
		status.Reason = cmp.Or(status.Reason, p.condition("PodScheduled", "False"), p.waiting(), p.Status.String())
	}
	return status
}

// awaitsPhase reports whether all containers have ended while the phase is still Running. It is worth
// waiting for the phase, since only with it does the kubelet say why it has evicted a pod.
func (p pod) awaitsPhase() bool {
	runs := func(c containerStatus) bool { return c.State.Terminated == nil }
	return p.Status.Phase == "Running" && p.disruption() == "" && !slices.ContainsFunc(p.Status.ContainerStatuses, runs)
}

// evictedFor returns the shortage, if any, for which the kubelet has killed the pod. Only the kubelet's
// message says which: see pkg/kubelet/eviction/helpers.go in Kubernetes.
func (p pod) evictedFor() state.Shortage {
	says := func(start string) bool { return strings.HasPrefix(p.Status.Message, start) }
	switch {
	case p.Status.Reason != "Evicted":
		return ""
	case says("Pod ephemeral local storage usage exceeds"), says("Usage of EmptyDir volume"),
		says("Container " + workerContainer + " exceeded its local ephemeral storage limit"):
		return state.OutOfDisk
	case says("The node was low on resource: ephemeral-storage"), says("The node was low on resource: inodes"):
		return state.HostOutOfDisk
	}
	return ""
}

// disruption says why the pod was evicted or deleted, or returns "". It comes before all other reasons,
// because an evicted worker exits cleanly, and its pod's phase is then Succeeded.
func (p pod) disruption() string {
	reason := p.condition("DisruptionTarget", "True")
	if reason == "" && (p.gone || p.Metadata.DeletionTimestamp != nil) {
		return "the pod was deleted"
	}
	return reason
}

func (p pod) condition(kind, status string) string {
	for _, c := range p.Status.Conditions {
		if c.Type == kind && c.Status == status {
			return c.String()
		}
	}
	return ""
}

// workerEnd returns how the worker's container ended, or nil if it has not. The pod's phase does not
// show that while a sidecar runs on.
func (p pod) workerEnd() *termination {
	for _, c := range p.Status.ContainerStatuses {
		if c.Name == workerContainer {
			return c.State.Terminated
		}
	}
	return nil
}

// exit says how the worker ended, or the init container that kept it from starting.
func (p pod) exit() string {
	for _, c := range slices.Concat(p.Status.ContainerStatuses, p.Status.InitContainerStatuses) {
		if end := c.State.Terminated; end != nil && (c.Name == workerContainer || end.ExitCode != 0 && p.workerEnd() == nil) {
			// The message is the end of the container's log.
			message := strings.TrimSpace(end.Message)
			last := cause{end.Reason, message[strings.LastIndexByte(message, '\n')+1:]}
			return fmt.Sprintf("container %s exited with %d: %s", c.Name, end.ExitCode, last)
		}
	}
	return ""
}

// waiting says what the first container that has not started waits for.
func (p pod) waiting() string {
	var first string
	for _, c := range slices.Concat(p.Status.InitContainerStatuses, p.Status.ContainerStatuses) {
		if wait := c.State.Waiting; wait != nil && wait.Message != "" {
			return wait.String()
		} else if wait != nil {
			first = cmp.Or(first, wait.String())
		}
	}
	return first
}

func (c cause) String() string {
	message := strings.Join(strings.Fields(c.Message), " ")
	if c.Reason == "" || message == "" {
		return c.Reason + message
	}
	return c.Reason + ": " + message
}
