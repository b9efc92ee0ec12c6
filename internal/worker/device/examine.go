package device

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/resource"
)

const (
	// mostEvents is how many of a card's latest events are kept.
	mostEvents = 32
	// blameWithin is how soon after a card's error a failure is blamed on it.
	blameWithin = time.Minute
	// examineLimit bounds how long a result waits for its devices' checks. It is longer than the samples
	// that it takes to show that a card hangs.
	examineLimit = 2 * time.Minute
)

// incident is an event, with what was known of it when it was seen.
type incident struct {
	Event
	at      time.Time
	attempt job.AttemptID // the attempt whose process it names, if that is known
	shared  bool          // the card had had several attempts since the sample before
}

// Finding is what an attempt's devices say about its end.
type Finding struct {
	Note string // empty if they say nothing
	// DeviceFault is set if a device was to blame, and not the program.
	DeviceFault bool
}

// Examine checks the devices of an attempt that has ended. When it returns, Conditions has any fault
// that they show. A GPU that gives no answer is asked again, until its silence counts as a fault.
func (m *Monitor) Examine(ctx context.Context, ended Ended) Finding {
	ctx, cancel := context.WithTimeout(ctx, examineLimit)
	defer cancel()
	began := time.Now()
	m.await(ctx, m.gpus, m.script)
	for range fatalMisses - 1 {
		if !m.heardSince(began, ended.Devices) {
			m.await(ctx, m.gpus)
		}
	}
	return m.explain(ended, began)
}

func (m *Monitor) heardSince(began time.Time, devices []resource.Device) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return !slices.ContainsFunc(devices, func(d resource.Device) bool { return d.UUID != "" && m.gpu[d].heard.Before(began) })
}

// explain finds the incident that best explains an attempt's end. It prefers a fault of the card to one
// of the program, and otherwise the earliest.
func (m *Monitor) explain(ended Ended, end time.Time) (finding Finding) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, d := range ended.Devices {
		for _, i := range m.gpu[d].incidents {
			if i.at.Before(ended.began) || i.attempt != 0 && i.attempt != ended.id {
				continue
			}
			note := tidy(fmt.Sprintf("GPU %s had %s", d.Address, i.What))
			switch {
			case i.OfCard && end.Sub(i.at) < blameWithin:
				return Finding{note, true}
			case finding.Note != "":
			case i.attempt == 0 && i.shared:
				finding.Note = note + ", in this task or another that shared the card"
			default:
				finding.Note = note
			}
		}
	}
	return finding
}

// incidents attributes each of a card's events to an attempt, and leaves out those of other people's
// programs. The process has mostly gone by now, so it is also sought in the last sample's list.
func (m *Monitor) incidents(card Card) (found []incident) {
	processes := slices.Concat(card.Processes, m.listed[card.Device])
	for _, e := range card.Events {
		i := incident{Event: e, at: time.Now()}
		if e.PID > 0 {
			var local bool
			i.attempt, local = m.watcher.Owner(e.PID)
			if local && i.attempt == 0 {
				continue
			}
			if at := slices.IndexFunc(processes, func(p Process) bool { return p.PID == e.PID && p.Attempt != 0 }); at >= 0 {
				i.attempt = processes[at].Attempt
			}
		}
		found = append(found, i)
	}
	return found
}
