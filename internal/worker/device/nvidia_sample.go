package device

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/protocol/taskenv"
)

// sampleLimit bounds each run of nvidia-smi after discovery.
const sampleLimit = 15 * time.Second

// retryTogether is how long cards are asked one by one after a card that is not sampled has hung a
// query.
const retryTogether = 10 * time.Minute

// fatalMisses is how many times in a row a card must fail alone to be withdrawn.
const fatalMisses = 2

var (
	stateQuery = query{
		flag:   "--query-gpu",
		fields: []string{"uuid", "index", "memory.used", "utilization.gpu", modeField, uncorrectedField, retiringField, remapField, recoveryField},
		older:  map[string][]string{recoveryField: {resetField, drainField}},
	}
	processQuery = query{flag: "--query-compute-apps", fields: []string{"gpu_uuid", "pid", "used_memory", "process_name"}}
)

// nvidia is the driver of NVIDIA's cards. One sample runs at a time.
type nvidia struct {
	smi
	cards  map[string]*card // by their UUIDs, and those of their slices
	sliced bool             // some card is in MIG mode
	misses map[*card]int    // how many times in a row each card has failed while others answered
	// otherHung is when a card that is not sampled last hung a query about all cards.
	otherHung  time.Time
	remapAsked time.Time
	wsl        bool
	log        *kernelLog // nil unless it is followed

	inOrder map[string]bool // the cards that CUDA surely numbers as at discovery; guarded by mu
}

func newNVIDIA(bounds limits) *nvidia {
	return &nvidia{
		smi:   smi{program: findSMI(), limits: bounds, stuck: map[string]<-chan error{}},
		cards: map[string]*card{}, misses: map[*card]int{}, wsl: underWSL(),
	}
}

func (n *nvidia) follow() (stop func(), err error) {
	n.log, err = openKernelLog()
	if err != nil {
		return func() {}, err
	}
	return func() {
		n.log.close()
		n.log = nil
	}, nil
}

func (n *nvidia) sample(ctx context.Context, devices []resource.Device, apart bool) ([]Card, error) {
	var cards []*card
	for _, d := range devices {
		if c := n.cards[d.UUID]; c != nil && !slices.Contains(cards, c) {
			cards = append(cards, c)
		}
	}
	if len(cards) == 0 {
		return nil, nil
	}
	states, answered, trouble := n.askStates(ctx, cards, apart)
	together := trouble == nil && !apart
	processes := n.askProcesses(ctx, answered, together)
	n.askRemapping(ctx, answered, together)
	for c, state := range states {
		if c.unremapped {
			state.Health = state.or(Health{Fault: remapFault, AwaitsReset: true})
			states[c] = state
		}
	}
	n.addXids(cards, states)
	sliceStates := map[*card]map[int]sliceState{}
	var seen []Card
	for _, d := range devices {
		c := n.cards[d.UUID]
		state, known := states[c]
		if !known {
			continue
		}
		list, listed := processes[d.UUID]
		state.Device, state.Processes, state.Hidden = d, list, !listed
		if i := slices.IndexFunc(c.slices, func(s slice) bool { return s.uuid == d.UUID }); i >= 0 {
			if _, asked := sliceStates[c]; !asked && state.Fault == "" {
				sliceStates[c] = n.askSlices(ctx, c.uuid)
			}
			state.Used, state.Utilisation = Unknown, Unknown
			if own, ok := sliceStates[c][c.slices[i].index]; ok {
				state.Processes, state.Hidden = own.processes, false
				if !c.slices[i].shared() {
					state.Used = own.used
				}
			}
		}
		seen = append(seen, state)
	}
	return append(seen, n.otherCards(cards, processes)...), trouble
}

