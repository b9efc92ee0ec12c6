package worker

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/gofrs/flock"

	"github.com/allot/allot/internal/base/atomicfile"
	"github.com/allot/allot/internal/worker/proc"
	"github.com/allot/allot/internal/worker/supervise"
)

// lockWait gives a worker that has just been killed the time to die.
const lockWait = 300 * time.Millisecond

var errLocked = errors.New("another worker on this machine has that name")

// folder is the directory that one worker keeps its state in. The worker has it locked.
type folder struct {
	supervise.Folder
	name  string
	lock  *flock.Flock
	state folderState
}

// folderState is the content of the file memory.json.
type folderState struct {
	// Incarnation identifies what this folder remembers. It changes whenever an attempt that began may
	// have been forgotten.
	Incarnation string `json:"ledger"`
	// Store is the id of the server's store, to which the folder's attempts belong.
	Store string `json:"store"`
	// Boot is the kernel's boot id. Results are not synced, so a reboot may lose them.
	Boot string `json:"boot"`
}

// folderPicker chooses a worker's name, and locks the folder of that name.
type folderPicker struct {
	stateDir string
	name     string // empty if the worker takes a default name
	hostname string
	taken    map[string]bool // default names that the server has refused
}

func (p folderPicker) lock(ctx context.Context) (*folder, error) {
	ctx, cancel := context.WithTimeout(ctx, lockWait)
	defer cancel()
	if p.name != "" {
		return p.lockFolder(ctx, p.name)
	}
	adoptable := p.withSupervisors()
	for i := 0; ; i++ {
		name := p.defaultName(i - len(adoptable) + 1)
		if i < len(adoptable) {
			name = adoptable[i]
		}
		if p.taken[name] {
			continue
		}
		if f, err := p.lockFolder(ctx, name); !errors.Is(err, errLocked) {
			return f, err
		}
	}
}

func (p folderPicker) defaultName(number int) string {
	if number <= 1 {
		return p.hostname
	}
	return fmt.Sprintf("%s-%d", p.hostname, number)
}

// withSupervisors lists the default names whose folders may have attempts to adopt.
func (p folderPicker) withSupervisors() (names []string) {
	entries, _ := os.ReadDir(p.stateDir) // if it is unreadable, locking reports that
	for _, entry := range entries {
		name, _ := url.PathUnescape(entry.Name())
		number, _ := strconv.Atoi(strings.TrimPrefix(name, p.hostname+"-"))
		if name != p.defaultName(number) {
			continue
		}
		if ids, _ := supervise.Folder(filepath.Join(p.stateDir, entry.Name())).List(); len(ids) > 0 {
			names = append(names, name)
		}
	}
	return names
}

// lockFolder locks the folder of one name. It tries at least once, and then for as long as ctx lasts.
func (p folderPicker) lockFolder(ctx context.Context, name string) (*folder, error) {
	if name == "." || name == ".." {
		return nil, fmt.Errorf("a node cannot be named %q", name)
	}
	path, err := filepath.Abs(filepath.Join(p.stateDir, url.PathEscape(name)))
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(path, 0o700); err != nil {
		return nil, err
	}
	f := &folder{Folder: supervise.Folder(path), name: name, lock: flock.New(filepath.Join(path, "lock"))}
	locked, err := f.lock.TryLock()
	if !locked && err == nil {
		locked, _ = f.lock.TryLockContext(ctx, lockWait/20) // its only error is that ctx has ended
	}
	if err != nil {
		return nil, err
	} else if !locked {
		return nil, fmt.Errorf("cannot be node %q: %w", name, errLocked)
	}
	if err := f.load(); err != nil {
		return nil, errors.Join(err, f.lock.Unlock())
	}
	return f, nil
}

func (f *folder) statePath() string { return filepath.Join(string(f.Folder), "memory.json") }

func (f *folder) load() error {
	data, err := os.ReadFile(f.statePath())
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if json.Unmarshal(data, &f.state) != nil || f.state.Incarnation == "" {
		return f.renew("")
	}
	if f.state.Boot != bootID() {
		return f.renew(f.state.Store)
	}
	return nil
}

// renew begins a new incarnation, which belongs to the given store.
func (f *folder) renew(store string) error {
	renewed := folderState{Incarnation: rand.Text(), Store: store, Boot: bootID()}
	data, err := json.Marshal(renewed)
	if err != nil {
		return err
	}
	// No sync is needed: whatever a reboot leaves of this file has an old boot id.
	if err := atomicfile.WriteVia(f.statePath()+".draft", f.statePath(), data); err != nil {
		return err
	}
	f.state = renewed
	return nil
}

// bootID returns the kernel's boot id. Where there is none it returns a new value each time, as if the
// machine had rebooted.
func bootID() string {
	return cmp.Or(strings.TrimSpace(proc.ReadFile("/proc/sys/kernel/random/boot_id")), rand.Text())
}

func (f *folder) unlock(remove bool) error {
	var err error
	if remove {
		err = os.RemoveAll(string(f.Folder))
	}
	return errors.Join(err, f.lock.Unlock())
}
