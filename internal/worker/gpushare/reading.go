package gpushare

import (
	"slices"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/protocol/wire"
	"github.com/allot/allot/internal/worker/device"
)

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
	return reading
}
