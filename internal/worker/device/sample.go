package device

import (
	"context"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/allot/allot/internal/model/resource"
)

// gpuHistory is what past samples have shown of one GPU, besides its condition.
type gpuHistory struct {
	heard       time.Time // when the last sample began that learnt anything of it
	idle        bool      // it had no attempts during that sample
	awaitsReset bool
	incidents   []incident // only the latest ones
}

// sampleGPUs samples the GPUs that are due, and returns the pause before the next sample.
func (m *Monitor) sampleGPUs(ctx context.Context) time.Duration {
	gpus, resting := m.dueForSample()
	switch {
	case len(gpus) == 0 && resting:
		return idleSamplePause
	case len(gpus) == 0:
		return 0
	}
	began := time.Now()
	m.mu.Lock()
	m.ended = grants{}
	m.mu.Unlock()
	cards, trouble := m.inventory.driver.sample(ctx, gpus, resting)
	m.logTrouble(ctx, m.gpus, trouble)
	if ctx.Err() != nil {
		return 0
	}
	local := map[int]bool{}
	for _, card := range cards {
		for i, p := range card.Processes {
			card.Processes[i].Attempt, local[p.PID] = m.watcher.Owner(p.PID)
		}
	}
	given := m.endSample()
	m.gangs.update(given)
	for i := range cards {
		card := &cards[i]
		markPeers(*card, given)
		card.Intruders = intruders(*card, given, m.gangs)
		if slices.Contains(gpus, card.Device) {
			m.takeIn(card, given, local, began)
		}
	}
	m.watcher.Changed()
	m.watcher.Sampled(cards)

	pause := idleSamplePause
	if len(given) > 0 || slices.ContainsFunc(m.Conditions(), func(c Condition) bool { return c.Fault != "" || c.Foreign > 0 }) {
		pause = busySamplePause
	}
	return max(pause, min(2*time.Since(began), maxSamplePause))
}

// takeIn updates what is known of one of the node's GPUs, from a sample that began at the given time.
func (m *Monitor) takeIn(card *Card, given grants, local map[int]bool, began time.Time) {
	d := card.Device
	shares := given.on(d)
	foreign := m.foreign[d].assess(*card, shares, local, m.inventory.allowance.of(d))
	now := Condition{Device: d, Fault: card.Fault, Drain: card.Drain, Foreign: foreign.share(d), Holder: foreign.holder(local), Exclusive: card.Exclusive}
	incidents := m.incidents(*card)
	m.listed[d] = card.Processes

	m.mu.Lock()
	defer m.mu.Unlock()
	for i := range incidents {
		incidents[i].shared = m.recentUsers[d] > 1
	}
	m.recentUsers[d] = m.users[d]
	was := m.seen[d]
	if card.Hidden && card.Used == Unknown { // nothing is known of its use
		now.Foreign, now.Holder = was.Foreign, was.Holder
	}
	if was.Drain == "" && now.Drain != "" {
		incidents = append(incidents, incident{Event: Event{What: "to be drained: " + now.Drain, OfCard: true}, at: time.Now()})
	}
	incidents = append(m.gpu[d].incidents, incidents...)
	m.seen[d] = now
	m.gpu[d] = gpuHistory{began, len(shares) == 0, card.AwaitsReset, incidents[max(len(incidents)-mostEvents, 0):]}
	card.Hidden = card.Hidden || m.foreign[d].hiding()
}

// endSample returns the grants of the attempts that have run at any time during a sample.
func (m *Monitor) endSample() grants {
	m.mu.Lock()
	defer m.mu.Unlock()
	given := m.ended
	maps.Copy(given, m.running)
	m.ended = nil
	return given
}

// restTime is the pause between samples of a GPU that someone may be about to reset. The driver refuses
// to reset a card that any program has open, even nvidia-smi.
const restTime = 30 * time.Second

// SetDrained replaces the list of the devices that an operator has drained.
func (m *Monitor) SetDrained(devices []resource.Device) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !slices.Equal(devices, m.drained) {
		m.drained = devices
		m.gpus.ask()
	}
}

// dueForSample returns the GPUs to sample now, and whether it has left any out to rest. A GPU rests if
// it has no attempts, and is drained or awaits a reset.
func (m *Monitor) dueForSample() (due []resource.Device, resting bool) {
	var rested []resource.Device
	m.mu.Lock()
	for _, d := range m.claims.Capacity.Devices {
		switch state := m.gpu[d]; {
		case d.UUID == "":
			continue
		case !state.idle || m.users[d] > 0 || !state.awaitsReset && !slices.Contains(m.drained, d):
		case time.Since(state.heard) < m.rest:
			resting = true
			continue
		default:
			rested = append(rested, d)
		}
		due = append(due, d)
	}
	m.mu.Unlock()
	if len(rested) > 0 && resetUnderWay() {
		return slices.DeleteFunc(due, func(d resource.Device) bool { return slices.Contains(rested, d) }), true
	}
	return due, resting
}

// resetUnderWay reports whether anyone is running nvidia-smi to reset a card.
func resetUnderWay() bool {
	isReset := func(arg string) bool { return arg == "-r" || strings.HasPrefix(arg, "--gpu-reset") }
	for _, dir := range numbered(sysPath("proc")) {
		if readText(dir, "comm") == nvidiaSMI && slices.ContainsFunc(strings.Split(readText(filepath.Join(dir, "cmdline")), "\x00"), isReset) {
			return true
		}
	}
	return false
}
