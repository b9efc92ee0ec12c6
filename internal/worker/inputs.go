package worker

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/allot/allot/internal/base/pace"
	"github.com/allot/allot/internal/files/kept"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/protocol/convert"
	"github.com/allot/allot/internal/protocol/wire"
	"github.com/allot/allot/internal/worker/supervise"
)

const (
	inputsPrefix = "inputs-"
	resultsFile  = "results.json"
	// inputsLinger is how long a folder of inputs waits for the next task of its stage.
	inputsLinger = 5 * time.Second
)

// inputs gives the tasks of a later stage the files and results of the earlier ones. No two attempts have
// the same folder at once, so none can spoil another's. A folder that is left untouched serves the stage's
// next attempt, and a further one is copied from it, so that a sweep downloads its inputs once for each
// node. It is safe for concurrent use.
type inputs struct {
	copies *copies
	turns  pace.Locks[stageKey] // held while one of a stage's folders is checked or made

	mu      sync.Mutex
	byStage map[stageKey][]*inputsFolder // those that were whole when last seen
	held    map[job.AttemptID][]*inputsFolder
}

type stageKey struct {
	job   job.ID
	stage string
}

type inputsFolder struct {
	key      stageKey
	dir      string
	version  string // as the server names its content
	baseline kept.Baseline

	users  int         // the attempts that hold it; more than one only while it is copied, or if it is inherited
	expiry *time.Timer // removes it; nil while it has users
}

func newInputs(c *copies) *inputs {
	return &inputs{copies: c, byStage: map[stageKey][]*inputsFolder{}, held: map[job.AttemptID][]*inputsFolder{}}
}

// inherit keeps a folder of the last worker's until the attempts that may use it have ended.
func (in *inputs) inherit(dir string, attempts []job.AttemptID) {
	folder := &inputsFolder{dir: dir}
	for _, id := range attempts {
		in.hold(id, folder)
	}
}

func (in *inputs) hold(id job.AttemptID, folder *inputsFolder) {
	in.mu.Lock()
	defer in.mu.Unlock()
	folder.users++
	in.held[id] = append(in.held[id], folder)
}

// acquire returns the folder of an attempt's inputs. The caller must release the attempt, even after an error.
func (in *inputs) acquire(ctx context.Context, of *wire.AttemptRef, launch *wire.Launch, as supervise.Rights) (string, error) {
	id, key := job.AttemptID(of.Attempt), stageKey{job.ID(of.Job), launch.Files.Stage}
	unlock, err := in.turns.Lock(ctx, key)
	if err != nil {
		return "", err
	}
	defer unlock()
	for former, free := in.borrow(key); former != nil; former, free = in.borrow(key) {
		dir, err := in.reuse(ctx, of, launch, as, former, free)
		in.giveBack(former, dir == "" && err == nil)
		if dir != "" || err != nil {
			return dir, err
		}
	}
	listed, err := in.copies.transfers.listInputs(ctx, of, "")
	if err != nil {
		return "", err
	}
	folder := &inputsFolder{key: key, version: listed.version}
	err = in.create(id, folder, launch, as, func(root *os.Root) error {
		return errors.Join(
			as(func() error { return root.WriteFile(resultsFile, listed.results, 0o644) }),
			in.copies.transfers.download(ctx, of, as, kept.Target{Root: root}, listed.files),
		)
	})
	return folder.dir, err
}

// borrow adds a user to one of a stage's folders, if it has any. It prefers one that is free of others.
func (in *inputs) borrow(key stageKey) (_ *inputsFolder, free bool) {
	in.mu.Lock()
	defer in.mu.Unlock()
	folders := in.byStage[key]
	if len(folders) == 0 {
		return nil, false
	}
	folder := slices.MinFunc(folders, func(a, b *inputsFolder) int { return a.users - b.users })
	folder.users, folder.expiry = folder.users+1, nil
	return folder, folder.users == 1
}

