package device

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/allot/allot/internal/base/lazy"
	"github.com/allot/allot/internal/model/resource"
)

var identityQuery = query{flag: "--query-gpu", fields: []string{"uuid", "index", "pci.bus_id", "memory.total", "mig.mode.current", "compute_cap", "name"}}

// card is one NVIDIA board.
type card struct {
	index            int // its index in nvidia-smi
	uuid, bus, model string
	memory           resource.MiB
	mig              bool
	slices           []slice
	fault            string
	ordinal          string // its number for a task; empty if this process may not open it
	// unified is set if it has no memory but the system's, as in a DGX Spark.
	unified bool
	// numa is set if the kernel manages its memory, and so fills what is free with the page cache.
	numa     bool
	preVolta bool

	// Only sample uses the fields below.
	uncorrected *int // the count of ECC errors at the last sample; nil until the driver has given one
	unremapped  bool // remapQuery has shown a failure to remap memory
	logged      loggedHealth
	events      []Event // read from the kernel's log, and not yet passed on
}

const voltaCapability = 7

var (
	// unifiedModel matches the chips whose GPU shares the CPU's memory.
	unifiedModel = lazy.Regexp(`\b(GB10|Thor|Orin|nvgpu)\b`)
	// numaModel matches those whose GPU memory is a NUMA node by default.
	numaModel = lazy.Regexp(`\bG[HB][1-9]00\b`)
)

const mendDriver = "make `nvidia-smi` list every card: install the driver or, if it was just upgraded or a card is lost, reboot"

// surveyNVIDIA lists the cards that nvidia-smi shows and that this process may open.
func surveyNVIDIA(ctx context.Context, bounds limits) (found survey) {
	n := newNVIDIA(bounds)
	if n.program == "" {
		return found
	}
	var listing, matrix reply
	var asking sync.WaitGroup
	asking.Go(func() { listing = n.run(ctx, "-L") })
	asking.Go(func() { matrix = n.run(ctx, "topo", "-m") })
	all, alone := n.askIdentities(ctx)
	asking.Wait()
	if err := all.trouble(); err != nil {
		found.warnings = []Warning{{fmt.Sprintf("%s failed, so GPUs may be missing: %v", nvidiaSMI, err), mendDriver}}
	} else if len(all.remarks) > 0 {
		lines := excerpt([]byte(strings.Join(all.remarks, "\n")))
		found.warnings = []Warning{{fmt.Sprintf("%s printed lines that are not GPUs: %s", nvidiaSMI, lines), mendDriver}}
	}

	files := deviceFiles()
	cards, rows := gather(all, listing, alone, files)
	ordinals := map[int]string{}
	var closed []string
	for _, c := range cards {
		if path := fileOf(files, c).closedPath(); path != "" {
			closed = append(closed, path)
			continue
		}
		// CUDA counts only the cards that it can open.
		ordinals[c.index] = strconv.Itoa(c.index - len(closed))
		c.numa = fileOf(files, c).onlineAsNUMA(c.model)
		found.gpus = append(found.gpus, n.admit(ctx, c, ordinals[c.index])...)
		found.partial = found.partial || c.fault != ""
		if c.mig && len(c.slices) == 0 {
			found.warnings = append(found.warnings, Warning{
				fmt.Sprintf("GPU %d is in MIG mode and has no slices, so it offers nothing", c.index),
				fmt.Sprintf("to use it whole: sudo nvidia-smi -i %d -mig 0; or make slices with `nvidia-smi mig`", c.index),
			})
		}
	}
	if len(closed) > 0 {
		found.warnings = append(found.warnings, closedFiles(closed))
	}
	if all.hung() {
		n.otherHung = time.Now()
	}
	n.noteOrder(rows)
	n.limits.time = min(n.limits.time, sampleLimit)
	found.driver, found.links = n, parseTopology(string(matrix.stdout), ordinals)
	found.partial = found.partial || all.err != nil
	found.expected = len(cards) > 0 || found.partial && mayHaveNVIDIA()
	found.narrow = func() ([]gpu, string) { return narrowNVIDIA(found.gpus) }
	return found
}

// PreVolta reports whether a GPU is one of NVIDIA's, and known to be older than Volta.
func (inv *Inventory) PreVolta(d resource.Device) bool {
	n, ok := inv.driver.(*nvidia)
	return ok && n.cards[d.UUID] != nil && n.cards[d.UUID].preVolta
}

// mostCards is how many indices are tried where the kernel does not say how many cards there are.
const mostCards = 16

// askIdentities asks about all cards and, if that fails or is slow, about each index
// alone, all within one time limit.
func (n *nvidia) askIdentities(ctx context.Context) (all reply, alone []reply) {
	each, cancel := context.WithTimeoutCause(ctx, n.limits.time, errOverdue)
	defer cancel()
	answered := make(chan struct{})
	go func() {
		defer close(answered)
		all = n.ask(ctx, identityQuery, "")
		if all.err == nil && len(all.remarks) == 0 || all.driverless() {
			cancel()
		}
	}()
	select {
	case <-answered:
	case <-time.After(n.limits.time / 3):
	}
	if each.Err() == nil {
		indices := make([]string, cmp.Or(len(deviceFiles()), mostCards))
		for i := range indices {
			indices[i] = strconv.Itoa(i)
		}
		alone = n.askEach(each, identityQuery, indices)
	}
	<-answered
	return all, alone
}

