package device

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/allot/allot/internal/model/resource"
)

// ClaimOptions say who claims devices, and what it holds already.
type ClaimOptions struct {
	// Holder is the node's name. Other workers show it when they cannot claim enough devices.
	Holder string
	// SkipDeclared offers declared devices without claiming them.
	SkipDeclared bool
	// Personal claims a device only while an attempt uses it.
	Personal bool
	// Inherited are claim files that an earlier run of this worker gave to its
	// tasks, in any order and with repeats. Their devices are its own again, even
	// beyond the amount. Claim takes the files over: the caller neither uses nor
	// closes them afterwards, whether or not it succeeds.
	Inherited []*os.File
	// Outstanding is set if a task of an earlier run may have claim files that are not in Inherited. A
	// device that is still locked in Holder's name is then offered, and counts as taken until it comes
	// free.
	Outstanding bool
}

// claimPolicy says when a worker claims a device that it offers.
type claimPolicy int

const (
	never claimPolicy = iota
	always
	whileUsed
)

// Claims are the devices that one worker offers, and its locks on them.
//
// A claim is a flock(2) on the device's file in the claims folder. The lock belongs to the open file,
// so it lasts until the worker, and every process that was handed the file, has closed it or died.
type Claims struct {
	// Capacity is what the node offers.
	Capacity resource.Capacity

	place claimsPlace
	me    holder
	// The maps are keyed by claimFileName. wanted has a policy for each device that needs a claim. Of
	// those, files has the ones that this worker holds, and others the ones last seen held by someone
	// else.
	wanted map[string]claimPolicy
	mu     sync.Mutex
	files  map[string]*os.File
	others map[string]holder
}

// Claim takes the amount of each kind of device, or all that are left of a kind
// with no amount. If any kind falls short it takes nothing, and says who holds
// the rest. A device that a personal cluster is using counts as left, and is
// taken when it comes free.
func (inv *Inventory) Claim(options ClaimOptions) (*Claims, error) {
	claims := &Claims{
		Capacity: inv.Capacity, place: chooseClaimsPlace(inv.claimsDir), me: currentHolder(options.Holder),
		wanted: map[string]claimPolicy{}, files: map[string]*os.File{}, others: map[string]holder{},
	}
	attempt := claimAttempt{me: claims.me, limit: lockWait, outstanding: options.Outstanding}
	attempt.inherited, attempt.opened = options.Inherited, slices.Clone(options.Inherited)
	defer func() { attempt.finish(claims.files) }()

	var offered []resource.Device
	var taken []candidate
	names, groups := byName(inv.Capacity.Devices)
	for _, name := range names {
		devices, amount := groups[name], inv.amounts[name]
		if inv.uncoordinated {
			offered = append(offered, devices...)
			continue
		} else if options.SkipDeclared && inv.declared[name] {
			offered = append(offered, devices[:cmp.Or(amount, len(devices))]...)
			continue
		}
		candidates, err := attempt.survey(claims.place, devices)
		if err != nil {
			return nil, err
		}
		picked, policy := candidates, whileUsed
		// A worker that asks for only some of the devices is dividing the host with others, which takes
		// lasting claims.
		if !options.Personal || 0 < amount && amount < len(devices) {
			var enough bool
			picked, enough = choose(candidates, amount)
			if !enough {
				return nil, shortage(name, amount, candidates, claims.place.path)
			}
			policy = always
		}
		for _, c := range picked {
			offered, claims.wanted[claimFileName(c.device)] = append(offered, c.device), policy
			if c.availability >= heldForNow || c.outstanding {
				claims.others[claimFileName(c.device)] = c.holder
			} else if policy == always || c.availability == inherited {
				taken = append(taken, c)
			}
		}
	}
	files, err := attempt.take(taken, claims.wanted)
	if err != nil {
		return nil, err
	}
	claims.files, claims.Capacity = files, inv.offering(offered)
	return claims, nil
}

// offering returns the capacity of a node that has these of inv's devices. A node that takes whatever
// GPUs there are also lists the lost ones, so that their faults show.
func (inv *Inventory) offering(devices []resource.Device) resource.Capacity {
	capacity := inv.Capacity
	for _, lost := range inv.lost {
		if inv.amounts[resource.GPU] == 0 && inv.listed == nil && !inv.provisioned {
			before := slices.IndexFunc(devices, func(d resource.Device) bool {
				return d.Name == resource.GPU && parseNumber(d.Address) > parseNumber(lost.Device.Address)
			})
			if before < 0 {
				before = len(devices)
			}
			devices = slices.Insert(devices, before, lost.Device)
		}
	}
	gpus := map[string]bool{}
	for _, d := range devices {
		gpus[d.Address] = gpus[d.Address] || d.Name == resource.GPU
	}
	capacity.Devices = devices
	capacity.Links = slices.DeleteFunc(slices.Clone(capacity.Links), func(l resource.Link) bool { return !gpus[l.A] || !gpus[l.B] })
	return capacity
}

