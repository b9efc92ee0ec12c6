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
	"github.com/allot/allot/internal/files/kept"
	"github.com/allot/allot/internal/files/workdir"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/protocol/launch"
	"github.com/allot/allot/internal/protocol/wire"
	"github.com/allot/allot/internal/worker/supervise"
)

// publicCopies is where root puts the copies of other users, who cannot enter a worker's folder.
const publicCopies = "/var/cache/allot/copies"

// copies gives each attempt the folders that it starts with: its own copy of its job's snapshot, with the
// files of its task's earlier attempts, and its stage's inputs. It keeps the attempt's order back until
// they are ready. Until then the rest of the worker, and any later worker, sees an attempt that has not
// begun. From then on, a folder with files to keep is the keeper's.
//
// The node's lock is held for every call but stop and close, and those that take a context.
type copies struct {
	node        *node
	archives    *archives
	transfers   *transfers
	keeper      *keeper
	inputs      *inputs
	own, public string // the parent folders of the copies, which are named ATTEMPT-RANDOM, and of the inputs

	waiting map[job.AttemptID]*preparation
	made    map[job.AttemptID][]string // the copies that go as soon as their attempts end

	ctx        context.Context
	cancel     context.CancelFunc
	background sync.WaitGroup
}

// taskFolders are the folders that an attempt starts with. Either may be empty.
type taskFolders struct{ snapshot, inputs string }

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
	c.transfers, c.inputs = newTransfers(n.cfg.Files, n.log), newInputs(c)
	c.keeper = newKeeper(c, workplaces(filepath.Join(folder, "workplaces")))
	return c
}

// open keeps the last worker's folders that are in use or have files to keep, and removes the others.
func (c *copies) open() {
	var running []job.AttemptID
	for id := range c.node.supervisors.byAttempt {
		if c.node.supervisors.runner(id) != nil {
			running = append(running, id)
		}
	}
	for _, dir := range c.list() {
		switch name := filepath.Base(dir); {
		case strings.HasPrefix(name, inputsPrefix) && len(running) > 0:
			c.inputs.inherit(dir, running)
		case c.keeper.holds(dir):
		case slices.Contains(running, attemptOfName(name)):
			c.made[attemptOfName(name)] = append(c.made[attemptOfName(name)], dir)
		default:
			c.background.Go(func() { c.remove(dir) })
		}
	}
	c.keeper.recoverLost()
	c.background.Go(func() { c.archives.review(c.ctx) })
	c.background.Go(func() { c.keeper.review(c.ctx) })
}