// askStates returns the state of each card that answers or is shown to be at fault, and the UUIDs of
// those that answer. A failure of the whole driver is no card's fault: after an upgrade, say, the
// running tasks are fine.
func (n *nvidia) askStates(ctx context.Context, cards []*card, apart bool) (states map[*card]Card, answered []string, trouble error) {
	states = map[*card]Card{}
	var rows []row
	hear := func(c *card, r reply) bool {
		if i := slices.IndexFunc(r.rows, func(r row) bool { return r["uuid"] == c.uuid }); i >= 0 {
			states[c] = c.stateIn(r.rows[i])
			answered = append(answered, c.uuid)
		} else if fault := c.lossIn(r); fault != "" {
			states[c] = unanswered(fault)
		} else {
			return false
		}
		delete(n.misses, c)
		return true
	}

	// While one card hangs, so does every query about all cards.
	var all reply
	switch {
	case len(n.misses) > 0 || time.Since(n.otherHung) <= retryTogether:
		all.err = errors.New("not every GPU answers")
	case !apart:
		all = n.ask(ctx, stateQuery, "")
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
				n.misses[c]++ // this card also hung the query about all
			}
			if fault := n.faultOf(c, r, prompt); fault != "" {
				states[c] = unanswered(fault)
			}
		}
	}
	if prompt && all.hung() && len(n.misses) == 0 {
		n.otherHung = time.Now()
	}
	if apart {
		rows = append(rows, n.placesOfOthers(cards)...)
	}
	n.noteOrder(append(rows, all.rows...))
	if all.err != nil {
		trouble = fmt.Errorf("%s failed: %w", nvidiaSMI, all.trouble())
	}
	return states, answered, trouble
}

// askSick asks about withdrawn cards. It gives them little more time than the others took, so that one
// that hangs does not delay the samples of the rest.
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

// faultOf returns the fault, if any, of a card whose own query gave no row.
func (n *nvidia) faultOf(c *card, r reply, othersAnswer bool) (fault string) {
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
	n.misses[c]++
	if n.misses[c] < fatalMisses {
		return ""
	}
	return r.soleFault()
}

// askProcesses returns the compute processes by the UUIDs of their cards. A card whose list
// the driver did not give has no entry.
func (n *nvidia) askProcesses(ctx context.Context, uuids []string, together bool) map[string][]Process {
	processes := map[string][]Process{}
	if n.wsl {
		return processes
	}
	replies := n.askAbout(ctx, processQuery, uuids, together)
	for i, uuid := range uuids {
		if replies[min(i, len(replies)-1)].err == nil {
			processes[uuid] = nil
		}
	}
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

// otherCards returns the processes of the whole cards that were not asked about.
func (n *nvidia) otherCards(asked []*card, processes map[string][]Process) (others []Card) {
	for _, uuid := range slices.Sorted(maps.Keys(processes)) {
		if c := n.cards[uuid]; c != nil && !c.mig && !slices.Contains(asked, c) {
			d := resource.Device{Name: resource.GPU, Address: c.ordinal, UUID: uuid, Model: c.model, Memory: c.memory}
			others = append(others, Card{Device: d, Used: Unknown, Utilisation: Unknown, Processes: processes[uuid]})
		}
	}
	return others
}

// placesOfOthers returns rows for the cards that were not asked about, and that still had their first
// numbers when they last were.
func (n *nvidia) placesOfOthers(asked []*card) (rows []row) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for uuid := range n.inOrder {
		if c := n.cards[uuid]; !slices.Contains(asked, c) {
			rows = append(rows, row{"uuid": uuid, "index": strconv.Itoa(c.index)})
		}
	}
	return rows
}

// noteOrder finds the cards that keep their numbers: those before the first that is gone.
func (n *nvidia) noteOrder(rows []row) {
	present := map[int]string{}
	for _, r := range rows {
		if r.number("memory.used") != Unknown || healthIn(r).Fault == "" {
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

// show names a task's GPUs by UUID if their numbers may mean other cards to CUDA. Otherwise it leaves
// the numbers, since some programs fail on UUIDs.
func (n *nvidia) show(env *taskenv.Env, gpus []resource.Device) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if !slices.ContainsFunc(gpus, func(d resource.Device) bool { return d.UUID != "" && (n.sliced || !n.inOrder[d.UUID]) }) {
		return
	}
	uuids := make([]string, len(gpus))
	for i, d := range gpus {
		uuids[i] = cmp.Or(d.UUID, d.Address)
	}
	env.Set(visibleVar, strings.Join(uuids, ","))
}