// reuse gives an attempt a folder that is free, or a copy of one that is not. It returns "" if the folder is
// out of date, or has been changed.
func (in *inputs) reuse(ctx context.Context, of *wire.AttemptRef, launch *wire.Launch, as supervise.Rights, former *inputsFolder, free bool) (string, error) {
	id := job.AttemptID(of.Attempt)
	if !former.isUntouched(as) {
		return "", nil
	}
	if listed, err := in.copies.transfers.listInputs(ctx, of, former.version); err != nil || listed.version != former.version {
		return "", err
	}
	if free {
		in.hold(id, former)
		return former.dir, nil
	}
	folder := &inputsFolder{key: former.key, version: former.version}
	err := in.create(id, folder, launch, as, func(root *os.Root) error {
		err := as(func() error { return kept.Copy(ctx, root, former.dir, former.baseline) })
		if !former.isUntouched(as) { // its own task was running all the while
			return errChanged
		}
		return err
	})
	if errors.Is(err, errChanged) {
		in.copies.remove(folder.dir)
		return "", nil
	}
	return folder.dir, err
}

// create makes a folder for an attempt, and has fill write its content.
func (in *inputs) create(id job.AttemptID, folder *inputsFolder, launch *wire.Launch, as supervise.Rights, fill func(*os.Root) error) error {
	parent, owner, err := in.copies.place(launch.User)
	if err != nil {
		return err
	}
	folder.dir = filepath.Join(parent, inputsPrefix+rand.Text()[:8])
	in.hold(id, folder)
	if err := cmp.Or(os.Mkdir(folder.dir, 0o700), os.Lchown(folder.dir, owner.UID, owner.GID)); err != nil {
		return err
	}
	root, err := openRoot(as, folder.dir)
	if err != nil {
		return err
	}
	defer root.Close()
	if err := fill(root); err != nil {
		return err
	}
	folder.baseline, err = takeBaseline(as, root)
	if err != nil {
		return err
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	in.byStage[folder.key] = append(in.byStage[folder.key], folder)
	return nil
}

// isUntouched reports whether the tasks so far have left the folder as it was.
func (f *inputsFolder) isUntouched(as supervise.Rights) bool {
	root, err := openRoot(as, f.dir)
	if err != nil {
		return false
	}
	defer root.Close()
	changes, err := scan(as, root, kept.Query{Baseline: f.baseline})
	return err == nil && len(changes.Files)+len(changes.Unreadable)+len(changes.Outward) == 0
}

// release lets go of the inputs of an attempt that has ended, if it had any.
func (in *inputs) release(id job.AttemptID) {
	in.mu.Lock()
	folders := in.held[id]
	delete(in.held, id)
	in.mu.Unlock()
	for _, folder := range folders {
		in.giveBack(folder, false)
	}
}

// giveBack takes a user from a folder, which goes if it then gets no other for a while. A spoilt one gets none.
func (in *inputs) giveBack(folder *inputsFolder, spoilt bool) {
	in.mu.Lock()
	defer in.mu.Unlock()
	folder.users--
	if spoilt {
		in.withdraw(folder)
	}
	if folder.users > 0 {
		return
	}
	linger := inputsLinger
	if !slices.Contains(in.byStage[folder.key], folder) {
		linger = 0
	}
	var expiry *time.Timer
	expiry = time.AfterFunc(linger, func() {
		in.mu.Lock()
		due := folder.expiry == expiry
		if due {
			in.withdraw(folder)
		}
		in.mu.Unlock()
		if due {
			in.copies.remove(folder.dir)
		}
	})
	folder.expiry = expiry
}

// withdraw keeps a folder from being borrowed. It is called with the lock held.
func (in *inputs) withdraw(folder *inputsFolder) {
	in.byStage[folder.key] = slices.DeleteFunc(in.byStage[folder.key], func(other *inputsFolder) bool { return other == folder })
	if len(in.byStage[folder.key]) == 0 {
		delete(in.byStage, folder.key)
	}
}

type listedInputs struct {
	version string
	files   []placement
	results []byte
}

// listInputs returns only the version, if that is the known one.
func (t *transfers) listInputs(ctx context.Context, of *wire.AttemptRef, known string) (listed listedInputs, err error) {
	err = t.persist(ctx, of, func() error {
		stream, err := t.server.ListInputs(ctx, &wire.ListInputsRequest{Of: of, Version: known})
		if err != nil {
			return err
		}
		listed = listedInputs{}
		return receiveAll(stream, func(page *wire.ListInputsResponse) error {
			listed.version, listed.results = cmp.Or(listed.version, page.Version), append(listed.results, page.Results...)
			for _, input := range page.Files {
				dir := filepath.Join(input.GetTask().GetStage(), strconv.FormatInt(input.GetTask().GetIndex(), 10))
				listed.files = append(listed.files, placement{dir, convert.FileFromAPI(input.File)})
			}
			return nil
		})
	})
	return listed, err
}
