package device

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/allot/allot/internal/resource"
)

// lookLimit bounds each run of nvidia-smi after discovery.
const lookLimit = 15 * time.Second

// retryTogether is how long cards are asked one by one after another has hung.
const retryTogether = 10 * time.Minute

// fatalMisses is how many times in a row a card must fail alone to be withdrawn.
const fatalMisses = 2

const uncorrectedField = "ecc.errors.uncorrected.volatile.total" // since the card's last reset

var (
	stateQuery   = query{"--query-gpu", []string{"uuid", "index", "memory.used", "utilization.gpu", uncorrectedField, "remapped_rows.failure", "gpu_recovery_action"}}
	processQuery = query{"--query-compute-apps", []string{"gpu_uuid", "pid", "used_memory", "process_name"}}
)

// nvidia is the driver of NVIDIA's cards. One look runs at a time.
type nvidia struct {
	smi
	cards  map[string]*card // by their UUIDs, and those of their slices
	sliced bool             // some card is in MIG mode
	misses map[*card]int    // how many times in a row it has failed while others answered
	// otherHung is when a card that is not looked at last hung a question about all.
	otherHung time.Time

	inOrder map[string]bool // the cards that CUDA surely numbers as at discovery; guarded by mu
}

func newNVIDIA(bounds limits) *nvidia {
	return &nvidia{smi: smi{limits: bounds, stuck: map[string]<-chan error{}}, cards: map[string]*card{}, misses: map[*card]int{}}
}

func (n *nvidia) look(ctx context.Context, devices []resource.Device) ([]Card, error) {
	var cards []*card
	for _, d := range devices {
		if c := n.cards[d.UUID]; c != nil && !slices.Contains(cards, c) {
			cards = append(cards, c)
		}
	}
	if len(cards) == 0 {
		return nil, nil
	}
	states, answered, trouble := n.askStates(ctx, cards)
	processes := n.askProcesses(ctx, answered, trouble == nil)
	sliceStates := map[*card]map[int]sliceState{}
	var seen []Card
	for _, d := range devices {
		c := n.cards[d.UUID]
		state, known := states[c]
		if !known {
			continue
		}
		state.Device, state.Processes = d, processes[d.UUID]
		if i := slices.IndexFunc(c.slices, func(s slice) bool { return s.uuid == d.UUID }); i >= 0 {
			if _, asked := sliceStates[c]; !asked && state.Fault == "" {
				sliceStates[c] = n.askSlices(ctx, c.uuid)
			}
			state.Used, state.Utilisation = Unknown, Unknown
			if own, ok := sliceStates[c][c.slices[i].index]; ok {
				if state.Processes = own.processes; !c.slices[i].shared() {
					state.Used = own.used
				}
			}
		}
		seen = append(seen, state)
	}
	return seen, trouble
}

// askStates returns the state of each card that answers or is shown to be at fault,
// and the UUIDs of those that answer. A failure of the whole driver shows no card
// to be: after an upgrade, say, the tasks that run are fine.
func (n *nvidia) askStates(ctx context.Context, cards []*card) (states map[*card]Card, answered []string, trouble error) {
	states = map[*card]Card{}
	var rows []row
	hear := func(c *card, r reply) bool {
		if i := slices.IndexFunc(r.rows, func(r row) bool { return r["uuid"] == c.uuid }); i >= 0 {
			states[c] = Card{Fault: faultIn(r.rows[i]), Used: r.rows[i].size("memory.used"), Utilisation: r.rows[i].number("utilization.gpu")}
			answered = append(answered, c.uuid)
		} else if fault := c.lossIn(r); fault != "" {
			states[c] = Card{Fault: fault, Used: Unknown, Utilisation: Unknown}
		} else {
			return false
		}
		delete(n.misses, c)
		return true
	}

	// While one card hangs, so does every question about all.
	var all reply
	if len(n.misses) == 0 && time.Since(n.otherHung) > retryTogether {
		all = n.ask(ctx, stateQuery, "")
	} else {
		all.err = errors.New("not every GPU answers")
	}
	var silent, sick []string
	for _, c := range cards {
		switch {
		case hear(c, all):
		case n.misses[c] < fatalMisses:
			silent = append(silent, c.uuid)
		default:
			sick = append(sick, c.uuid)
		}
	}
	replies := n.askEach(ctx, stateQuery, silent)
	replies, silent = append(replies, n.askSick(ctx, sick, replies)...), append(silent, sick...)
	// On a host that is slow throughout, running out of time proves nothing.
	prompt := len(all.rows) > 0 || slices.ContainsFunc(replies, func(r reply) bool { return len(r.rows) > 0 && r.took < n.limits.time/2 })
	for i, r := range replies {
		rows = append(rows, r.rows...)
		if c := n.cards[silent[i]]; !hear(c, r) {
			if prompt && all.hung() && r.hung() {
				n.misses[c]++ // it was the cause of that too
			}
			if fault := n.judge(c, r, prompt); fault != "" {
				states[c] = Card{Fault: fault, Used: Unknown, Utilisation: Unknown}
			}
		}
	}
	if prompt && all.hung() && len(n.misses) == 0 {
		n.otherHung = time.Now()
	}
	n.noteOrder(append(rows, all.rows...))
	if all.err != nil {
		trouble = fmt.Errorf("%s failed: %w", nvidiaSMI, all.trouble())
	}
	return states, answered, trouble
}