// gather returns every card of which there is any sign, sorted by index, and the rows of those that
// answer.
func gather(all, listing reply, alone []reply, files []deviceFile) (_ []*card, rows []row) {
	cards := parseListing(string(listing.stdout))
	replies := append(slices.Clone(alone), all, listing)
	for _, r := range replies {
		rows = append(rows, r.rows...)
	}
	for _, r := range rows {
		describeCard(cards, r)
	}
	for _, r := range replies {
		for _, l := range parseLosses(r.text()) {
			loseCard(cards, l, files)
		}
	}
	for index, r := range alone {
		answers := func(r row) bool { return r.number("index") == index }
		follows := func(r row) bool { return r.number("index") > index }
		if len(rows) > 0 && !slices.ContainsFunc(rows, answers) && (cards[index] != nil || slices.ContainsFunc(rows, follows)) {
			c := cmp.Or(cards[index], &card{index: index})
			c.fault, cards[index] = cmp.Or(c.fault, r.soleFault()), c
		}
	}
	return slices.SortedFunc(maps.Values(cards), func(a, b *card) int { return cmp.Compare(a.index, b.index) }), rows
}

func describeCard(cards map[int]*card, r row) {
	index := r.number("index")
	if index == Unknown || sameUUID(cards, index, r.text("uuid")) {
		return
	}
	c := cmp.Or(cards[index], &card{index: index})
	c.uuid, c.model, c.bus = cmp.Or(r.text("uuid"), c.uuid), cmp.Or(r.text("name"), c.model), busID(r.text("pci.bus_id"))
	c.memory, c.mig = min(max(r.size("memory.total"), 0), resource.MaxNodeMemory), r["mig.mode.current"] == "Enabled"
	major, _, _ := strings.Cut(r.text("compute_cap"), ".")
	c.preVolta = parseNumber(major) != Unknown && parseNumber(major) < voltaCapability
	if c.memory == 0 && unifiedModel().MatchString(c.model) {
		c.memory, _ = hostMemory() // zero, and so unknown, if that fails
		c.unified = c.memory > 0
	}
	cards[index] = c
}

// sameUUID reports whether another card has been given a UUID already.
func sameUUID(cards map[int]*card, index int, uuid string) bool {
	for _, c := range cards {
		if uuid != "" && c.uuid == uuid && c.index != index {
			return true
		}
	}
	return false
}

// loseCard records a lost card, so that it keeps its index. Older drivers do not give that index, but
// leave a gap.
func loseCard(cards map[int]*card, l loss, files []deviceFile) {
	for _, c := range cards {
		if c.bus == l.bus && (l.bus != "" || c.fault != "") {
			return
		}
	}
	index := max(l.index, 0)
	for l.index == Unknown && cards[index] != nil {
		index++
	}
	c := cmp.Or(cards[index], &card{index: index})
	c.bus, c.fault = l.bus, l.fault()
	c.uuid = cmp.Or(c.uuid, fileOf(files, c).uuid)
	cards[index] = c
}

var (
	cardLine  = lazy.Regexp(`^GPU (\d{1,4}): (.*) \(UUID: (GPU-[-\w]+)\)`)
	sliceLine = lazy.Regexp(`^\s+MIG +(\S+) +Device +(\d{1,4}): \(UUID: (MIG-[-\w/]+)\)`)
)

// parseListing reads what `nvidia-smi -L` prints, into cards by index.
func parseListing(text string) map[int]*card {
	cards, seen := map[int]*card{}, map[string]bool{}
	var last *card
	for line := range strings.Lines(strings.ToValidUTF8(text, "?")) {
		if m := cardLine().FindStringSubmatch(line); m != nil && !seen[m[3]] {
			last = &card{index: parseNumber(m[1]), model: m[2], uuid: m[3]}
			cards[last.index], seen[m[3]] = last, true
		} else if m := sliceLine().FindStringSubmatch(line); m != nil && last != nil && !seen[m[3]] {
			last.slices, seen[m[3]] = append(last.slices, slice{profile: m[1], index: parseNumber(m[2]), uuid: m[3]}), true
		}
	}
	return cards
}

// admit registers a card, and returns what it offers: itself, or its slices.
func (n *nvidia) admit(ctx context.Context, c *card, ordinal string) (gpus []gpu) {
	whole := gpu{
		Device:  resource.Device{Name: resource.GPU, Address: ordinal, UUID: c.uuid, Model: c.model, Memory: c.memory},
		ordinal: ordinal, card: c.uuid, fault: c.fault, undivided: c.mig,
	}
	c.ordinal = ordinal
	n.sliced = n.sliced || c.mig || len(c.slices) > 0
	if c.fault == "" && c.uuid != "" {
		n.cards[c.uuid] = c
	}
	if c.fault != "" || len(c.slices) == 0 {
		return []gpu{whole}
	}
	states := n.askSlices(ctx, c.uuid)
	for i, s := range c.slices {
		n.cards[s.uuid], c.slices[i].instance = c, states[s.index].instance
		memory := s.partOf(cmp.Or(max(states[s.index].total, 0), s.nominalMemory()))
		gpus = append(gpus, gpu{
			Device:  resource.Device{Name: resource.GPU, Address: s.uuid, UUID: s.uuid, Model: c.model + " MIG " + s.profile, Memory: memory},
			ordinal: ordinal, card: c.uuid,
		})
	}
	return gpus
}

func narrowNVIDIA(gpus []gpu) (visible []gpu, warning string) {
	visible, warning = keepVisible(gpus, visibleVar)
	mixed := slices.ContainsFunc(gpus, func(g gpu) bool { return g.fault == "" && g.Model != gpus[0].Model })
	if warning != "" && mixed && len(visible) > 0 && !strings.Contains(os.Getenv(visibleVar), "-") && os.Getenv("CUDA_DEVICE_ORDER") != "PCI_BUS_ID" {
		warning += ", numbered as by nvidia-smi; CUDA may number mixed models otherwise"
	}
	return visible, warning
}
