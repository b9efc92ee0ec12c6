package leader

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/protocol/convert"
	"github.com/allot/allot/internal/protocol/wire"
	"github.com/allot/allot/internal/sched"
)

// These limit what a worker may report, since the server keeps it.
const (
	maxNameBytes = 253     // as of a host
	maxTextBytes = 1 << 10 // of a label and the like
	maxNoteBytes = 4 << 10 // a longer note is cut
	maxLabels    = 256
	maxUsers     = 10_000
	maxAttempts  = 250_000
	maxStuck     = 64
	maxPort      = 1<<16 - 1
)

func nodeFromWire(name string, join *wire.Join) (state.NodeSpec, error) {
	node := state.NodeSpec{
		Name:        name,
		Host:        join.GetHost(),
		Partition:   join.GetPartition(),
		Labels:      join.GetLabels(),
		RunsImages:  join.GetRunsImages(),
		MaxAttempts: max(0, int(join.GetMaxAttempts())),
		Until:       convert.TimeFromAPI(join.GetUntil()),
		Users:       slices.Compact(slices.Sorted(slices.Values(join.GetUsers()))),
		Capacity:    resource.Capacity{CPUs: resource.Amount(join.GetCpus()), Memory: resource.MiB(join.GetMemoryMib())},
	}
	switch {
	case join == nil:
		return node, errors.New("a welcome is answered with join")
	case len(node.Labels) > maxLabels:
		return node, fmt.Errorf("a node has at most %d labels, not %d", maxLabels, len(node.Labels))
	case len(node.Users) > maxUsers:
		return node, fmt.Errorf("a node allows at most %d users by name, not %d", maxUsers, len(node.Users))
	case len(join.Attempts) > maxAttempts:
		return node, fmt.Errorf("a node has at most %d attempts, not %d", maxAttempts, len(join.Attempts))
	}
	texts := append([]string{join.Host, join.Partition, join.Incarnation}, node.Users...)
	for key, value := range join.Labels {
		texts = append(texts, key, value)
	}
	for _, d := range join.Devices {
		node.Capacity.Devices = append(node.Capacity.Devices, resource.Device{
			Name: resource.Name(d.Name), Address: d.Address, Model: d.Model, Memory: resource.MiB(d.MemoryMib), UUID: d.Uuid, Unified: d.Unified,
		})
		texts = append(texts, d.Address, d.Model, d.Uuid)
	}
	for _, link := range join.Links {
		node.Capacity.Links = append(node.Capacity.Links, resource.Link{A: link.A, B: link.B, Quality: int(link.Quality)})
		texts = append(texts, link.A, link.B)
	}
	for _, text := range texts {
		if err := checkText(text, maxTextBytes); err != nil {
			return node, err
		}
	}
	return node, node.Capacity.Validate()
}

// CheckName returns why no node can have a name, or nil.
func CheckName(name string) error {
	if name == "" {
		return errors.New("a node needs a name")
	}
	return checkText(name, maxNameBytes)
}

func checkText(text string, maxBytes int) error {
	switch {
	case len(text) > maxBytes:
		return fmt.Errorf("the worker's %.40q... is longer than %d bytes", text, maxBytes)
	case !utf8.ValidString(text) || strings.Contains(text, "\x00"): // the store would not give it back unchanged
		return fmt.Errorf("the worker's %q is not UTF-8 text", text)
	}
	return nil
}

func resultFromWire(message *wire.Result) sched.Result {
	result := sched.Result{Note: message.Note, Use: UseFromWire(message.Use), Ended: convert.TimeFromAPI(message.EndTime), DeviceFault: message.DeviceFault}
	if len(result.Note) > maxNoteBytes {
		result.Note = clip(result.Note, maxNoteBytes) + "..."
	}
	if message.ExitCode != nil {
		result.ExitCode = new(int(*message.ExitCode))
	}
	switch message.Ending {
	case wire.Ending_ENDING_EXITED:
		result.Ending = sched.Exited
	case wire.Ending_ENDING_STOPPED:
		result.Ending = sched.Stopped
	case wire.Ending_ENDING_TIMED_OUT:
		result.Ending = sched.TimedOut
	case wire.Ending_ENDING_OVER_LIMIT:
		result.Ending = sched.OverLimit
	case wire.Ending_ENDING_DECLINED:
		result.Ending = sched.Declined
	case wire.Ending_ENDING_NODE_FAULT:
		result.Ending = sched.NodeFault
	default:
		result.Ending = sched.Abandoned
	}
	return result
}

// clip returns the start of a worker's text, less any bytes that are not UTF-8.
func clip(text string, maxBytes int) string {
	return strings.ToValidUTF8(text[:min(len(text), maxBytes)], "")
}

// UseFromWire returns what a worker says of an attempt's use, fit to be kept.
func UseFromWire(message *allotv1.Use) job.Use {
	use := convert.UseFromAPI(message)
	use.Warning = strings.Clone(clip(use.Warning, maxTextBytes))
	use.Fence = convert.FenceFromAPI(FenceFromWire(message.GetFence()))
	return use
}

// FenceFromWire returns what a worker says of a fence, fit to be kept. It returns nil for nil.
func FenceFromWire(message *allotv1.Fence) *allotv1.Fence {
	if message == nil {
		return nil
	}
	return &allotv1.Fence{Kind: strings.Clone(clip(message.Kind, maxTextBytes)), Lack: strings.Clone(clip(message.Lack, maxTextBytes))}
}

// conditionsFromWire reads a node's health. It clips texts and lists that are too long instead of
// refusing them, since a sick node must not lose its session for saying so.
func conditionsFromWire(message *wire.Conditions) sched.Conditions {
	mend := func(text string) string { return strings.ReplaceAll(clip(text, maxTextBytes), "\x00", "") }
	conditions := sched.Conditions{Unfit: mend(message.Unfit)}
	for _, c := range message.Devices[:min(len(message.Devices), resource.MaxNodeDevices)] {
		conditions.Devices = append(conditions.Devices, sched.DeviceCondition{
			Name: resource.Name(c.Name), Address: c.Address, Fault: mend(c.Fault), Drain: mend(c.Drain), Exclusive: c.Exclusive,
			Foreign: max(resource.Amount(c.Foreign), 0), Holder: mend(c.Holder),
		})
	}
	for _, stuck := range message.Stuck[:min(len(message.Stuck), maxStuck)] {
		conditions.Stuck = append(conditions.Stuck, sched.Stuck{Attempt: job.AttemptID(stuck.Attempt), Reason: mend(stuck.Reason)})
	}
	return conditions
}
