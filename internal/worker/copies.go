package worker

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"github.com/allot/allot/internal/base/unixuser"
	"github.com/allot/allot/internal/files/workdir"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/protocol/wire"
	"github.com/allot/allot/internal/worker/supervise"
)

// publicCopies is where root puts the copies of other users, who cannot enter a worker's folder.
const publicCopies = "/var/cache/allot/copies"

// copies gives each attempt of a job with a snapshot its own copy of that snapshot. It keeps the
// attempt's order back until the copy is ready. Until then the rest of the worker, and any later
// worker, sees an attempt that has not begun.
//
// The node's lock is held for every call but stop and close.
type copies struct {
	node        *node
	archives    *archives
	own, public string // the parent folders of the copies, which are named ATTEMPT-RANDOM

	waiting map[job.AttemptID]*preparation
	made    map[job.AttemptID][]string

	ctx        context.Context
	cancel     context.CancelFunc
	background sync.WaitGroup
}

type preparation struct {
	order  *wire.Order // the attempt's latest order
	cancel context.CancelFunc
}

func newCopies(n *node) *copies {
	folder := string(n.folder.Folder)
	sum := sha256.Sum256([]byte(folder))
	c := &copies{
		node:     n,
		archives: newArchives(filepath.Join(folder, "snapshots"), n.cfg.Client, n.log),
		own:      filepath.Join(folder, "copies"),
		public:   fmt.Sprintf("%s/%x", publicCopies, sum[:8]),
		waiting:  map[job.AttemptID]*preparation{},
		made:     map[job.AttemptID][]string{},
	}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	return c
}

// open keeps the last worker's copies that are in use, and removes the others.
func (c *copies) open() {
	for _, dir := range c.list() {
		number, _, _ := strings.Cut(filepath.Base(dir), "-")
		parsed, _ := strconv.ParseInt(number, 10, 64)
		if id := job.AttemptID(parsed); c.node.supervisors.runner(id) != nil {
			c.made[id] = append(c.made[id], dir)
		} else {
			c.background.Go(func() { c.remove(dir) })
		}
	}
	c.background.Go(func() { c.archives.review(c.ctx) })
}

func (c *copies) list() (dirs []string) {
	for _, parent := range []string{c.own, c.public} {
		entries, _ := os.ReadDir(parent) // most workers have neither
		for _, entry := range entries {
			dirs = append(dirs, filepath.Join(parent, entry.Name()))
		}
	}
	return dirs
}

// prepare makes an attempt's copy in the background, and then starts the attempt.
func (c *copies) prepare(order *wire.Order) {
	id := job.AttemptID(order.Attempt)
	ctx, cancel := context.WithCancel(c.ctx)
	p := &preparation{order, cancel}
	c.waiting[id] = p
	c.background.Go(func() {
		defer cancel()
		dir, err := c.create(ctx, id, order.Launch)
		c.node.mu.Lock()
		defer c.node.mu.Unlock()
		delete(c.waiting, id)
		if dir != "" {
			c.made[id] = append(c.made[id], dir)
		}
		switch {
		case c.ctx.Err() != nil:
			c.release(id)
		case p.order.Launch == nil:
			c.node.supervisors.report(&wire.Result{Attempt: order.Attempt, Ending: wire.Ending_ENDING_STOPPED, Note: p.order.Note})
		case err != nil:
			c.node.supervisors.report(failedLaunch(id, fmt.Errorf("cannot copy the job's snapshot: %w", err)))
		default:
			c.node.start(p.order, dir)
		}
	})
}

// create unpacks a copy and returns its folder. It returns the folder with an error too, if a partial
// copy may need removing.
func (c *copies) create(ctx context.Context, id job.AttemptID, launch *wire.Launch) (string, error) {
	parent, owner, err := c.place(launch.User)
	if errors.Is(err, unixuser.ErrUnknown) {
		return "", err
	} else if err != nil {
		return "", supervise.BlameNode(err)
	}
	dir := filepath.Join(parent, fmt.Sprintf("%d-%.8s", id, rand.Text()))
	err = c.archives.unpack(ctx, workdir.Copy{
		User: launch.User, Digest: workdir.Digest(launch.Snapshot.Digest), Dir: dir, Owner: owner,
		Fetch: func(w io.Writer) error { return c.archives.fetch(ctx, id, w) },
	})
	if err != nil && (refusesWrites(err) || checkDisk(string(c.node.folder.Folder)) != nil) {
		err = supervise.BlameNode(err)
	}
	return dir, err
}

// refusesWrites reports whether an error comes from a disk that takes no more data. An archive can
// cause such an error only by its size.
func refusesWrites(err error) bool {
	errno, _ := errors.AsType[syscall.Errno](err)
	return slices.Contains([]syscall.Errno{syscall.ENOSPC, syscall.EDQUOT, syscall.EFBIG, syscall.EROFS, syscall.EACCES, syscall.EPERM}, errno)
}

// place returns the folder for a submitter's copies, and their owner, who is the user that will run the
// task.
func (c *copies) place(submitter string) (string, workdir.Owner, error) {
	if self := c.node.self; self.UID != 0 || submitter == self.Name {
		return c.own, workdir.Self, os.MkdirAll(c.own, 0o700)
	}
	user, err := unixuser.Lookup(submitter)
	if err != nil {
		return "", workdir.Self, fmt.Errorf("this node cannot run the task as its submitter: %w", err)
	}
	err = errors.Join(os.MkdirAll(c.public, 0o755), os.Chmod(filepath.Dir(publicCopies), 0o755), os.Chmod(publicCopies, 0o755), os.Chmod(c.public, 0o755))
	return c.public, workdir.Owner{UID: user.UID, GID: user.GID}, err
}

// amend reports whether an attempt still waits for its copy. If so, the order replaces the one that is
// kept back.
func (c *copies) amend(order *wire.Order) bool {
	p := c.waiting[job.AttemptID(order.Attempt)]
	if p != nil && p.order.Launch != nil {
		p.order = order
		if order.Launch == nil {
			p.cancel()
		}
	}
	return p != nil
}

// release removes the copies of an attempt that has ended.
func (c *copies) release(id job.AttemptID) {
	for _, dir := range c.made[id] {
		c.background.Go(func() { c.remove(dir) })
	}
	delete(c.made, id)
}

func (c *copies) remove(dir string) {
	if err := workdir.RemoveCopy(dir); err != nil {
		c.node.log.Error("cannot remove an attempt's copy of its snapshot; the next worker tries again", "error", err)
	}
}

// stop abandons the copies that are being made. No attempt that waits for one starts after stop has
// returned.
func (c *copies) stop() {
	c.node.mu.Lock()
	defer c.node.mu.Unlock()
	c.cancel()
}

// close waits for the removals that are under way. If all is set, it then removes every copy and
// archive.
func (c *copies) close(all bool) {
	c.node.mu.Lock()
	clear(c.made) // so that no removal begins during the wait
	c.node.mu.Unlock()
	c.background.Wait()
	if all {
		for _, dir := range append(c.list(), c.archives.cache.Path) {
			c.remove(dir)
		}
	}
	_ = os.Remove(c.public) // succeeds only if it is empty
}
