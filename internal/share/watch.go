package share

import (
	"fmt"
	"slices"
	"time"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/resource"
	"github.com/allot/allot/internal/wire"
)

const (
	// Patience is how long a task may stay over its share after the warning.
	Patience = 5 * time.Second
	// blindAfter is when an attempt of which nothing has been heard is no longer called watched.
	blindAfter = 30 * time.Second
)

// Watch follows one attempt's use of its GPUs. It has no clock: each call is told the
// attempt's age.
type Watch struct {
	limits  *wire.Limits
	devices []*wire.Device

	peak          resource.MiB
	seen, blinded bool // whether any reading has told its memory, or has failed to
	over          bool
	overSince     time.Duration
	warning       string

	// Of the readings in which it had a process, those in which it was alone on the card.
	busy, alone, percents int
}

// NewWatch takes a launch that [Settle] has completed.
func NewWatch(launch *wire.Launch) *Watch {
	return &Watch{limits: launch.GetLimits(), devices: launch.GetDevices()}
}

// Observe takes in one look at the node's cards. It returns a warning the first time
// that the attempt is over its share, and why it must end once it has stayed so.
func (w *Watch) Observe(readings []*wire.GPUReading, age time.Duration) (warning, ending string) {
	for _, r := range readings {
		if !slices.ContainsFunc(w.devices, func(d *wire.Device) bool { return is(d, r.Address, r.Uuid) }) {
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
		warning, ending = w.judge(r.Address, used, age)
	}
	return warning, ending
}

func (w *Watch) judge(address string, used resource.MiB, age time.Duration) (warning, ending string) {
	share, allowed := resource.Amount(w.limits.GetGpuShare()), resource.MiB(w.limits.GetGpuMemoryMib())
	was := w.over
	if w.over = share < resource.One && allowed > 0 && used > allowed; !w.over {
		return "", ""
	}
	if !was {
		w.overSince = age
	}
	excess := fmt.Sprintf("%s of GPU %s's memory, and its share of %s is %s", used, address, share, allowed)
	switch {
	case w.warning == "":
		w.warning = "it went over its GPU share: it used " + excess
		return fmt.Sprintf("warning: the task is over its GPU share: it uses %s; it will be ended if that lasts %v", excess, Patience), ""
	case age-w.overSince >= Patience:
		return "", fmt.Sprintf("it was ended for staying over its GPU share: it used %s; ask for more with --gpu or --gpu-memory", excess)
	}
	return "", ""
}

// Report fills in the GPU's part of use.
func (w *Watch) Report(use *allotv1.Use, age time.Duration) {
	use.Gpu, use.GpuMemoryLimitMib = w.limits.GetGpu(), w.limits.GetGpuMemoryMib()
	use.PeakGpuMemoryMib, use.Warning = int64(w.peak), w.warning
	// Until it has been seen to use some, a process that cannot be matched may be its own.
	if use.Gpu == allotv1.Enforcement_ENFORCEMENT_WATCHED && (w.blinded && w.peak == 0 || !w.seen && age > blindAfter) {
		use.Gpu = allotv1.Enforcement_ENFORCEMENT_ADVISORY
	}
	if w.alone > 0 && 2*w.alone >= w.busy {
		use.GpuPercent = new(int32(w.percents / w.alone))
	}
}
