package supervise

import (
	"errors"
	"os"
	"strings"

	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/protocol/wire"
	"github.com/allot/allot/internal/worker/cgroup"
	"github.com/allot/allot/internal/worker/proc"
)

// cgroups gives a supervisor's attempts their cgroups, which are named for its id. After a brief
// attempt the cgroup is used again, since making a new one would be a large part of the next task's
// cost.
type cgroups struct {
	parent  cgroup.Parent
	name    string
	pids    int64 // the limit on each attempt's pids
	current *cgroup.Group
	filters cgroup.Filters
}

// confinement is what an attempt's cgroup is to keep it to.
type confinement struct {
	cgroup.Limits
	denied []cgroup.Device // the GPUs' files beyond its fence
}

func confinementOf(launch *wire.Launch) confinement {
	asked := launch.GetLimits()
	c := confinement{Limits: cgroup.Limits{CPUs: resource.Amount(asked.GetCpus()), Memory: resource.MiB(asked.GetMemoryMib())}}
	if fence := launch.GetFence(); fence.GetByCgroup() {
		for _, file := range fence.Closed {
			c.denied = append(c.denied, cgroup.Device{Major: file.Major, Minor: file.Minor})
		}
	}
	return c
}

// newCgroups writes the paths of the future cgroups to a file. If this supervisor is killed, the worker
// that cleans up may itself be in another cgroup, and could not work them out.
func newCgroups(folder Folder, id ID) *cgroups {
	c := &cgroups{parent: cgroup.Find(), name: id.String(), pids: pidsPerAttempt()}
	if paths := c.parent.Paths(c.name); len(paths) > 0 {
		// If this fails, that worker can still find the processes by their mark (see markOf).
		_ = os.WriteFile(folder.cgroupsFile(id), []byte(strings.Join(paths, "\n")), 0o600)
	}
	return c
}

func (c *cgroups) take(wanted confinement) (_ *cgroup.Group, err error) {
	wanted.Pids = c.pids
	if c.current == nil || c.current.Limits != wanted.Limits {
		c.discard()
		c.current, err = c.parent.New(c.name, wanted.Limits)
	}
	if err == nil {
		err = c.current.Deny(wanted.denied, &c.filters)
	}
	return c.current, err
}

func (c *cgroups) discard() {
	_ = c.current.Remove() // it may have a foreign process in it; the next worker to start removes it
	c.current = nil
}

// destroyCgroups kills the processes in a killed supervisor's cgroups, and fails until the cgroups are
// gone.
func (f Folder) destroyCgroups(id ID) (err error) {
	for path := range strings.SplitSeq(proc.ReadFile(f.cgroupsFile(id)), "\n") {
		err = errors.Join(err, cgroup.Destroy(path))
	}
	return err
}
