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

// ClaimOptions say who claims, and what it holds already.
type ClaimOptions struct {
	// Holder is the node's name, which other workers show when they fall short.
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
	// Outstanding says that an earlier run's task may have claim files that are not among
	// those. A device that is still locked in Holder's name is then offered, and counts
	// as taken until it comes free.
	Outstanding bool
}

// tenure is for how long a worker claims a device that it offers.
type tenure int

const (
	never tenure = iota
	always
	whileUsed
)

func (t tenure) claimed() bool { return t != never }

// Claims are the devices that one worker offers, and its hold on them.
//
// A claim is a flock(2) on the device's file in the claims folder. The lock
// belongs to the open file, so it lasts until the worker, and every process
// that was handed the file, has closed it or died.
type Claims struct {
	// Capacity is what the node offers.
	Capacity resource.Capacity

	place claimsPlace
	me    holder
	// The maps go by claimFileName.
	wanted map[string]tenure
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
		wanted: map[string]tenure{}, files: map[string]*os.File{}, others: map[string]holder{},
	}
	attempt := claimAttempt{me: claims.me, patience: lockPatience, inherited: options.Inherited, outstanding: options.Outstanding, opened: slices.Clone(options.Inherited)}
	defer func() { attempt.finish(claims.files) }()

	var offered []resource.Device
	var taken []candidate
	for name, devices := range byName(inv.Capacity.Devices) {
		amount := inv.amounts[name]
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
		picked, term := candidates, whileUsed
		// To ask for only some is to divide the host, which takes lasting claims.
		if !options.Personal || 0 < amount && amount < len(devices) {
			var enough bool
			picked, enough = choose(candidates, amount)
			if !enough {
				return nil, shortage(name, amount, candidates, claims.place.path)
			}
			term = always
		}
		for _, c := range picked {
			offered, claims.wanted[claimFileName(c.device)] = append(offered, c.device), term
			if c.standing >= lent || c.outstanding {
				claims.others[claimFileName(c.device)] = c.holder
			} else if term == always || c.standing == inherited {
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

// offering returns the capacity of a node that has these of inv's devices. One that
// takes whatever GPUs there are also shows those that are lost.
func (inv *Inventory) offering(devices []resource.Device) resource.Capacity {
	capacity := inv.Capacity
	for _, lost := range inv.lost {
		if inv.amounts[resource.GPU] == 0 && inv.listed == nil && !inv.lent {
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
	folder, err := c.place.lock(lockPatience)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer folder.unlock()
	return folder.sweep()
}

// claimAttempt is one try at claiming. From its first survey to its finish it has
// the folder to itself, so workers that race see each other's claims whole.
type claimAttempt struct {
	me          holder
	patience    time.Duration
	inherited   []*os.File
	outstanding bool
	folder      *claimsFolder
	opened      []*os.File
}

// survey finds the standing of each device, and locks the files that are free.
func (a *claimAttempt) survey(place claimsPlace, devices []resource.Device) (candidates []candidate, err error) {
	if a.folder == nil {
		err = place.create()
		if err == nil {
			a.folder, err = place.lock(a.patience)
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
	c := candidate{device: device, standing: unclaimed}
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
		poll(execPatience, func() bool {
			locked, err = tryLock(file)
			return locked || err != nil
		})
	}
	switch mine := c.holder.Node == a.me.Node && c.holder.User == a.me.User; {
	case err != nil:
		return c, err
	case locked && mine:
		c.standing = leftByMe
	case locked:
		c.standing = leftByOther
	case ours < 0 && mine && a.outstanding:
		c.standing, c.outstanding = inherited, true
	default:
		c.standing = held
		if c.holder.WhileUsed {
			c.standing = lent
		}
		if ours >= 0 {
			c.standing, c.file = inherited, a.inherited[ours]
		}
	}
	return c, nil
}

// take signs the file of each candidate, making those that are missing.
func (a *claimAttempt) take(chosen []candidate, terms map[string]tenure) (map[string]*os.File, error) {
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
			me.WhileUsed = terms[name] == whileUsed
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

// finish closes every file but those kept, and only then lets the next worker in.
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
