package device

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/resource"
)

// allowance is how much memory other programs may hold on a GPU that still counts as free. Without an
// allowance, no task could have the whole of a card that also drives a desktop.
type allowance struct {
	listed   resource.MiB // for all compute processes together
	unlisted resource.MiB // for the rest, such as a display's
	chosen   bool
}

func parseAllowance(text string) (allowance, error) {
	if text == "" {
		return allowance{listed: 512, unlisted: 2048}, nil
	}
	size, err := resource.ParseMiB(text)
	return allowance{size, size, true}, err
}

func (a allowance) of(device resource.Device) allowance {
	if !a.chosen {
		a.unlisted = min(a.unlisted, device.Memory/4)
	}
	return a
}

// foreignTracker works out how much memory on one GPU is not its attempts' own.
//
// Some memory has no known owner: in a container the driver gives pids of the host, or lists no process
// at all. Such memory counts as the attempts' own as far as their shares go, unless it was there while
// the GPU had no attempts, or its pid has outlasted them.
type foreignTracker struct {
	// suspects has, for each pid of no known owner, the attempts that the GPU had when that pid appeared.
	suspects map[int][]job.AttemptID
	unlisted resource.MiB // the least memory of no listed process since the GPU last had no attempts
	grown    int          // for how many samples in a row such memory has been a process's worth above that
}

const (
	// leastProcess is less than CUDA takes for any process.
	leastProcess resource.MiB = 64
	// mostReserved is what an older driver may count as used on an idle card.
	mostReserved resource.MiB = 768
)

// hiding reports whether the driver seems to leave a process out of its list. That takes two samples,
// since one may catch a process as it ends.
func (tracker *foreignTracker) hiding() bool { return tracker.grown >= 2 }

// follow updates suspects, and returns the pids of no known owner that cannot belong to any of these
// attempts.
func (tracker *foreignTracker) follow(processes []Process, local map[int]bool, attempts []job.AttemptID) (outsiders []int) {
	before := tracker.suspects
	tracker.suspects = map[int][]job.AttemptID{}
	for _, p := range processes {
		if p.Attempt != 0 || local[p.PID] {
			continue
		}
		suspects, seen := before[p.PID]
		// A sandbox may report all of its processes as pid 1.
		if !seen || p.PID == 1 && len(suspects) > 0 {
			suspects = attempts
		}
		tracker.suspects[p.PID] = suspects
		if !slices.ContainsFunc(suspects, func(id job.AttemptID) bool { return slices.Contains(attempts, id) }) {
			outsiders = append(outsiders, p.PID)
		}
	}
	return outsiders
}

// foreignUse is the memory that other programs hold on one GPU.
type foreignUse struct {
	processes []Process // the largest first
	unlisted  resource.MiB
	total     resource.MiB // zero if it is within the allowance
}

