package worker

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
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

// inputs gives the tasks of a later stage the files and results of the earlier ones. The stage's tasks on
// this node share one folder, so that a sweep downloads them once. It is safe for concurrent use.
type inputs struct {
	copies *copies
	turns  pace.Locks[stageKey] // held while a stage's folder is checked or made

	mu      sync.Mutex
	current map[stageKey]*inputsFolder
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
	users    int // the attempts that hold it, or have just done so
}

func newInputs(c *copies) *inputs {
	return &inputs{copies: c, current: map[stageKey]*inputsFolder{}, held: map[job.AttemptID][]*inputsFolder{}}
}

// inherit keeps a folder of the last worker's until the attempts that may use it have ended.
func (in *inputs) inherit(dir string, attempts []job.AttemptID) {
	in.mu.Lock()
	defer in.mu.Unlock()
	folder := &inputsFolder{dir: dir}
	for _, id := range attempts {
		in.hold(id, folder)
	}
}

// hold is called with the lock held.
func (in *inputs) hold(id job.AttemptID, folder *inputsFolder) {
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
	in.mu.Lock()
	former, known := in.current[key], ""
	if former != nil {
		in.hold(id, former)
	}
	in.mu.Unlock()
	if former != nil && former.isUntouched(as) {
		known = former.version
	}
	listed, err := in.copies.transfers.listInputs(ctx, of, known)
	if err != nil {
		return "", err
	} else if former != nil && listed.version == known {
		return former.dir, nil
	}

	parent, owner, err := in.copies.place(launch.User)
	if err != nil {
		return "", err
	}
	folder := &inputsFolder{key: key, dir: filepath.Join(parent, inputsPrefix+rand.Text()[:8]), version: listed.version}
	in.mu.Lock()
	in.hold(id, folder)
	in.mu.Unlock()
	if err := cmp.Or(os.Mkdir(folder.dir, 0o700), os.Lchown(folder.dir, owner.UID, owner.GID)); err != nil {
		return "", err
	}
	if err := in.fill(ctx, of, as, folder, listed); err != nil {
		return "", err
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	in.current[key] = folder
	return folder.dir, nil
}

func (in *inputs) fill(ctx context.Context, of *wire.AttemptRef, as supervise.Rights, folder *inputsFolder, listed listedInputs) error {
	root, err := openRoot(as, folder.dir)
	if err != nil {
		return err
	}
	defer root.Close()
	err = errors.Join(
		as(func() error { return root.WriteFile(resultsFile, listed.results, 0o644) }),
		in.copies.transfers.download(ctx, of, as, kept.Target{Root: root}, listed.files),
	)
	if err == nil {
		folder.baseline, err = takeBaseline(as, root)
	}
	return err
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
	defer in.mu.Unlock()
	for _, folder := range in.held[id] {
		time.AfterFunc(inputsLinger, func() {
			if in.drop(folder) {
				in.copies.remove(folder.dir)
			}
		})
	}
	delete(in.held, id)
}

// drop takes a user from a folder, and reports whether that was its last.
func (in *inputs) drop(folder *inputsFolder) bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	folder.users--
	if folder.users == 0 && in.current[folder.key] == folder {
		delete(in.current, folder.key)
	}
	return folder.users == 0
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