// askSick gives withdrawn cards little longer than the others took, so that one that
// hangs does not hold up the watch on the rest.
func (n *nvidia) askSick(ctx context.Context, uuids []string, others []reply) []reply {
	limit := n.limits.time
	for _, r := range others {
		if len(r.rows) > 0 {
			limit = min(limit, max(4*r.took, time.Second))
		}
	}
	ctx, cancel := context.WithTimeoutCause(ctx, limit, errOverdue)
	defer cancel()
	return n.askEach(ctx, stateQuery, uuids)
}

func (c *card) lossIn(r reply) string {
	for _, l := range parseLosses(r.text()) {
		if l.bus != "" && l.bus == c.bus || l.bus == "" && l.index == c.index {
			return l.fault()
		}
	}
	return ""
}

// judge returns the fault, if any, of a card whose own query gave no row.
func (n *nvidia) judge(c *card, r reply, othersAnswer bool) (fault string) {
	switch losses := parseLosses(r.text()); {
	case len(losses) > 0 && (losses[0].bus == "" || c.bus == "" || othersAnswer):
		return losses[0].fault()
	case len(losses) > 0: // another card has spoilt the answer
		return ""
	case strings.Contains(r.text(), "GPU is lost") || strings.Contains(r.text(), "No devices were found"):
		return loss{why: strings.TrimSpace(r.text())}.fault()
	case !othersAnswer:
		return ""
	}
	if n.misses[c]++; n.misses[c] < fatalMisses {
		return ""
	}
	return r.soleFault()
}

// faultIn takes no value that is merely missing for a fault.
func faultIn(r row) string {
	values := slices.Collect(maps.Values(r))
	switch action := r.text("gpu_recovery_action"); {
	case slices.Contains(values, "[GPU is lost]"), r["memory.used"] == "[Unknown Error]" && r["utilization.gpu"] == "[Unknown Error]":
		return "it is lost: nvidia-smi lists it, but cannot read it"
	case r.number(uncorrectedField) > 0:
		return fmt.Sprintf("it has had uncorrectable ECC errors (%d) since its last reset", r.number(uncorrectedField))
	case r["remapped_rows.failure"] == "Yes" || r.number("remapped_rows.failure") > 0:
		return "it has faulty memory that could not be remapped"
	case slices.Contains(values, "[GPU requires reset]"), action == "Reset":
		return "the driver says that it needs a reset"
	case action == "Reboot":
		return "the driver says that the host needs a reboot"
	}
	return ""
}

// askProcesses returns the compute processes by the UUIDs of their cards.
func (n *nvidia) askProcesses(ctx context.Context, uuids []string, together bool) map[string][]Process {
	var replies []reply
	if together && len(uuids) > 0 {
		replies = []reply{n.ask(ctx, processQuery, "")}
	} else {
		replies = n.askEach(ctx, processQuery, uuids)
	}
	processes := map[string][]Process{}
	for _, reply := range replies {
		for _, r := range reply.rows {
			uuid, p := r["gpu_uuid"], Process{PID: r.number("pid"), Name: r.text("process_name"), Memory: r.size("used_memory")}
			if p.PID > 0 && !slices.ContainsFunc(processes[uuid], func(other Process) bool { return other.PID == p.PID }) {
				processes[uuid] = append(processes[uuid], p)
			}
		}
	}
	return processes
}

// noteOrder finds the cards that keep their numbers: those before the first that is gone.
func (n *nvidia) noteOrder(rows []row) {
	present := map[int]string{}
	for _, r := range rows {
		if r.number("memory.used") != Unknown || faultIn(r) == "" {
			present[r.number("index")] = r["uuid"]
		}
	}
	inOrder := map[string]bool{}
	for index := 0; present[index] != ""; index++ {
		if c := n.cards[present[index]]; c != nil && c.index == index {
			inOrder[c.uuid] = true
		}
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if len(rows) > 0 || n.inOrder == nil {
		n.inOrder = inOrder
	}
}

// show leaves numbers where they are sure to mean the same to CUDA, since some
// programs fail on UUIDs.
func (n *nvidia) show(env []string, gpus []resource.Device) []string {
	n.mu.Lock()
	defer n.mu.Unlock()
	if !slices.ContainsFunc(gpus, func(d resource.Device) bool { return d.UUID != "" && (n.sliced || !n.inOrder[d.UUID]) }) {
		return env
	}
	uuids := make([]string, len(gpus))
	for i, d := range gpus {
		uuids[i] = cmp.Or(d.UUID, d.Address)
	}
	return append(without(env, visibleVar), visibleVar+"="+strings.Join(uuids, ","))
}
