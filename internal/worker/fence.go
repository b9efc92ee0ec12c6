package worker

import (
	"context"
	"slices"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/protocol/launch"
	"github.com/allot/allot/internal/protocol/wire"
	"github.com/allot/allot/internal/worker/device"
)

// proveFence finds out whether tasks can be fenced. It must be called before the node joins.
func (d *devices) proveFence(ctx context.Context) {
	n := d.node
	d.proved = n.cfg.Inventory.ProveFence(ctx)
	switch {
	case ctx.Err() != nil:
	case d.proved.Kind != "":
		n.log.Info("a task can open only its own GPUs", "fence", d.proved.Kind)
	case d.proved.Lack != "":
		n.log.Info("a task can open other tasks' GPUs, and is only watched", "reason", d.proved.Lack)
	}
}

// fenceStatus returns the message for a fence, or nil if there is nothing to say.
func fenceStatus(fence job.Fence) *allotv1.Fence {
	if fence == (job.Fence{}) {
		return nil
	}
	return &allotv1.Fence{Kind: fence.Kind, Lack: fence.Lack}
}

// fence gives a launch its fence, or the reason why it has none. It returns the fence, or nil.
func (d *devices) fence(message *wire.Launch) launch.Fence {
	status := d.proved
	if message.Image != nil && device.Untried(status.Lack) {
		status = job.Fence{Kind: "mounts"} // the container covers the closed files
	}
	if status.Kind == "" {
		message.Fence = &wire.Fence{Status: fenceStatus(status)}
		return nil
	}
	gpus := slices.Clone(message.PeerGpus)
	for _, given := range message.Devices {
		if given.Name == string(resource.GPU) {
			gpus = append(gpus, given.Address)
		}
	}
	fence, err := d.node.cfg.Inventory.Fence(gpus)
	if err != nil {
		message.Fence = &wire.Fence{Status: &allotv1.Fence{Lack: err.Error()}}
		return nil
	}
	message.Fence = &wire.Fence{
		Status: fenceStatus(status), Open: filesToWire(fence.Open), Closed: filesToWire(fence.Closed), ByCgroup: d.proved.Kind != "",
	}
	return fence
}

func filesToWire(files []device.File) []*wire.DeviceFile {
	messages := make([]*wire.DeviceFile, len(files))
	for i, file := range files {
		messages[i] = &wire.DeviceFile{Path: file.Path, Major: file.Major, Minor: file.Minor}
	}
	return messages
}
