package cli

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/cli/client"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/model/state"
)

// deviceFlag narrows `node drain` and `node resume` to one device.
type deviceFlag struct {
	name    resource.Name
	address string
}

func addDeviceFlag(cmd *cobra.Command, verb string) *deviceFlag {
	flag := new(deviceFlag)
	cmd.Flags().Var(flag, "device", verb+" only this device, as `NAME=ADDRESS`: gpu=2, fpga=f1, or just a GPU's address or UUID")
	return flag
}

func (f *deviceFlag) given() bool  { return f.name != "" }
func (f *deviceFlag) Type() string { return "device" }

func (f *deviceFlag) String() string {
	return strings.TrimSpace(string(f.name) + " " + f.address)
}

func (f *deviceFlag) Set(text string) (err error) {
	name, address, named := strings.Cut(text, "=")
	if !named {
		name, address = string(resource.GPU), text
	}
	f.address = strings.TrimSpace(address)
	if f.given() || f.address == "" || strings.Contains(address, ",") {
		return errors.New("name one device, such as gpu=2")
	}
	f.name, err = resource.ParseTypedName(name)
	return err
}

func (f *deviceFlag) in(node *allotv1.Node) *allotv1.Device {
	for _, d := range node.GetDevices() {
		if d.GetName() == string(f.name) && (d.GetAddress() == f.address || d.GetUuid() == f.address) {
			return d
		}
	}
	return nil
}

func (f *deviceFlag) drain(cmd *cobra.Command, api *client.Client, request *allotv1.DrainNodeRequest, wait, asJSON bool) error {
	answer, err := api.DrainDevice(cmd.Context(), &allotv1.DrainDeviceRequest{
		Node: request.Name, Name: string(f.name), Address: f.address, Evict: request.Evict, Reason: request.Reason,
	})
	if err != nil {
		return err
	}
	node := answer.GetNode()
	busy := func(node *allotv1.Node) bool {
		d := f.in(node)
		return len(d.GetShares()) > 0 && d.GetState() != string(state.DeviceReady) && node.GetState() != string(state.NodeDrained)
	}
	if wait && busy(node) {
		note(cmd, "waiting for the tasks on %s of node %s to end: %d now", f, node.GetName(), len(f.in(node).GetShares()))
		node, err = awaitNode(cmd.Context(), api, node, busy)
		if err != nil {
			return err
		} else if f.in(node).GetState() == string(state.DeviceReady) {
			return fmt.Errorf("%s of node %s was resumed before it had drained", f, node.GetName())
		}
	}
	return f.report(cmd, node, asJSON)
}

func (f *deviceFlag) resume(cmd *cobra.Command, api *client.Client, node string, asJSON bool) error {
	answer, err := api.ResumeDevice(cmd.Context(), &allotv1.ResumeDeviceRequest{Node: node, Name: string(f.name), Address: f.address})
	if err != nil {
		return err
	}
	return f.report(cmd, answer.GetNode(), asJSON)
}

func (f *deviceFlag) report(cmd *cobra.Command, node *allotv1.Node, asJSON bool) error {
	if asJSON {
		return printJSON(cmd, viewNode(node))
	}
	note(cmd, "%s of node %s is %s", f, node.GetName(), cmp.Or(f.in(node).GetState(), "gone"))
	return nil
}
