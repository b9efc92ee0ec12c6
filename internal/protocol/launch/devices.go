package launch

import (
	"strings"

	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/protocol/taskenv"
	"github.com/allot/allot/internal/protocol/wire"
)

const shareSuffix = "_SHARE"

// DeviceVariable names the variable that lists the addresses of a task's devices of one kind.
func DeviceVariable(name resource.Name) string {
	return "ALLOT_" + strings.ToUpper(strings.ReplaceAll(string(name), "-", "_"))
}

// grantDevices tells a task, and its node, which devices it has.
func (a *assembly) grantDevices() {
	grants := a.task.attempt.Devices
	for i, grant := range grants {
		a.launch.Devices = append(a.launch.Devices, &wire.Device{Name: string(grant.Name), Address: grant.Address, Uuid: grant.UUID})
		if i == 0 || grants[i-1].Name != grant.Name {
			variable := DeviceVariable(grant.Name)
			a.env.Set(variable, strings.Join(addresses(grants, grant.Name), ","))
			a.env.Set(variable+shareSuffix, grant.Amount.String())
		}
	}
	gpus := a.gpus()
	a.env.Set(taskenv.VisibleGPUs, strings.Join(gpus, ",")) // empty hides every GPU; unset would show them all
	if len(gpus) > 0 {
		a.env.Set("CUDA_DEVICE_ORDER", "PCI_BUS_ID") // number them as nvidia-smi does
	}
}

// gpus returns the addresses of the task's GPUs.
func (a *assembly) gpus() (list []string) {
	for _, device := range a.launch.Devices {
		if device.Name == string(resource.GPU) {
			list = append(list, device.Address)
		}
	}
	return list
}

func addresses(grants []resource.Grant, name resource.Name) (list []string) {
	for _, grant := range grants {
		if grant.Name == name {
			list = append(list, grant.Address)
		}
	}
	return list
}