// assess returns the foreign use of a card. shares has the attempts that may have used the card during
// the sample. local has the pids that are surely this host's.
func (tracker *foreignTracker) assess(card Card, shares map[job.AttemptID]resource.Amount, local map[int]bool, allowed allowance) (use foreignUse) {
	room := map[job.AttemptID]resource.MiB{} // how much memory of no known owner may still be each attempt's
	for id, share := range shares {
		room[id] = partOf(card.Device.Memory, share)
	}
	var doubtful, peers []Process
	outsiders := tracker.follow(card.Processes, local, slices.Collect(maps.Keys(shares)))
	unlisted, matched := card.Used, map[job.AttemptID]bool{}
	for _, p := range card.Processes {
		p.Memory = max(p.Memory, 0)
		unlisted -= p.Memory
		switch _, own := shares[p.Attempt]; {
		case own:
			room[p.Attempt], matched[p.Attempt] = max(room[p.Attempt]-p.Memory, 0), true
		case p.Host != 0:
			peers = append(peers, p)
		case filepath.Base(p.Name) == mpsServer:
		case p.Attempt != 0 || local[p.PID] || slices.Contains(outsiders, p.PID):
			use.processes = append(use.processes, p)
		default:
			doubtful = append(doubtful, p)
		}
	}
	unlisted = max(unlisted, 0)
	if card.Used == Unknown {
		unlisted = tracker.unlisted
	}
	for _, p := range peers {
		covered := min(p.Memory, room[p.Host])
		p.Memory, room[p.Host] = p.Memory-covered, room[p.Host]-covered
		if p.Memory > 0 {
			use.processes = append(use.processes, p)
		}
	}

	var unmatchedRoom, matchedRoom resource.MiB
	for id, left := range room {
		if matched[id] {
			matchedRoom += left
		} else {
			unmatchedRoom += left
		}
	}
	for _, p := range doubtful {
		covered := min(p.Memory, unmatchedRoom)
		p.Memory, unmatchedRoom = p.Memory-covered, unmatchedRoom-covered
		if p.Memory > 0 {
			use.processes = append(use.processes, p)
		}
	}
	tracker.unlisted = min(tracker.unlisted, unlisted)
	if len(shares) == 0 {
		tracker.unlisted = unlisted
	}
	tracker.grown++
	if unlisted-tracker.unlisted < leastProcess {
		tracker.grown = 0
	}
	use.unlisted = max(tracker.unlisted, unlisted-unmatchedRoom-matchedRoom)
	use = use.beyond(allowed)
	if card.Exclusive && len(use.processes) > 0 { // however small it is, it keeps every other process off the card
		use.total = max(card.Device.Memory, 1)
	}
	return use
}

// beyond sets the total to the use that counts against the card. Use within the allowance is still
// named, unless it may be the driver's own.
func (u foreignUse) beyond(allowed allowance) foreignUse {
	slices.SortStableFunc(u.processes, func(a, b Process) int { return cmp.Compare(b.Memory, a.Memory) })
	var listed resource.MiB
	for _, p := range u.processes {
		listed += p.Memory
	}
	switch {
	case u.unlisted > allowed.unlisted:
		u.total = listed + u.unlisted
	case listed > allowed.listed:
		u.total, u.unlisted = listed, 0
	case u.unlisted <= mostReserved:
		u.unlisted = 0
	}
	return u
}

// mpsServer is the name of a process that works for the tasks, though it belongs to none of them.
const mpsServer = "nvidia-cuda-mps-server"

func ceilDiv(a, b int64) int64 { return (a + b - 1) / b }

// share returns the part of the card that is in foreign use, rounded up to thousandths. If the card's
// size is unknown, any use takes all of it.
func (u foreignUse) share(device resource.Device) resource.Amount {
	const steps = 1000
	switch {
	case u.total == 0:
		return 0
	case u.total >= device.Memory:
		return resource.One
	}
	return resource.Amount(ceilDiv(int64(u.total)*steps, int64(device.Memory))) * (resource.One / steps)
}

func (u foreignUse) holder(local map[int]bool) string {
	const most = 3
	var names []string
	for _, p := range u.processes[:min(len(u.processes), most)] {
		name := fmt.Sprintf("pid %d", p.PID)
		if p.Name != "" {
			name += fmt.Sprintf(" (%.40s)", filepath.Base(p.Name))
		}
		if local[p.PID] {
			name += ownerOf(p.PID)
		}
		if p.Attempt != 0 {
			name += " in a task that was not given this GPU"
		}
		names = append(names, name)
	}
	if more := len(u.processes) - most; more > 0 {
		names = append(names, fmt.Sprintf("%d more", more))
	}
	if u.unlisted > 0 && !slices.ContainsFunc(u.processes, func(p Process) bool { return p.Memory == 0 }) {
		names = append(names, "a display or a process that the driver does not list (see the worker's --foreign-allowance)")
	}
	return strings.Join(names, ", ")
}

func ownerOf(pid int) string {
	info, err := os.Stat(filepath.Join("/proc", strconv.Itoa(pid)))
	if err != nil {
		return ""
	}
	uid := strconv.Itoa(int(info.Sys().(*syscall.Stat_t).Uid))
	if owner, err := user.LookupId(uid); err == nil {
		return " of " + owner.Username
	}
	return " of user " + uid
}
