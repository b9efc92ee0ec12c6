package device

import (
	"cmp"
	"context"
	"slices"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/resource"
)

// Diagnosis is what a host's GPU driver says, for a person to read. Text that is empty is unknown.
type Diagnosis struct {
	Vendor        string // "NVIDIA" or "AMD"; empty if there is no sign of either
	DriverVersion string
	Warnings      []Warning
	Cards         []CardDiagnosis
	// KernelLog is why NVIDIA's Xids cannot be read, if they cannot.
	KernelLog error
	// ProveFence is [Inventory.ProveFence] for these cards.
	ProveFence func(context.Context) job.Fence
}

// Warning is why GPUs may be missing, with the step that mends it.
type Warning struct{ Text, Fix string }

// CardDiagnosis describes one GPU or MIG slice. Its modes are as nvidia-smi prints them.
type CardDiagnosis struct {
	Device                       resource.Device
	ComputeMode, PersistenceMode string
	Health
}

// Remedy is the step that NVIDIA gives for a card that is faulty or drained.
func (c CardDiagnosis) Remedy() string {
	switch {
	case c.Fault == remapFault:
		return "a reset does not mend this: have the card's vendor run its field diagnostic, or replace it"
	case c.Fault == "" && !c.AwaitsReset:
		return "let the programs that use its links to other cards end; the driver then says whether it needs a reset"
	case c.Fault == rebootFault || !c.AwaitsReset:
		return "reboot the machine"
	}
	return "once it is idle: sudo nvidia-smi --id=" + cmp.Or(c.Device.UUID, c.Device.Address) + " --gpu-reset; or else reboot"
}

var settingsQuery = query{flag: "--query-gpu", fields: []string{"uuid", "driver_version", modeField, "persistence_mode"}}

// Diagnose examines, once, the GPUs that a worker would find here. It claims nothing.
func Diagnose(ctx context.Context) Diagnosis {
	inv := &Inventory{limits: defaultLimits, amdVariable: rocrVar}
	devices := inv.findGPUs(ctx)
	inv.Capacity.Devices = devices
	d := Diagnosis{Warnings: inv.gpuWarnings, ProveFence: inv.ProveFence}
	if inv.driver == nil {
		return d
	}
	seen, _ := inv.driver.sample(ctx, devices, false) // the warnings have any failure
	for _, device := range devices {
		c := CardDiagnosis{Device: device}
		if i := slices.IndexFunc(seen, func(card Card) bool { return card.Device == device }); i >= 0 {
			c.Health = seen[i].Health
		}
		d.Cards = append(d.Cards, c)
	}
	inv.driver.diagnose(ctx, &d)
	for _, lost := range inv.lost {
		d.Cards = append(d.Cards, CardDiagnosis{Device: lost.Device, Health: Health{Fault: lost.Fault}})
	}
	return d
}

func (n *nvidia) diagnose(ctx context.Context, d *Diagnosis) {
	d.Vendor = "NVIDIA"
	stop, err := n.follow()
	stop()
	d.KernelLog = err
	uuids := make([]string, len(d.Cards))
	for i, c := range d.Cards {
		if card := n.cards[c.Device.UUID]; card != nil {
			uuids[i] = card.uuid
		}
	}
	for _, reply := range n.askEach(ctx, settingsQuery, slices.Compact(slices.Clone(uuids))) {
		for _, r := range reply.rows {
			d.DriverVersion = r.text("driver_version")
			for i, uuid := range uuids {
				if uuid == r["uuid"] {
					d.Cards[i].ComputeMode, d.Cards[i].PersistenceMode = r.text(modeField), r.text("persistence_mode")
				}
			}
		}
	}
}

func (*amd) diagnose(_ context.Context, d *Diagnosis) {
	d.Vendor, d.DriverVersion = "AMD", readText(sysPath("sys/module/amdgpu/version")) // the driver that is built into the kernel has no version
}
