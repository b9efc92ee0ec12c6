package mesos

import (
	"maps"
	"slices"
	"time"

	"github.com/allot/allot/internal/pool"
)

// runFetched starts the binary that Mesos has put in the sandbox, whose path only
// the agent knows. An image may start in another directory.
const runFetched = `exec "$MESOS_SANDBOX/allot" "$@"`

// newTaskInfo says how an agent is to run a worker, which it may keep until the given time.
func newTaskInfo(settings Settings, worker pool.Worker, until time.Time) taskInfo {
	info := taskInfo{Name: worker.Name, Command: command{User: settings.User}}
	info.KillPolicy.GracePeriod.Count = pool.Grace.Nanoseconds()
	args := []string{settings.AllotPath}
	if settings.AllotURI != "" {
		args = []string{"/bin/sh", "-c", runFetched, "allot"}
		info.Command.URIs = []uri{{Value: settings.AllotURI, Executable: true, OutputFile: "allot"}}
	}
	args = append(args, worker.Args...)
	if settings.Image != "" {
		args = append(args, "--container")
		// Only the Mesos containerizer gives out GPUs. It runs Docker's images too.
		info.Container = &container{Type: "MESOS"}
		info.Container.Mesos.Image.Type = "DOCKER"
		info.Container.Mesos.Image.Docker.Name = settings.Image
	}
	if !until.IsZero() {
		args = append(args, "--until", until.Format(time.RFC3339))
	}
	info.Command.Value, info.Command.Arguments = args[0], args
	for _, name := range slices.Sorted(maps.Keys(worker.Env)) {
		info.Command.Environment.Variables = append(info.Command.Environment.Variables, secretVariable(name, worker.Env[name]))
	}
	return info
}
