package device

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"

	"github.com/allot/allot/internal/resource"
)

const (
	nvidiaSMI  = "nvidia-smi"
	visibleVar = "CUDA_VISIBLE_DEVICES"
)

// card is one GPU as nvidia-smi lists it. Its address is its index.
type card struct {
	resource.Device
	uuid string
}

// nvidiaGPUs returns the GPUs that nvidia-smi lists and that this process may
// use. A broken driver must not keep a host's CPUs out of service, so the only
// error is the end of ctx.
func (f *finder) nvidiaGPUs(ctx context.Context) ([]resource.Device, error) {
	output, err := f.limits.run(ctx, nvidiaSMI, "--query-gpu=index,uuid,name,memory.total", "--format=csv,noheader,nounits")
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	if errors.Is(err, exec.ErrNotFound) {
		return nil, nil
	}
	// With one card lost it fails, but may still list the others.
	cards, unread := parseCards(string(output.stdout))
	if err != nil {
		f.warn(fmt.Sprintf("%s failed, so GPUs may be missing: %v; %s", nvidiaSMI, err, output))
	} else if len(unread) > 0 {
		f.warn(fmt.Sprintf("%s printed lines that are not GPUs: %s", nvidiaSMI, excerpt([]byte(strings.Join(unread, "\n")))))
	}
	var devices []resource.Device
	for _, c := range f.keepVisible(cards) {
		devices = append(devices, c.Device)
	}
	return devices, nil
}

// parseCards reads lines of "index, uuid, name, MiB", and returns those that it
// could not read as well. Fields are never quoted, and one with no value is a
// remark in brackets, such as [N/A].
func parseCards(text string) (cards []card, unread []string) {
	seen := map[string]bool{}
	for line := range strings.Lines(text) {
		if line = strings.TrimSpace(line); line == "" {
			continue
		}
		c, ok := parseCard(line)
		if !ok || seen[c.Address] {
			unread = append(unread, line)
			continue
		}
		seen[c.Address] = true
		cards = append(cards, c)
	}
	return cards, unread
}

func parseCard(line string) (card, bool) {
	fields := strings.Split(line, ",")
	index, err := strconv.ParseUint(strings.TrimSpace(fields[0]), 10, 16)
	if err != nil || len(fields) < 4 {
		return card{}, false
	}
	last := len(fields) - 1
	c := card{uuid: strings.TrimSpace(fields[1])}
	c.Name, c.Address = resource.GPU, strconv.FormatUint(index, 10)
	if model := strings.TrimSpace(strings.Join(fields[2:last], ",")); !strings.HasPrefix(model, "[") && model != "N/A" {
		c.Model = strings.ToValidUTF8(model, "?")
	}
	if memory, err := strconv.ParseUint(strings.TrimSpace(fields[last]), 10, 32); err == nil {
		c.Memory = resource.MiB(memory)
	}
	return c, true
}

// keepVisible applies this process's CUDA_VISIBLE_DEVICES, which nvidia-smi ignores.
func (f *finder) keepVisible(cards []card) []card {
	list, set := os.LookupEnv(visibleVar)
	if !set || len(cards) == 0 {
		return cards
	}
	visible, fault := selectCards(cards, list)
	if len(visible) == len(cards) && fault == "" {
		return visible
	}
	warning := fmt.Sprintf("%s=%q leaves %d of this host's %d GPUs", visibleVar, list, len(visible), len(cards))
	mixed := slices.ContainsFunc(cards, func(c card) bool { return c.Model != cards[0].Model })
	switch {
	case fault != "":
		warning += ": " + fault
	case mixed && len(visible) > 0 && !strings.Contains(list, "GPU-") && os.Getenv("CUDA_DEVICE_ORDER") != "PCI_BUS_ID":
		warning += ", numbered as by nvidia-smi; CUDA may number mixed models otherwise"
	}
	f.warn(warning)
	return visible
}

// selectCards reads a device list as CUDA does: it ends at the first entry that
// names no card, and is void if it names one twice.
func selectCards(cards []card, list string) (selected []card, fault string) {
	if strings.TrimSpace(list) == "" {
		return nil, ""
	}
	for entry := range strings.SplitSeq(list, ",") {
		c, ok := cardNamed(cards, strings.TrimSpace(entry))
		if !ok {
			return selected, fmt.Sprintf("the list ends at %q, which does not name one GPU", entry)
		}
		if slices.Contains(selected, c) {
			return nil, fmt.Sprintf("it names GPU %s twice", c.Address)
		}
		selected = append(selected, c)
	}
	return selected, ""
}

// cardNamed finds a card by its index, or by a prefix of its UUID and no other's.
func cardNamed(cards []card, entry string) (card, bool) {
	matches := slices.DeleteFunc(slices.Clone(cards), func(c card) bool {
		if strings.HasPrefix(entry, "GPU-") {
			return !strings.HasPrefix(c.uuid, entry)
		}
		return c.Address != entry
	})
	if len(matches) != 1 {
		return card{}, false
	}
	return matches[0], true
}

// warnIfNotVisible points out configured GPUs that CUDA_VISIBLE_DEVICES does not
// list. They stay: their addresses are opaque, and someone asked for them.
func (f *finder) warnIfNotVisible(addresses []string, source string) {
	list, set := os.LookupEnv(visibleVar)
	entries := strings.Split(strings.ReplaceAll(list, " ", ""), ",")
	if set && slices.ContainsFunc(addresses, func(a string) bool { return !slices.Contains(entries, strings.TrimSpace(a)) }) {
		f.warn(fmt.Sprintf("%s=%q does not limit the GPUs from %s", visibleVar, list, source))
	}
}
