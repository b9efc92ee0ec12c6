package supervise

import (
	"errors"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/allot/allot/internal/files/tasklog"
	"github.com/allot/allot/internal/worker/cgroup"
)

// nodeFault marks a failure to launch as the node's, whatever its errno.
type nodeFault struct{ error }

func (f nodeFault) Unwrap() error { return f.error }

// BlameNode returns an error of the same text for which [IsNodeFault] is true.
func BlameNode(err error) error { return nodeFault{err} }

// IsNodeFault reports whether a failure to launch is the node's, so that the same task
// may well start elsewhere or later. Anything else, such as a missing program or
// permission, is the task's.
func IsNodeFault(err error) bool {
	_, marked := errors.AsType[nodeFault](err)
	errno, _ := errors.AsType[unix.Errno](err)
	return marked || errors.Is(err, cgroup.ErrEntry) || slices.Contains(nodeErrnos, errno)
}

var nodeErrnos = []unix.Errno{
	unix.EAGAIN, unix.ENOMEM, unix.ENOBUFS, unix.EMFILE, unix.ENFILE, // the node has run out of something
	unix.EIO, unix.ESTALE, unix.ENOTCONN, unix.EHOSTDOWN, unix.ETIMEDOUT, // a disk or a mount is broken
}

// blamesNode is [IsNodeFault] with what only the attempt knows: its cgroup and its spool's disk.
func (a *attempt) blamesNode(err error) bool {
	switch {
	case errors.Is(err, unix.ENOMEM) && a.limits.cgroup.Killed() == cgroup.AtLimit:
		return false // the task asked for too little memory to start in
	case errors.Is(err, unix.ENOSPC):
		// The disk of an output file is its submitter's choice, and may be full for every node.
		return IsNodeFault(err) || tasklog.CheckReserve(a.spool.Path) != nil
	}
	return IsNodeFault(err)
}
