package device

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"github.com/allot/allot/internal/resource"
)

// ClaimOptions say who claims, and what it holds already.
type ClaimOptions struct {
	// Holder is the node's name, which other workers show when they fall short.
	Holder string
	// SkipDeclared offers declared devices without claiming them.
	SkipDeclared bool
	// Inherited are claim files that an earlier run of this worker gave to its
	// tasks, in any order and with repeats. Their devices are its own again, even
	// beyond the amount. Claim takes the files over: the caller neither uses nor
	// closes them afterwards, whether or not it succeeds.
	Inherited []*os.File
}

// Claims are the devices that one worker holds.
//
// A claim is a flock(2) on the device's file in the claims folder. The lock
// belongs to the open file, so it lasts until the worker, and every process
// that was handed the file, has closed it or died.
type Claims struct {
	// Capacity is what the node offers.
	Capacity resource.Capacity

	place claimsPlace
	files map[string]*os.File // by claimFileName
}

// Claim takes the amount of each kind of device, or all that are left of a kind
// with no amount. If any kind falls short it takes nothing, and says who holds
// the rest.
func (inv *Inventory) Claim(options ClaimOptions) (*Claims, error) {
	claims := &Claims{Capacity: inv.Capacity, place: chooseClaimsPlace(inv.claimsDir), files: map[string]*os.File{}}
	attempt := claimAttempt{me: currentHolder(options.Holder), inherited: options.Inherited, opened: slices.Clone(options.Inherited)}
	defer func() { attempt.finish(claims.files) }()
	if inv.uncoordinated {
		return claims, nil
	}

	claims.Capacity.Devices = nil
	var chosen []candidate
	for name, devices := range byName(inv.Capacity.Devices) {
		amount := inv.amounts[name]
		if options.SkipDeclared && inv.declared[name] {
			claims.Capacity.Devices = append(claims.Capacity.Devices, devices[:cmp.Or(amount, len(devices))]...)
			continue
		}
		candidates, err := attempt.survey(claims.place, devices)
		if err != nil {
			return nil, err
		}
		picked, ok := choose(candidates, amount)
		if !ok {
			return nil, shortage(name, amount, candidates, claims.place.path)
		}
		for _, c := range picked {
			claims.Capacity.Devices = append(claims.Capacity.Devices, c.device)
		}
		chosen = append(chosen, picked...)
	}
	files, err := attempt.take(chosen)
	if err != nil {
		return nil, err
	}
	claims.files = files
	return claims, nil
}

// Files returns the locked files of those of devices that have a claim. They
// stay c's own: a process that must outlast the worker gets copies.
func (c *Claims) Files(devices []resource.Device) []*os.File {
	var files []*os.File
	for _, device := range devices {
		if file, ok := c.files[claimFileName(device)]; ok {
			files = append(files, file)
		}
	}
	return files
}

// Release gives the claims up, and removes every claim file that nobody holds.
// A device whose file a task still has stays claimed until that task ends.
func (c *Claims) Release() error {
	if len(c.files) == 0 {
		return nil
	}
	for _, file := range c.files {
		_ = file.Close() // LOCK_UN would unlock the tasks' copies too
	}
	c.files = nil
	folder, err := c.place.lock()
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer folder.unlock()
	return folder.sweep()
}

// claimAttempt is one call of Claim. From its first survey to its finish it has
// the folder to itself, so workers that race see each other's claims whole.
type claimAttempt struct {
	me        holder
	inherited []*os.File
	folder    *claimsFolder
	opened    []*os.File
}

// survey finds the standing of each device, and locks the files that are free.
func (a *claimAttempt) survey(place claimsPlace, devices []resource.Device) (candidates []candidate, err error) {
	if a.folder == nil {
		if err = place.create(); err == nil {
			a.folder, err = place.lock()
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
	switch {
	case err != nil:
		return c, err
	case locked && c.holder.Node == a.me.Node && c.holder.User == a.me.User:
		c.standing = leftByMe
	case locked:
		c.standing = leftByOther
	default:
		c.standing = held
		if i := slices.IndexFunc(a.inherited, sameFileAs(file)); i >= 0 {
			c.standing, c.file = inherited, a.inherited[i]
		}
	}
	return c, nil
}

// take signs the file of each candidate, making those that are missing.
func (a *claimAttempt) take(chosen []candidate) (map[string]*os.File, error) {
	files := map[string]*os.File{}
	for _, c := range chosen {
		name := claimFileName(c.device)
		var err error
		if c.file == nil {
			c.file, err = a.folder.createLocked(name)
			a.opened = append(a.opened, c.file)
		}
		if err == nil {
			err = a.me.write(c.file)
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
