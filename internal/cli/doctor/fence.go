package doctor

import (
	"context"
	"slices"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/protocol/convert"
	"github.com/allot/allot/internal/worker/device"
)

// findFence returns what the worker that offers this machine's cards has proved. If there is none, it
// makes the proof that a worker started from this shell would, in cgroups that it removes again.
func (g gpuFacts) findFence(ctx context.Context, nodes []*allotv1.Node) job.Fence {
	isHere := func(d *allotv1.Device) bool {
		return d.GetUuid() != "" && slices.ContainsFunc(g.Cards, func(c device.CardDiagnosis) bool { return c.Device.UUID == d.GetUuid() })
	}
	for _, node := range nodes {
		if node.GetConnected() && slices.ContainsFunc(node.GetDevices(), isHere) {
			if node.GetFence() == nil {
				return job.Fence{Lack: outdated}
			}
			return convert.FenceFromAPI(node.GetFence())
		}
	}
	return g.ProveFence(ctx)
}

const outdated = "the worker or its server is of an earlier release"

func judgeFence(fence job.Fence) []Finding {
	if fence.Kind != "" {
		return []Finding{found("fence", OK, "%s keeps a task from opening GPUs that it was not given", fence.Kind)}
	}
	finding := found("fence", Warn, "none, so a task can open any GPU, and is only watched: %s", fence.Lack)
	switch fence.Lack {
	case "":
		return nil
	case device.NotRoot:
		finding.Fix = "run the worker as root: sudo systemctl enable --now " + workerUnit
	case device.FenceOff:
		finding.Fix = "start the worker without --no-fence"
	case outdated:
		finding.Fix = "upgrade both"
	default:
		finding.Fix = "run the worker as root outside any container, with the driver's files in /dev, and start it again"
	}
	return []Finding{finding}
}
