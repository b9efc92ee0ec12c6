package gpushare

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/protocol/wire"
	"github.com/allot/allot/internal/worker/device"
)

const (
	// Patience is how long a task may stay over its share after the warning.
	Patience = 5 * time.Second
	// blindAfter is the age at which an attempt with no readings is no longer reported as watched.
	blindAfter = 30 * time.Second
)

// Watch follows one attempt's use of its GPUs. It has no clock: each call is told the
// attempt's age.
type Watch struct {
	limits  *wire.Limits
	devices []*wire.Device

	peak            resource.MiB
	seen, blinded   bool // some reading has given its memory; some reading has failed to
	over, intruding breach
	warning         string // the latest warning

	// busy counts the readings in which it had a process. alone counts those in which it was alone on the
	// card, and percents adds up their utilisation.
	busy, alone, percents int
}

// breach is one way in which an attempt can use more than it was given.
type breach struct {
	warned, lasting bool
	since           time.Duration
}

// follow takes in whether a sample has found the breach. It says to warn the first time, and to end the
// attempt once the breach has lasted for [Patience].
func (b *breach) follow(found bool, age time.Duration) (warn, end bool) {
	if found && !b.lasting {
		b.since = age
	}
	b.lasting = found
	warn = found && !b.warned
	b.warned = b.warned || found
	return warn, found && age-b.since >= Patience
}

// NewWatch returns the watch for a launch that [Settle] has completed.
func NewWatch(launch *wire.Launch) *Watch {
	return &Watch{limits: launch.GetLimits(), devices: launch.GetDevices()}
}

// Observe takes in one sample of the node's cards. It returns a warning the first time that the attempt
// is over its share or on another card. If that lasts, it returns why the attempt must end.
func (w *Watch) Observe(readings []*wire.GPUReading, age time.Duration) (warning, ending string) {
	var intrusion *wire.GPUReading
	for _, r := range readings {
		if !slices.ContainsFunc(w.devices, func(d *wire.Device) bool { return is(d, r.Address, r.Uuid) }) {
			if r.Intruding {
				intrusion = r
			}
			continue
		}
		if r.Present {
			w.busy++
		}
		if r.Percent != nil {
			w.alone, w.percents = w.alone+1, w.percents+int(*r.Percent)
		}
		if r.MemoryMib == nil {
			w.blinded = true
			continue
		}
		used := resource.MiB(*r.MemoryMib)
		w.seen, w.peak = true, max(w.peak, used)
		warning, ending = w.judgeShare(r.Address, used, age)
	}
	otherWarning, otherEnding := w.judgeIntrusion(intrusion, age)
	return strings.TrimSpace(warning + "\n" + otherWarning), cmp.Or(ending, otherEnding)
}

func (w *Watch) judgeShare(address string, used resource.MiB, age time.Duration) (warning, ending string) {
	share, allowed := resource.Amount(w.limits.GetGpuShare()), resource.MiB(w.limits.GetGpuMemoryMib())
	excess := fmt.Sprintf("%s of GPU %s's memory, and its share of %s is %s", used, address, share, allowed)
	switch warn, end := w.over.follow(share < resource.One && allowed > 0 && used > allowed, age); {
	case warn:
		w.warning = "it went over its GPU share: it used " + excess
		return fmt.Sprintf("warning: the task is over its GPU share: it uses %s; it will be ended if that lasts %v", excess, Patience), ""
	case end:
		return "", fmt.Sprintf("it was ended for staying over its GPU share: it used %s; ask for more with --gpu or --gpu-memory", excess)
	}
	return "", ""
}

// judgeIntrusion takes the reading of a card that the attempt uses and was not given, or nil.
func (w *Watch) judgeIntrusion(r *wire.GPUReading, age time.Duration) (warning, ending string) {
	var own []string
	for _, d := range w.devices {
		switch {
		case d.Name != string(resource.GPU):
		case d.Uuid == "": // no driver knows this address, so it may mean that very card
			return "", ""
		default:
			own = append(own, d.Address)
		}
	}
	given, advice := "no GPU", "ask for one with --gpu"
	if len(own) > 0 {
		given, advice = "GPU "+strings.Join(own, ","), "have it use the GPUs in ALLOT_GPU, and leave CUDA_VISIBLE_DEVICES as allot sets it"
	}
	use := fmt.Sprintf("%s of GPU %s's memory, and was given %s", resource.MiB(r.GetMemoryMib()), r.GetAddress(), given)
	switch warn, end := w.intruding.follow(r != nil, age); {
	case warn:
		w.warning = "it used a GPU that it was not given: it used " + use
		return fmt.Sprintf("warning: the task is on a GPU that it was not given: it uses %s; it will be ended if that lasts %v", use, Patience), ""
	case end:
		return "", fmt.Sprintf("it was ended for using a GPU that it was not given: it used %s; %s", use, advice)
	}
	return "", ""
}

// Report fills in the GPU's part of use.
func (w *Watch) Report(use *allotv1.Use, age time.Duration) {
	use.Gpu, use.GpuMemoryLimitMib = w.limits.GetGpu(), w.limits.GetGpuMemoryMib()
	use.PeakGpuMemoryMib, use.Warning = int64(w.peak), w.warning
	// Until the attempt has been seen to use some memory, a process that cannot be matched may be its own.
	if use.Gpu == allotv1.Enforcement_ENFORCEMENT_WATCHED && (w.blinded && w.peak == 0 || !w.seen && age > blindAfter) {
		use.Gpu = allotv1.Enforcement_ENFORCEMENT_ADVISORY
	}
	if w.alone > 0 && 2*w.alone >= w.busy {
		use.GpuPercent = new(int32(w.percents / w.alone))
	}
}

// Read returns an attempt's part of a card. The attempt is never charged for a process that is not
// known to be its own. isForeign reports whether a process is known not to be.
func Read(card *device.Card, attempt job.AttemptID, isForeign func(pid int) bool) *wire.GPUReading {
	reading := &wire.GPUReading{Address: card.Device.Address, Uuid: card.Device.UUID, Intruding: slices.Contains(card.Intruders, attempt)}
	var used int64
	alone, doubtful := true, card.Hidden
	for _, p := range card.Processes {
		if p.Attempt == attempt {
			reading.Present, used = true, used+int64(max(p.Memory, 0))
			doubtful = doubtful || p.Memory <= 0
		} else {
			alone = false
			doubtful = doubtful || p.Attempt == 0 && !isForeign(p.PID)
		}
	}
	if used > 0 || !doubtful {
		reading.MemoryMib = &used
	}
	if reading.Present && alone && card.Utilisation != device.Unknown {
		reading.Percent = new(int32(card.Utilisation))
	}
	reading.Busy, reading.Idle = activityOf(card, attempt)
	return reading
}
