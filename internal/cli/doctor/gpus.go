package doctor

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/protocol/report"
	"github.com/allot/allot/internal/worker/device"
	"github.com/allot/allot/internal/worker/gpushare"
)

const fabricManager = "nvidia-fabricmanager"

type gpuFacts struct {
	device.Diagnosis

	mps bool // the MPS daemon answers
	// fabricIdle says that the machine has NVSwitches, and systemd does not run their manager.
	fabricIdle bool
	// withdrawn has, by UUID, the server's record of each card that takes no tasks.
	withdrawn map[string]*allotv1.Device
}

func gatherGPUs(ctx context.Context) gpuFacts {
	facts := gpuFacts{Diagnosis: device.Diagnose(ctx)}
	if facts.Vendor == "NVIDIA" {
		facts.mps = gpushare.ProbeMPS(ctx).Answers
		state := unitProperty(ctx, fabricManager, "ActiveState")
		facts.fabricIdle = hasEntries("/proc/driver/nvidia-nvswitch/devices") && state != "" && state != "active"
	}
	return facts
}

// addWithdrawals records the cards that the server has out of service. It knows causes that a single
// query of the driver does not show: an earlier Xid, a health script's report, or an operator's drain.
func (g *gpuFacts) addWithdrawals(nodes []*allotv1.Node) {
	g.withdrawn = map[string]*allotv1.Device{}
	for _, node := range nodes {
		for _, d := range node.GetDevices() {
			if node.GetConnected() && d.GetUuid() != "" && d.GetState() != string(state.DeviceReady) {
				g.withdrawn[d.GetUuid()] = d
			}
		}
	}
}

func (g gpuFacts) judge() []Finding {
	findings := g.judgeDriver()
	for _, card := range g.Cards {
		findings = append(findings, g.judgeCard(card))
	}
	if g.Vendor != "NVIDIA" || len(g.Cards) == 0 {
		return findings
	}
	if g.fabricIdle {
		findings = append(findings, found("fabric", Fail, "this machine has NVSwitches, and CUDA cannot start without Fabric Manager").
			fix("install the Fabric Manager of the driver's version, then: sudo systemctl enable --now "+fabricManager))
	}
	return append(findings, g.judgePersistence(), g.judgeMPS(), g.judgeXids())
}

func (g gpuFacts) judgeDriver() (findings []Finding) {
	switch {
	case len(g.Cards) > 0:
		findings = append(findings, found("driver", OK, "%s %s, with %s",
			g.Vendor, cmp.Or(g.DriverVersion, "of an unknown version"), report.Count(len(g.Cards), "GPU")))
	case len(g.Warnings) == 0:
		findings = append(findings, found("driver", OK, "no GPU is visible here"))
	}
	for _, warning := range g.Warnings {
		status := Warn
		if len(g.Cards) == 0 {
			status = Fail
		}
		findings = append(findings, found("driver", status, "%s", warning.Text).fix(warning.Fix))
	}
	return findings
}

func (g gpuFacts) judgeCard(card device.CardDiagnosis) Finding {
	check, model := "gpu "+card.Device.Address, cmp.Or(card.Device.Model, "an unknown model")
	// Commands name the card by UUID where possible, since nvidia-smi may number cards differently from
	// CUDA.
	id := cmp.Or(card.Device.UUID, card.Device.Address)
	shareable, remedy := "sudo nvidia-smi --id="+id+" --compute-mode=DEFAULT", "reboot the machine"
	if g.Vendor == "NVIDIA" {
		remedy = card.Remedy()
	}
	switch withdrawn := g.withdrawn[card.Device.UUID]; {
	case card.ComputeMode == "Prohibited":
		return found(check, Fail, "%s is in the compute mode Prohibited, so nothing can use it", model).fix(shareable)
	case card.Fault != "":
		return found(check, Fail, "%s is faulty: %s", model, card.Fault).fix(remedy)
	case card.Drain != "":
		return found(check, Warn, "%s takes no new task: %s", model, card.Drain).fix(remedy)
	case withdrawn.GetState() == string(state.DeviceFaulty):
		return found(check, Fail, "%s is faulty, says its worker: %s", model, withdrawn.GetReason()).
			fix("mend that, by a reset of the card or a reboot if it is an Xid, then restart the worker")
	case withdrawn != nil:
		return found(check, Warn, "%s takes no new task: %s", model, cmp.Or(withdrawn.GetReason(), "it is drained")).
			fix("if an operator drained it, `allot node resume NODE --device " + id + "`; if an Xid did, reset the card and restart the worker")
	case strings.HasPrefix(card.ComputeMode, "Exclusive") && !g.mps:
		return found(check, Warn, "%s is in the compute mode %s, so it takes one task at a time", model, card.ComputeMode).fix(shareable)
	}
	facts := []string{model}
	if card.Device.Memory > 0 {
		facts = append(facts, card.Device.Memory.String())
	}
	if card.ComputeMode != "" {
		facts = append(facts, fmt.Sprint("compute mode ", card.ComputeMode))
	}
	return found(check, OK, "%s", strings.Join(facts, ", "))
}

func (g gpuFacts) judgePersistence() Finding {
	inMode := func(mode string) bool {
		return slices.ContainsFunc(g.Cards, func(card device.CardDiagnosis) bool { return card.PersistenceMode == mode })
	}
	switch {
	case inMode("Disabled"):
		return found("persistence", Warn, "off, so the driver sets an idle card up anew for each task and each look at it").
			fix("sudo nvidia-smi --persistence-mode=1, or run nvidia-persistenced with --persistence-mode to have it at each boot")
	case inMode("Enabled"):
		return found("persistence", OK, "on")
	}
	return found("persistence", OK, "the driver does not say")
}

func (g gpuFacts) judgeMPS() Finding {
	if g.mps {
		return found("mps", OK, "its daemon answers, so shares of a card run under MPS")
	}
	return found("mps", Warn, "not running, so a share of a card is watched, not enforced").fix("nvidia-cuda-mps-control -d, as the worker's user")
}

func (g gpuFacts) judgeXids() Finding {
	if g.KernelLog != nil {
		return found("xids", Warn, "this user cannot read the kernel's log, where the driver reports faults: %v", g.KernelLog).
			fix("run the worker as root, or: sudo sysctl kernel.dmesg_restrict=0")
	}
	return found("xids", OK, "faults are read from the kernel's log")
}
