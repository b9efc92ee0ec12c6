package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"connectrpc.com/connect"
	"github.com/spf13/cobra"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/cli/client"
	"github.com/allot/allot/internal/cli/view"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/model/state"
)

// drainPoll is how often `node drain` asks whether the node has drained.
const drainPoll = 500 * time.Millisecond

func newNodeCommand() *cobra.Command {
	cmd := newParentCommand("node", "Drain, resume or remove a node, or drain one of its devices",
		newDrainCommand(), newResumeCommand(), newRemoveCommand())
	cmd.Example = "  allot node drain gpu7 --reason 'new driver' && ssh gpu7 reboot\n  allot node resume gpu7"
	return cmd
}

func newDrainCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "drain NAME",
		Short: "Give a node no new work, and wait until it is empty",
		Long: `Give a node no new work, and wait until its tasks have ended. It stays drained
until ` + "`allot node resume`" + `, through restarts of its worker and of the server.
Ctrl-C ends only the waiting.`,
		Example: `  allot node drain gpu7 --reason 'new driver'
  allot node drain gpu7 --evict --no-wait
  allot node drain gpu7 --device gpu=2 --reason 'noisy fan'`,
		Args: takes("a node", 1),
	}
	var request allotv1.DrainNodeRequest
	cmd.Flags().BoolVar(&request.Evict, "evict", false, "stop its tasks, with their grace, to run again elsewhere")
	cmd.Flags().StringVar(&request.Reason, "reason", "", "the `text` to show beside the node")
	device := addDeviceFlag(cmd, "drain")
	noWait := cmd.Flags().Bool("no-wait", false, "return at once")
	asJSON := addJSONFlag(cmd)
	cmd.RunE = with(client.Dial, func(cmd *cobra.Command, api *client.Client, args []string) error {
		request.Name = args[0]
		answer, err := device.drain(cmd.Context(), api, &request)
		if err != nil {
			return err
		}
		node := answer.GetNode()
		if status := device.status(node); status.draining && !*noWait {
			note(cmd, "waiting for the tasks on %s to end: %d now", status.subject, status.tasks)
			node, err = awaitDrained(cmd.Context(), api, node, device)
			if err != nil {
				return err
			} else if device.status(node).resumed {
				return fmt.Errorf("%s was resumed before it had drained", status.subject)
			}
		}
		return device.report(cmd, node, *asJSON)
	})
	return cmd
}

// awaitDrained polls the node until it, or its device, is no longer draining, and returns it as it is then.
// It keeps polling through an outage of the server.
func awaitDrained(ctx context.Context, api *client.Client, node *allotv1.Node, device *deviceFlag) (*allotv1.Node, error) {
	name := node.GetName()
	for device.status(node).draining {
		time.Sleep(drainPoll)
		list, err := api.ListNodes(ctx, &allotv1.ListNodesRequest{})
		if connect.CodeOf(err) == connect.CodeUnavailable {
			continue
		} else if err != nil {
			return nil, err
		}
		i := slices.IndexFunc(list.GetNodes(), func(n *allotv1.Node) bool { return n.GetName() == name })
		if i < 0 && node.GetPool() != "" { // a pool returns its worker as soon as that is empty
			node.State, node.Attempts = string(state.NodeDrained), 0
			break
		} else if i < 0 {
			return nil, fmt.Errorf("node %s was removed before it had drained", name)
		}
		node = list.GetNodes()[i]
	}
	return node, nil
}

func newResumeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "resume NAME",
		Short:   "Offer a node again that was drained or set aside",
		Example: "  allot node resume gpu7",
		Args:    takes("a node", 1),
	}
	device := addDeviceFlag(cmd, "resume")
	asJSON := addJSONFlag(cmd)
	cmd.RunE = with(client.Dial, func(cmd *cobra.Command, api *client.Client, args []string) error {
		answer, err := device.resume(cmd.Context(), api, args[0])
		if err != nil {
			return err
		}
		if err := device.report(cmd, answer.GetNode(), *asJSON); err != nil {
			return err
		}
		return noteBookings(cmd, api, answer.GetNode())
	})
	return cmd
}

func newRemoveCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "remove NAME",
		Short: "Forget a node, and free its name",
		Long: `Forget a node, and let any worker take its name. It refuses while the node's
worker is connected, or the node has tasks.`,
		Example: "  allot node remove gpu7",
		Args:    takes("a node", 1),
	}
	force := cmd.Flags().Bool("force", false, "count its tasks as lost, and have its worker kill them and end")
	cmd.RunE = with(client.Dial, func(cmd *cobra.Command, api *client.Client, args []string) error {
		_, err := api.RemoveNode(cmd.Context(), &allotv1.RemoveNodeRequest{Name: args[0], Force: *force})
		return err
	})
	return cmd
}

// deviceFlag narrows `node drain` and `node resume` to one device. If it is not given, its methods act on the whole node.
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

// nodeResponse is the response to draining or resuming a node or a device.
type nodeResponse interface{ GetNode() *allotv1.Node }

func (f *deviceFlag) drain(ctx context.Context, api *client.Client, request *allotv1.DrainNodeRequest) (nodeResponse, error) {
	if !f.given() {
		return api.DrainNode(ctx, request)
	}
	return api.DrainDevice(ctx, &allotv1.DrainDeviceRequest{
		Node: request.Name, Name: string(f.name), Address: f.address, Evict: request.Evict, Reason: request.Reason,
	})
}

func (f *deviceFlag) resume(ctx context.Context, api *client.Client, node string) (nodeResponse, error) {
	if !f.given() {
		return api.ResumeNode(ctx, &allotv1.ResumeNodeRequest{Name: node})
	}
	return api.ResumeDevice(ctx, &allotv1.ResumeDeviceRequest{Node: node, Name: string(f.name), Address: f.address})
}

// drainStatus is how far the drain of a node or a device has come.
type drainStatus struct {
	subject, state string // "gpu 2 of node a", "drained"
	tasks          int
	draining       bool
	resumed        bool // once it is no longer draining: somebody ended the drain
}

func (f *deviceFlag) status(node *allotv1.Node) drainStatus {
	subject, drained := "node "+node.GetName(), node.GetState() == string(state.NodeDrained)
	if !f.given() {
		return drainStatus{subject, node.GetState(), int(node.GetAttempts()), node.GetState() == string(state.NodeDraining), !drained}
	}
	d := f.in(node)
	tasks, ready := len(d.GetShares()), d.GetState() == string(state.DeviceReady)
	return drainStatus{f.String() + " of " + subject, cmp.Or(d.GetState(), "gone"), tasks, tasks > 0 && !ready && !drained, ready}
}

func (f *deviceFlag) report(cmd *cobra.Command, node *allotv1.Node, asJSON bool) error {
	if asJSON {
		return printJSON(cmd, view.NewNode(node))
	}
	status := f.status(node)
	note(cmd, "%s is %s", status.subject, status.state)
	return nil
}
