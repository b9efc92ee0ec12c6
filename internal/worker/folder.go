package worker

import (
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

	"github.com/allot/allot/internal/worker/supervise"
)

// lockWait gives a worker that has just been killed the time to die.
const lockWait = 300 * time.Millisecond

var errLocked = errors.New("another worker on this machine has that name")

// folder is one worker's own, under its lock.
type folder struct {
	supervise.Folder
	name   string
	lock   *flock.Flock
	memory memory
}

// memory is the file memory.json.
type memory struct {
	// Ledger stays the same for as long as no attempt that began has been forgotten.
	Ledger string `json:"ledger"`
	// Store is the server's store, to which the folder's attempts belong.
	Store string `json:"store"`
	// Boot is the kernel's boot id. Results are not synced, so a reboot may lose them.
	Boot string `json:"boot"`
}

// folderPicker finds a worker its name.
type folderPicker struct {
	stateDir string
	name     string // empty for a default one
	hostname string
	taken    map[string]bool // default names that the server has refused
}

func (p folderPicker) lock(ctx context.Context) (*folder, error) {
	ctx, cancel := context.WithTimeout(ctx, lockWait)
	defer cancel()
	if p.name != "" {
		return p.lockFolder(ctx, p.name)
	}
	orphans := p.withSupervisors()
	for i := 0; ; i++ {
		name := p.defaultName(i - len(orphans) + 1)
		if i < len(orphans) {
			name = orphans[i]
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
	entries, _ := os.ReadDir(p.stateDir) // locking will say what is wrong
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

// lockFolder tries at least once, and then for as long as ctx lasts.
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
		locked, _ = f.lock.TryLockContext(ctx, lockWait/20) // the error is ctx's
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

func (f *folder) memoryPath() string { return filepath.Join(string(f.Folder), "memory.json") }

func (f *folder) load() error {
	data, err := os.ReadFile(f.memoryPath())
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if json.Unmarshal(data, &f.memory) != nil || f.memory.Ledger == "" {
		return f.renew("")
	}
	if f.memory.Boot != bootID() {
		return f.renew(f.memory.Store)
	}
	return nil
}

// renew begins a new ledger.
func (f *folder) renew(store string) error {
	renewed := memory{Ledger: rand.Text(), Store: store, Boot: bootID()}
	data, err := json.Marshal(renewed)
	if err != nil {
		return err
	}
	// No sync is needed: whatever a reboot leaves of this file has an old boot id.
	draft := f.memoryPath() + ".draft"
	if err := os.WriteFile(draft, data, 0o600); err != nil {
		return err
	}
	if err := os.Rename(draft, f.memoryPath()); err != nil {
		return err
	}
	f.memory = renewed
	return nil
}

// bootID is new at every call where the kernel will not tell it.
func bootID() string {
	id, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return rand.Text()
	}
	return strings.TrimSpace(string(id))
}

func (f *folder) unlock(remove bool) error {
	var err error
	if remove {
		err = os.RemoveAll(string(f.Folder))
	}
	return errors.Join(err, f.lock.Unlock())
}
