package gpushare

import (
	"testing"
	"time"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/protocol/wire"
	"github.com/allot/allot/internal/worker/device"
)

func TestOnlyWhatIsKnownIsBusyOrIdle(t *testing.T) {
	own, neighbour, stranger, guest := device.Process{Attempt: 1}, device.Process{Attempt: 2}, device.Process{}, device.Process{Attempt: 2, Host: 1}
	card := func(percent int, processes ...device.Process) device.Card {
		return device.Card{Utilisation: percent, Processes: processes}
	}
	hidden := card(50, neighbour)
	hidden.Hidden = true
	busy, idle, unknown := [2]bool{true, false}, [2]bool{false, true}, [2]bool{}
	for name, c := range map[string]struct {
		card device.Card
		want [2]bool
	}{
		"an empty card":                  {card(0), idle},
		"a quiet shared card":            {card(0, own, neighbour), idle},
		"alone":                          {card(1, own), busy},
		"used by a member of its gang":   {card(50, guest), busy},
		"beside a neighbour":             {card(50, own, neighbour), unknown},
		"only a neighbour":               {card(50, neighbour), idle},
		"a list that may lack its own":   {hidden, unknown},
		"a process of no attempt":        {card(50, stranger), unknown},
		"busy without a listed process":  {card(50), unknown},
		"no utilisation, as under MIG":   {card(device.Unknown, own), unknown},
		"no utilisation, and no process": {card(device.Unknown), unknown},
	} {
		isBusy, isIdle := activityOf(&c.card, 1)
		expect.Equal(t, name, [2]bool{isBusy, isIdle}, c.want)
	}
}

func TestIdlenessTakesAllCardsAndUnbrokenReadings(t *testing.T) {
	idleness := NewIdleness(&wire.Launch{Devices: []*wire.Device{{Name: "gpu", Address: "0"}, {Name: "gpu", Address: "1"}, {Name: "fpga", Address: "2"}}})
	for _, step := range []struct {
		second  time.Duration
		cards   string // for each of the node's: busy, idle or unknown
		resumed bool
		want    [3]float64 // the seconds busy, idle, and idle of late
	}{
		{1, "iib", false, [3]float64{}},
		{11, "iib", false, [3]float64{0, 10, 10}},
		{21, "ibi", true, [3]float64{5, 15, 0}},
		{31, "iii", false, [3]float64{5, 25, 0}},
		{41, "iii", false, [3]float64{5, 35, 10}},
		{141, "iii", true, [3]float64{5, 35, 0}}, // nobody knows what happened meanwhile
		{151, "iii", false, [3]float64{5, 45, 10}},
		{161, "i?i", true, [3]float64{5, 50, 0}},
	} {
		var readings []*wire.GPUReading
		for i, state := range step.cards {
			readings = append(readings, &wire.GPUReading{Address: "012"[i : i+1], Busy: state == 'b', Idle: state == 'i'})
		}
		age, use := step.second*time.Second, new(allotv1.Use)
		expect.Equal(t, "resumed at "+age.String(), idleness.Observe(readings, age), step.resumed)
		idleness.Report(use)
		idleness.ReportPresent(use, age)
		expect.Equal(t, "at "+age.String(), [3]float64{
			use.GpuBusyTime.AsDuration().Seconds(), use.GpuIdleTime.AsDuration().Seconds(), use.GpuIdleFor.AsDuration().Seconds(),
		}, step.want)
	}
}
