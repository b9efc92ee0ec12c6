package device

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
)

// The fields that tell of a card's health.
const (
	uncorrectedField = "ecc.errors.uncorrected.volatile.total" // since the card's last reset
	retiringField    = "retired_pages.pending"                 // of cards before Ampere
	remapField       = "remapped_rows.failure"
	recoveryField    = "gpu_recovery_action"
	modeField        = "compute_mode"
	// Drivers without recoveryField, such as 535, have these two.
	resetField = "reset_status.reset_required"
	drainField = "reset_status.drain_and_reset_recommended"
)

const (
	exclusiveMode, prohibitedMode = "Exclusive_Process", "Prohibited"

	remapFault  = "it has faulty memory that could not be remapped"
	rebootFault = "the driver says that the host needs a reboot"
)

// healthIn returns the health that a card's row shows. A value that is merely missing is not a fault.
func healthIn(r row) Health {
	values := slices.Collect(maps.Values(r))
	if slices.Contains(values, "[GPU is lost]") || r["memory.used"] == "[Unknown Error]" && r["utilization.gpu"] == "[Unknown Error]" {
		return Health{Fault: "it is lost: nvidia-smi lists it, but cannot read it"}
	}
	action := r.text(recoveryField)
	switch {
	case slices.Contains(values, "[GPU requires reset]") || r.yes(resetField):
		action = "Reset"
	case action == "" && r.yes(drainField):
		action = "Drain and Reset"
	}
	health := healthAfter(action)
	if r.yes(remapField) {
		health = Health{Fault: remapFault, AwaitsReset: true}
	}
	// A driver that gives advice has judged the error already. Most such errors end one program and leave
	// the card usable.
	if count := r.number(uncorrectedField); count > 0 {
		reason := fmt.Sprintf("it has had uncorrectable ECC errors (%d) since its last reset", count)
		switch {
		case action == "" && r.text(resetField) == "":
			health = health.or(Health{Fault: reason, AwaitsReset: true})
		case r.yes(retiringField):
			health = health.or(Health{Drain: reason + ", and only a reset retires the bad pages", AwaitsReset: true})
		}
	}
	if r[modeField] == prohibitedMode {
		health = health.or(Health{Drain: "its compute mode is Prohibited, so no program can start on it"})
	}
	return health
}

// healthAfter returns the health that a recovery action implies, as nvidia-smi or the kernel's log
// words it.
func healthAfter(action string) Health {
	switch words := strings.Fields(strings.ToLower(action)); {
	case slices.Contains(words, "drain"):
		return Health{Drain: fmt.Sprintf("the driver's recovery action is %q", action), AwaitsReset: slices.Contains(words, "reset")}
	case slices.Contains(words, "reboot"):
		return Health{Fault: rebootFault, AwaitsReset: true}
	case slices.Contains(words, "reset"):
		return Health{Fault: "the driver says that it needs a reset", AwaitsReset: true}
	}
	return Health{}
}

// or returns all that is amiss in h or other, with h's reasons first.
func (h Health) or(other Health) Health {
	return Health{cmp.Or(h.Fault, other.Fault), cmp.Or(h.Drain, other.Drain), h.AwaitsReset || other.AwaitsReset}
}

// stateIn reads a card's row. It remembers the count of ECC errors, to notice new ones in the next row.
func (c *card) stateIn(r row) Card {
	state := Card{Health: healthIn(r), Exclusive: r[modeField] == exclusiveMode, Used: r.size("memory.used"), Utilisation: r.number("utilization.gpu")}
	if c.numa {
		state.Used = Unknown
	}
	if count := r.number(uncorrectedField); count != Unknown {
		if c.uncorrected != nil && count > *c.uncorrected {
			state.Events = []Event{{What: "an uncorrectable ECC error", PID: Unknown, OfCard: true}}
		}
		c.uncorrected = &count
	}
	return state
}

// remapPause is the time between runs of remapQuery.
const remapPause = time.Minute

var remapQuery = query{flag: "--query-remapped-rows", fields: []string{"gpu_uuid", remapField}}

// askRemapping checks for failed remapping, on the drivers that have remapField only in a query of its
// own.
func (n *nvidia) askRemapping(ctx context.Context, uuids []string, together bool) {
	if !n.lacks(stateQuery, remapField) || time.Since(n.remapAsked) < remapPause {
		return
	}
	n.remapAsked = time.Now()
	for _, reply := range n.askAbout(ctx, remapQuery, uuids, together) {
		for _, r := range reply.rows {
			if c := n.cards[r["gpu_uuid"]]; c != nil {
				c.unremapped = r.yes(remapField)
			}
		}
	}
}

// addXids joins what the kernel's log says to the states of the cards that were asked about. A
// card that gave no answer gets a state if the log says that it is at fault.
func (n *nvidia) addXids(asked []*card, states map[*card]Card) {
	if n.log == nil {
		return
	}
	now := time.Now()
	for _, x := range n.log.xids() {
		for uuid, c := range n.cards {
			if uuid == c.uuid && c.bus == x.bus {
				c.events = lastEvents(append(c.events, c.logged.add(x, now)...))
			}
		}
	}
	for _, c := range asked {
		state, answered := states[c]
		switch {
		case answered:
			state.Health = c.logged.join(state.Health, now)
		case c.logged.health.Fault != "":
			state = unanswered(c.logged.health.Fault)
		default:
			continue
		}
		state.Events, c.events = append(c.events, state.Events...), nil
		states[c] = state
	}
}

// lastEvents drops repeats, of which one fault can log thousands, and keeps the latest.
func lastEvents(events []Event) []Event {
	events = slices.Compact(events)
	return events[max(len(events)-mostEvents, 0):]
}

// unanswered is the state of a card of which only a fault is known.
func unanswered(fault string) Card {
	return Card{Health: Health{Fault: fault}, Used: Unknown, Utilisation: Unknown, Hidden: true}
}
