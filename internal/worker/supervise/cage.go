package supervise

import (
	"errors"
	"os"
	"path/filepath"
	"strings"

	"github.com/allot/allot/internal/worker/cgroup"
)

// cages gives a supervisor's attempts their cgroups, which bear its id. One is used
// again after a brief attempt, since it would cost a good part of the next.
type cages struct {
	parent  cgroup.Parent
	name    string
	pids    int64 // the limit of each
	current *cgroup.Group
}

// newCages first writes down where they will be: the worker that finds this
// supervisor killed may itself be in another cgroup.
func newCages(folder Folder, id ID) *cages {
	c := &cages{parent: cgroup.Find(), name: id.String(), pids: pidsPerAttempt()}
	if paths := c.parent.Paths(c.name); len(paths) > 0 {
		_ = os.WriteFile(folder.cages(id), []byte(strings.Join(paths, "\n")), 0o600) // without it, the mark must do
	}
	return c
}

func (c *cages) take(limits cgroup.Limits) (_ *cgroup.Group, err error) {
	limits.Pids = c.pids
	if c.current == nil || c.current.Limits != limits {
		c.discard()
		c.current, err = c.parent.New(c.name, limits)
	}
	return c.current, err
}

func (c *cages) discard() {
	_ = c.current.Remove() // it holds a stranger, perhaps, and a worker that starts tidies up
	c.current = nil
}

func (f Folder) cages(id ID) string { return filepath.Join(f.supervisors(), id.String()+".cgroups") }

// destroyCages kills what is in a killed supervisor's cgroups, and fails until they are gone.
func (f Folder) destroyCages(id ID) (err error) {
	paths, _ := os.ReadFile(f.cages(id)) // it may have had none
	for path := range strings.SplitSeq(string(paths), "\n") {
		err = errors.Join(err, cgroup.Destroy(path))
	}
	return err
}
