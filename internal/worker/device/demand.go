package device

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/allot/allot/internal/model/resource"
)

// The waits for the folder's lock are short, since a task may be waiting to start.
const takeWait, probeWait = time.Second, 20 * time.Millisecond

// ErrTaken means that another worker has a device, which is no fault of the task's.
var ErrTaken = errors.New("another worker holds it")

// take returns the locked files of the devices that need a claim, and claims any that c does not hold
// yet. The files still belong to c. A process that must outlast the worker gets copies.
func (c *Claims) take(devices []resource.Device) (files []*os.File, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	missing := slices.DeleteFunc(slices.Clone(devices), func(d resource.Device) bool {
		name := claimFileName(d)
		return c.files[name] != nil || c.wanted[name] == never
	})
	if len(missing) > 0 {
		if err := c.acquire(missing); err != nil {
			return nil, err
		}
	}
	for _, d := range devices {
		if file := c.files[claimFileName(d)]; file != nil {
			files = append(files, file)
		}
	}
	return files, nil
}

// acquire claims all of devices, or none.
func (c *Claims) acquire(devices []resource.Device) error {
	attempt := claimAttempt{me: c.me, limit: takeWait}
	defer func() { attempt.finish(c.files) }()
	candidates, err := attempt.survey(c.place, devices)
	if errors.Is(err, errFolderBusy) {
		c.others[claimFileName(devices[0])] = holder{}
		return fmt.Errorf("%w: %w", ErrTaken, err)
	} else if err != nil {
		return err
	}
	for _, candidate := range candidates {
		if d := candidate.device; candidate.availability >= heldForNow {
			c.others[claimFileName(d)] = candidate.holder
			err = fmt.Errorf("%w: %s", cannotClaim(d, ErrTaken), candidate.holder.describe())
		}
	}
	if err != nil {
		return err
	}
	files, err := attempt.take(candidates, c.wanted)
	maps.Copy(c.files, files)
	for name := range files {
		delete(c.others, name)
	}
	return err
}

// drop gives up a device that is claimed only while it is used.
func (c *Claims) drop(device resource.Device) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if name := claimFileName(device); c.wanted[name] == whileUsed && c.files[name] != nil {
		_ = c.files[name].Close()
		delete(c.files, name)
	}
}

// claimsOnDemand reports whether c leaves any device to others while it is not used.
func (c *Claims) claimsOnDemand() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Contains(slices.Collect(maps.Values(c.wanted)), whileUsed)
}

// probe finds out who holds the devices that c offers and does not hold. It claims those that are free
// and that c should always hold. It reports false if it should be tried again soon.
func (c *Claims) probe() (complete bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	var unheld []resource.Device
	for _, d := range c.Capacity.Devices {
		name := claimFileName(d)
		if c.files[name] == nil && c.wanted[name] != never {
			unheld = append(unheld, d)
		}
	}
	if len(unheld) == 0 {
		return true
	}
	// Trying a lock takes it for a moment. Locking the folder keeps other workers from seeing that.
	folder, err := c.place.lock(probeWait)
	if errors.Is(err, errFolderBusy) {
		return false
	}
	clear(c.others)
	if err != nil {
		return true // take will report the error, or make the folder
	}
	due := slices.DeleteFunc(unheld, func(d resource.Device) bool {
		name := claimFileName(d)
		h, held := folder.holderOf(name)
		if held {
			c.others[name] = h
		}
		return held || c.wanted[name] != always
	})
	folder.unlock()
	if len(due) > 0 {
		return c.acquire(due) == nil
	}
	return true
}

func (f *claimsFolder) holderOf(name string) (h holder, held bool) {
	file, err := f.open(name)
	if err != nil {
		return h, false
	}
	defer file.Close()
	if free, err := tryLock(file); free || err != nil {
		_ = unix.Flock(int(file.Fd()), unix.LOCK_UN) // closing is not enough, since a child that is being started has the file too
		return h, false
	}
	return readHolder(file), true
}

// holders returns who was last seen to hold each device, by the name of its file.
func (c *Claims) holders() map[string]holder {
	c.mu.Lock()
	defer c.mu.Unlock()
	return maps.Clone(c.others)
}