// Release gives the claims up, and removes every claim file that nobody holds.
// A device whose file a task still has stays claimed until that task ends.
func (c *Claims) Release() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.wanted) == 0 {
		return nil
	}
	for _, file := range c.files {
		_ = file.Close() // LOCK_UN would unlock the tasks' copies too
	}
	c.files, c.wanted = nil, nil
	folder, err := c.place.lock(lockWait)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer folder.unlock()
	return folder.sweep()
}

// claimAttempt is one try at claiming devices. It keeps the folder locked from its first survey until
// finish, so workers that race see all of each other's claims or none.
type claimAttempt struct {
	me          holder
	limit       time.Duration
	inherited   []*os.File
	outstanding bool
	folder      *claimsFolder
	opened      []*os.File
}

// survey finds the availability of each device, and locks the files that are free.
func (a *claimAttempt) survey(place claimsPlace, devices []resource.Device) (candidates []candidate, err error) {
	if a.folder == nil {
		err = place.create()
		if err == nil {
			a.folder, err = place.lock(a.limit)
		}
		if err != nil {
			return nil, fmt.Errorf("cannot use the claims folder: %w; %s names another", err, claimsDirVar)
		}
	}
	for _, device := range devices {
		c, err := a.examine(device)
		if err != nil {
			return nil, cannotClaim(device, err)
		}
		candidates = append(candidates, c)
	}
	return candidates, nil
}

func (a *claimAttempt) examine(device resource.Device) (candidate, error) {
	c := candidate{device: device, availability: unclaimed}
	file, err := a.folder.open(claimFileName(device))
	if errors.Is(err, fs.ErrNotExist) {
		return c, nil
	} else if err != nil {
		return c, err
	}
	a.opened = append(a.opened, file)
	c.file, c.holder = file, readHolder(file)
	locked, err := tryLock(file)
	ours := slices.IndexFunc(a.inherited, sameFileAs(file))
	if !locked && err == nil && ours < 0 && c.holder.PID == a.me.PID && c.holder.Node == a.me.Node {
		// This worker has let go, but a child that it is just starting has a copy of the file.
		poll(execWait, func() bool {
			locked, err = tryLock(file)
			return locked || err != nil
		})
	}
	switch mine := c.holder.Node == a.me.Node && c.holder.User == a.me.User; {
	case err != nil:
		return c, err
	case locked && mine:
		c.availability = leftByMe
	case locked:
		c.availability = leftByOther
	case ours < 0 && mine && a.outstanding:
		c.availability, c.outstanding = inherited, true
	default:
		c.availability = held
		if c.holder.WhileUsed {
			c.availability = heldForNow
		}
		if ours >= 0 {
			c.availability, c.file = inherited, a.inherited[ours]
		}
	}
	return c, nil
}

// take writes this worker's name into the file of each candidate, and makes the files that are missing.
func (a *claimAttempt) take(chosen []candidate, policies map[string]claimPolicy) (map[string]*os.File, error) {
	files := map[string]*os.File{}
	for _, c := range chosen {
		name := claimFileName(c.device)
		var err error
		if c.file == nil {
			c.file, err = a.folder.createLocked(name)
			a.opened = append(a.opened, c.file)
		}
		if err == nil {
			me := a.me
			me.WhileUsed = policies[name] == whileUsed
			err = me.write(c.file)
		}
		if err != nil {
			a.closeAllBut(nil)
			return nil, errors.Join(cannotClaim(c.device, err), a.folder.sweep())
		}
		files[name] = c.file
	}
	return files, nil
}

// finish closes every file but those kept, and only then unlocks the folder for the next worker.
func (a *claimAttempt) finish(kept map[string]*os.File) {
	a.closeAllBut(kept)
	if a.folder != nil {
		a.folder.unlock()
	}
}

func (a *claimAttempt) closeAllBut(kept map[string]*os.File) {
	keep := map[*os.File]bool{}
	for _, file := range kept {
		keep[file] = true
	}
	for _, file := range a.opened {
		if !keep[file] {
			_ = file.Close()
		}
	}
}

func cannotClaim(device resource.Device, err error) error {
	return fmt.Errorf("cannot claim %s %s: %w", device.Name, device.Address, err)
}

func sameFileAs(file *os.File) func(*os.File) bool {
	info, _ := file.Stat()
	return func(other *os.File) bool {
		otherInfo, _ := other.Stat()
		return os.SameFile(info, otherInfo) // false if either is nil
	}
}
