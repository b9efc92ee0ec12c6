package device

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/worker/cgroup"
)

// trialsAtOnce bounds how many fences are tried in parallel.
const trialsAtOnce = 10

// The reasons for no fence that an operator can mend.
const (
	NotRoot  = "the worker is not root"
	FenceOff = "the worker has --no-fence"
)

// noCgroups begins the reason of a root worker that could not put up a fence to try.
const noCgroups = "the worker cannot fence with cgroups"

// Untried reports whether a fence is lacking only because this process cannot put one up. Another kind
// may then serve. After any other lack, the cards' files or numbers are in doubt, or no fence is wanted.
func Untried(lack string) bool { return lack == NotRoot || strings.HasPrefix(lack, noCgroups) }

// starter starts a program, as [exec.Cmd.Start] does.
type starter func(*exec.Cmd) error

// ProveFence finds out whether this process can fence tasks with cgroups. It asks the driver for its
// GPUs from behind several fences, and must get exactly those within each, in their order. It returns
// neither a kind nor a lack if no driver knows the GPUs on offer.
func (inv *Inventory) ProveFence(ctx context.Context) job.Fence {
	parent := cgroup.Find()
	switch {
	case !inv.KnowsGPUs():
		return job.Fence{}
	case inv.unfenced:
		return job.Fence{Lack: FenceOff}
	case os.Geteuid() != 0:
		return job.Fence{Lack: NotRoot}
	case parent.FenceKind() == cgroup.NoFence:
		return job.Fence{Lack: noCgroups}
	}
	fences, err := inv.trialFences()
	if err == nil {
		failures := make([]error, len(fences))
		var trials errgroup.Group
		trials.SetLimit(trialsAtOnce)
		for i, f := range fences {
			trials.Go(func() error {
				failures[i] = f.try(ctx, parent)
				return nil
			})
		}
		_ = trials.Wait() // the first failure by position, and not by time, gives the same words at each start
		err = cmp.Or(failures...)
	}
	if err != nil {
		return job.Fence{Lack: err.Error()}
	}
	return job.Fence{Kind: string(parent.FenceKind())}
}

// trialFences returns a fence around nothing, one around each card or its last slice, and one around
// all those but the first, which shows their order.
func (inv *Inventory) trialFences() ([]*Fence, error) {
	var offered, each []string
	for _, d := range inv.Capacity.Devices {
		if d.Name == resource.GPU && !slices.ContainsFunc(inv.lost, func(c Condition) bool { return c.Device == d }) {
			offered = append(offered, d.Address)
		}
	}
	all, err := inv.Fence(offered)
	if err != nil {
		return nil, err
	}
	for i, g := range all.within {
		if i+1 == len(all.within) || all.within[i+1].card != g.card {
			each = append(each, g.UUID)
		}
	}
	trials := slices.AppendSeq([][]string{nil}, slices.Chunk(each, 1))
	if len(each) > 2 {
		trials = append(trials, each[1:])
	}
	fences := make([]*Fence, len(trials))
	for i, uuids := range trials {
		fences[i], _ = inv.fenceAround(uuids) // it has not failed for all of them
	}
	return fences, nil
}

// try asks the driver for its GPUs from behind the fence.
func (f *Fence) try(ctx context.Context, parent cgroup.Parent) error {
	group, err := parent.New(fmt.Sprintf("%016x", rand.Uint64()), cgroup.Limits{})
	if err != nil {
		return fmt.Errorf("%s: %w", noCgroups, err)
	}
	defer group.Remove() //nolint:errcheck // a process may be stuck in the driver; the next worker removes its group
	var filters cgroup.Filters
	defer filters.Close()
	var closed []cgroup.Device
	for _, file := range f.Closed {
		closed = append(closed, file.Device)
	}
	if err := group.Deny(closed, &filters); err != nil {
		return fmt.Errorf("%s: %w", noCgroups, err)
	}
	var want []string
	for _, g := range f.within {
		want = append(want, g.UUID)
	}
	listed, err := f.inventory.driver.listBehind(ctx, group.Start, f.inventory.files)
	if err != nil {
		return fmt.Errorf("behind a fence around %s, %w", f.inventory.describe(want), err)
	}
	if !slices.Equal(listed, want) {
		return fmt.Errorf("behind a fence around %s, the driver lists %s", f.inventory.describe(want), f.inventory.describe(listed))
	}
	return nil
}

// describe names GPUs as users know them, given their UUIDs.
func (inv *Inventory) describe(uuids []string) string {
	if len(uuids) == 0 {
		return "no GPU"
	}
	names := slices.Clone(uuids)
	for _, g := range inv.gpus {
		if i := slices.Index(uuids, g.UUID); i >= 0 {
			names[i] = g.Address
		}
	}
	return "GPU " + strings.Join(names, ",")
}

// listBehind returns the cards that nvidia-smi lists, with a card's slices in its place.
func (n *nvidia) listBehind(ctx context.Context, start starter, _ *fileMap) (uuids []string, _ error) {
	output, err := n.limits.runBy(ctx, start, n.program, "-L")
	// It may exit with an error if it finds no card, so what it lists decides.
	if _, exited := errors.AsType[*exec.ExitError](err); err != nil && !exited {
		return nil, fmt.Errorf("%s failed: %w", nvidiaSMI, err)
	}
	cards := parseListing(string(output.stdout))
	for position, index := range slices.Sorted(maps.Keys(cards)) {
		c := cards[index]
		if index != position {
			return nil, fmt.Errorf("%s does not count the cards from 0", nvidiaSMI)
		}
		if len(c.slices) == 0 {
			uuids = append(uuids, c.uuid)
		}
		for _, s := range c.slices {
			uuids = append(uuids, s.uuid)
		}
	}
	return uuids, nil
}

// listBehind returns the GPUs whose render nodes may be opened, which are those that ROCm counts.
func (a *amd) listBehind(ctx context.Context, start starter, files *fileMap) (uuids []string, _ error) {
	args := []string{"-c", `while [ $# != 0 ]; do if [ -r "$2" ] && [ -w "$2" ]; then echo "$1"; fi; shift 2; done`, "sh"}
	for _, g := range a.gpus {
		if own := files.byUUID[g.UUID]; len(own) > 0 {
			args = append(args, g.UUID, own[0].Path)
		}
	}
	output, err := defaultLimits.runBy(ctx, start, "/bin/sh", args...)
	if err != nil {
		return nil, fmt.Errorf("sh failed: %w", err)
	}
	return strings.Fields(string(output.stdout)), nil
}
