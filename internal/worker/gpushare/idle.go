package gpushare

import (
	"slices"
	"time"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/protocol/convert"
	"github.com/allot/allot/internal/protocol/wire"
	"github.com/allot/allot/internal/worker/device"
)

// activityOf says whether an attempt is using a card. If that cannot be told, it is neither busy nor idle.
//
// The driver gives only the whole card's utilisation. So a busy card is the attempt's doing only if it is
// alone there, and is known not to be only if every process there is another attempt's. One that belongs to
// no attempt may work for this one, as an MPS server or a container's daemon does.
func activityOf(card *device.Card, attempt job.AttemptID) (busy, idle bool) {
	own := func(p device.Process) bool { return p.Attempt == attempt || p.Host == attempt }
	switch {
	case card.Utilisation == 0:
		return false, true
	case len(card.Processes) == 0:
		return false, false
	case !slices.ContainsFunc(card.Processes, func(p device.Process) bool { return !own(p) }):
		return card.Utilisation != device.Unknown, false
	}
	return false, !card.Hidden && !slices.ContainsFunc(card.Processes, func(p device.Process) bool { return own(p) || p.Attempt == 0 })
}

// Idleness follows how long an attempt's GPUs are in use and unused. It has no clock: each call is told the
// attempt's age.
type Idleness struct {
	cards []*wire.Device

	busy, idle time.Duration // summed over the cards
	last       time.Duration // the age at the last sample; zero before the first
	since      time.Duration // the age from which no card has been used; zero if one may be in use
	told       bool          // the last report said that it was idle
	warning    string        // lasts until a card is used
}

// NewIdleness returns the measure of a launch's GPUs.
func NewIdleness(launch *wire.Launch) *Idleness {
	return &Idleness{cards: slices.DeleteFunc(slices.Clone(launch.GetDevices()), func(d *wire.Device) bool { return d.Name != string(resource.GPU) })}
}

// Observe takes in one sample of the node's cards, which stands for the time since the last. It reports
// whether the attempt has ceased to be idle since the last report, which must be made known at once.
func (i *Idleness) Observe(readings []*wire.GPUReading, age time.Duration) (resumed bool) {
	elapsed := age - i.last
	if i.last == 0 || elapsed > blindAfter {
		elapsed, i.since = 0, 0
	}
	i.last = age
	idleCards := 0
	for _, r := range readings {
		switch {
		case !slices.ContainsFunc(i.cards, func(d *wire.Device) bool { return is(d, r.Address, r.Uuid) }):
		case r.Busy:
			i.busy += elapsed
		case r.Idle:
			i.idle += elapsed
			idleCards++
		}
	}
	if idleCards == 0 || idleCards < len(i.cards) {
		i.since, i.warning = 0, ""
		return i.told
	}
	if i.since == 0 {
		i.since = age
		return i.told // the readings have had a gap
	}
	return false
}

// Warn keeps the server's warning for the reports, and reports whether the attempt is still idle.
func (i *Idleness) Warn(text string) bool {
	if i.since > 0 {
		i.warning = text
	}
	return i.since > 0
}

// Report fills in the times of use and disuse so far.
func (i *Idleness) Report(use *allotv1.Use) {
	cards := time.Duration(max(len(i.cards), 1))
	use.GpuBusyTime, use.GpuIdleTime = convert.SpanToAPI(i.busy/cards), convert.SpanToAPI(i.idle/cards)
}

// ReportPresent adds what holds only of an attempt that still runs: how long it has been idle, and its warning.
func (i *Idleness) ReportPresent(use *allotv1.Use, age time.Duration) {
	i.told = i.since > 0 && i.last > i.since && age-i.last <= blindAfter
	if !i.told {
		return
	}
	use.GpuIdleFor = convert.SpanToAPI(i.last - i.since)
	if use.Warning != "" && i.warning != "" {
		use.Warning += "; "
	}
	use.Warning += i.warning
}
