package device

import (
	"cmp"
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/allot/allot/internal/job"
	"github.com/allot/allot/internal/resource"
)

// allowance is the foreign memory that a GPU may hold and still count as free. Without
// one, no task could have the whole of a card that also drives a desktop.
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

// strangers tells the memory on one GPU that is not its attempts' own.
//
// Some memory has no known owner: in a container the driver gives pids of the host,
// or lists no process at all. That counts as the attempts' own as far as their shares
// go, unless it was there while the GPU had no attempts.
type strangers struct {
	pids     []int        // of no known owner, and seen while the GPU had no attempts
	unlisted resource.MiB // the least since it last had none
}

// foreignUse is the memory that strangers hold on one GPU.
type foreignUse struct {
	processes []Process // the largest first
	unlisted  resource.MiB
	total     resource.MiB
}

// assess takes the attempts that may have used the card since before it was looked
// at, with their shares. local has the pids that surely are this host's.
func (s *strangers) assess(card Card, shares map[job.AttemptID]resource.Amount, local map[int]bool, allowed allowance) (use foreignUse) {
	room := map[job.AttemptID]resource.MiB{} // what each may hold unseen
	for id, share := range shares {
		room[id] = resource.MiB(ceilDiv(int64(card.Device.Memory)*int64(share), int64(resource.One)))
	}
	var doubtful []Process
	unlisted, matched := card.Used, map[job.AttemptID]bool{}
	for _, p := range card.Processes {
		p.Memory = max(p.Memory, 0)
		unlisted -= p.Memory
		switch _, own := shares[p.Attempt]; {
		case own:
			room[p.Attempt], matched[p.Attempt] = max(room[p.Attempt]-p.Memory, 0), true
		case p.Attempt != 0 && len(shares) > 0: // as a gang's member on its peer's GPU
		case filepath.Base(p.Name) == mpsServer:
		case local[p.PID] || slices.Contains(s.pids, p.PID):
			use.processes = append(use.processes, p)
		default:
			doubtful = append(doubtful, p)
		}
	}
	unlisted = max(unlisted, 0)

	var unmatchedRoom, matchedRoom resource.MiB
	for id, left := range room {
		if matched[id] {
			matchedRoom += left
		} else {
			unmatchedRoom += left
		}
	}
	s.pids = slices.DeleteFunc(s.pids, func(pid int) bool {
		return !slices.ContainsFunc(card.Processes, func(p Process) bool { return p.PID == pid })
	})
	for _, p := range doubtful {
		covered := min(p.Memory, unmatchedRoom)
		if p.Memory, unmatchedRoom = p.Memory-covered, unmatchedRoom-covered; p.Memory > 0 {
			use.processes = append(use.processes, p)
		}
		if len(shares) == 0 {
			s.pids = append(s.pids, p.PID)
		}
	}
	if s.unlisted = min(s.unlisted, unlisted); len(shares) == 0 {
		s.unlisted = unlisted
	}
	use.unlisted = max(s.unlisted, unlisted-unmatchedRoom-matchedRoom)

	if use.unlisted <= allowed.unlisted {
		use.unlisted = 0
	}
	for _, p := range use.processes {
		use.total += p.Memory
	}
	if use.total <= allowed.listed && use.unlisted == 0 {
		return foreignUse{}
	}
	use.total += use.unlisted
	slices.SortStableFunc(use.processes, func(a, b Process) int { return cmp.Compare(b.Memory, a.Memory) })
	return use
}

// mpsServer works for the tasks, though it is none of theirs.
const mpsServer = "nvidia-cuda-mps-server"

func ceilDiv(a, b int64) int64 { return (a + b - 1) / b }

// share rounds up to thousandths. Of a GPU of unknown size, any use is all.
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
	if account, err := user.LookupId(uid); err == nil {
		return " of " + account.Username
	}
	return " of user " + uid
}
