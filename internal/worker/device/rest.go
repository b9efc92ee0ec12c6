package device

import (
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/allot/allot/internal/model/resource"
)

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