// attemptOfName returns the attempt whose number begins a file's name, or zero.
func attemptOfName(name string) job.AttemptID {
	number, _, _ := strings.Cut(name, "-")
	parsed, _ := strconv.ParseInt(number, 10, 64)
	return job.AttemptID(parsed)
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

// prepare readies an attempt's folders in the background, and then starts the attempt.
func (c *copies) prepare(order *wire.Order) {
	id := job.AttemptID(order.Attempt)
	ctx, cancel := context.WithCancel(c.ctx)
	p := &preparation{order, cancel}
	c.waiting[id] = p
	w := &workplace{Store: c.node.folder.state.Store, Job: job.ID(order.Launch.GetFiles().GetJob()), Attempt: id, User: order.Launch.User}
	dir, globs, keeps := launch.Worker{Container: c.node.container}.Outputs(order.Launch)
	w.Dir, w.Query = dir, kept.Query{Globs: globs, Disposable: keeps && dir == ""}
	for i, glob := range globs {
		if !slices.Contains(order.Launch.GetFiles().GetOptionalOutputs(), int32(i)) {
			w.Expected = append(w.Expected, glob)
		}
	}
	c.background.Go(func() {
		defer cancel()
		folders, err := c.ready(ctx, w, order.Launch)
		if err == nil && keeps {
			err = c.keeper.saved.save(w)
			if err != nil {
				err = supervise.BlameNode(fmt.Errorf("cannot record where its files are: %w", err))
			}
		}
		c.node.mu.Lock()
		defer c.node.mu.Unlock()
		delete(c.waiting, id)
		keeps = keeps && err == nil
		if keeps {
			c.keeper.begin(w)
		}
		if folders.snapshot != "" && w.TookOver == 0 && (!keeps || !w.Query.Disposable) {
			c.made[id] = append(c.made[id], folders.snapshot)
		}
		switch {
		case c.ctx.Err() != nil:
			c.release(id)
		case p.order.Launch == nil:
			c.node.supervisors.report(&wire.Result{Attempt: order.Attempt, Ending: wire.Ending_ENDING_STOPPED, Note: p.order.Note})
		case err != nil:
			c.node.supervisors.report(failedLaunch(id, err))
		default:
			c.node.start(p.order, folders)
		}
	})
}

// ready makes an attempt's folders, and completes its workplace. It returns the copy with an error too, if
// a partial one may need removing.
func (c *copies) ready(ctx context.Context, w *workplace, launch *wire.Launch) (folders taskFolders, _ error) {
	as, err := supervise.RightsOf(launch.User, c.node.self)
	if err != nil {
		return folders, err
	}
	if launch.GetFiles().GetInputs() {
		folders.inputs, err = c.inputs.acquire(ctx, w.ref(), launch, as)
		if err != nil {
			return folders, c.blame(fmt.Errorf("cannot get the files of earlier stages: %w", err))
		}
	}
	const cannotResume = "cannot get the files of its earlier attempt: %w"
	var earlier earlierFiles
	if launch.GetFiles().GetResumes() {
		earlier, err = c.transfers.listEarlier(ctx, w.ref())
		if err != nil {
			return folders, fmt.Errorf(cannotResume, err)
		}
	}
	if earlier.leftBy != 0 {
		if left := c.keeper.takeLeft(earlier.leftBy); left != nil {
			w.Dir, w.Query.Baseline, w.Resumed, w.TookOver = left.Dir, left.Query.Baseline, true, left.Attempt
			folders.snapshot = left.Dir
			return folders, nil
		}
		earlier, err = c.transfers.listEarlier(ctx, w.ref()) // the copy may have been stored just now
		if err != nil {
			return folders, fmt.Errorf(cannotResume, err)
		}
	}
	if launch.Snapshot != nil {
		folders.snapshot, err = c.create(ctx, w.Attempt, launch)
		if err != nil {
			return folders, fmt.Errorf("cannot copy the job's snapshot: %w", err)
		}
	}
	if w.Query.Disposable {
		w.Dir = folders.snapshot
	} else if !earlier.empty() {
		if err := as.PrepareDir(w.Dir, int(launch.DirsToMake)); err != nil {
			return folders, err
		}
	}
	if err := c.transfers.furnish(ctx, w, as, earlier); err != nil {
		return folders, c.blame(fmt.Errorf(cannotResume, err))
	}
	return folders, nil
}

// blame marks a failure to write a task's files as the node's, if its disk is full.
func (c *copies) blame(err error) error {
	if refusesWrites(err) && !errors.Is(err, os.ErrPermission) || checkDisk(string(c.node.folder.Folder)) != nil {
		return supervise.BlameNode(err)
	}
	return err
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

// release removes the folders of an attempt that has ended.
func (c *copies) release(id job.AttemptID) {
	for _, dir := range c.made[id] {
		c.background.Go(func() { c.remove(dir) })
	}
	delete(c.made, id)
	c.inputs.release(id)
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

// close waits for the removals that are under way. If all is set, it then removes every archive, and
// every copy that has no files to keep.
func (c *copies) close(all bool) {
	c.node.mu.Lock()
	clear(c.made) // so that no removal begins during the wait
	c.node.mu.Unlock()
	c.background.Wait()
	if all {
		c.keeper.abandon()
		for _, dir := range append(slices.DeleteFunc(c.list(), c.keeper.holds), c.archives.cache.Path) {
			c.remove(dir)
		}
	}
	_ = os.Remove(c.public) // succeeds only if it is empty
}
