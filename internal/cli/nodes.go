package cli

import (
	"fmt"
	"io"
	"maps"
	"path"
	"slices"

	"github.com/allot/allot/internal/cli/client"

	"github.com/spf13/cobra"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/protocol/report"
)

type nodeView struct {
	Name          string                      `json:"name"`
	State         string                      `json:"state"`
	Reason        string                      `json:"reason"`
	Connected     bool                        `json:"connected"`
	Users         []string                    `json:"users"`
	Host          string                      `json:"host"`
	Partition     string                      `json:"partition"`
	Pool          string                      `json:"pool"`
	Version       string                      `json:"version"`
	Labels        map[string]string           `json:"labels"`
	CPUs          report.Amount               `json:"cpus"`
	FreeCPUs      report.Amount               `json:"free_cpus"`
	MemoryMiB     resource.MiB                `json:"memory_mib"`
	FreeMemoryMiB resource.MiB                `json:"free_memory_mib"`
	Attempts      int32                       `json:"attempts"`
	Devices       map[string][]nodeDeviceView `json:"devices"`
}

type nodeDeviceView struct {
	deviceView
	Free    report.Amount `json:"free"`
	State   string        `json:"state"`
	Reason  string        `json:"reason"`
	Foreign report.Amount `json:"foreign"`
	Holder  string        `json:"holder"`
	Jobs    []int64       `json:"jobs"`
	HeldFor []int64       `json:"held_for"`

	withdrawn bool
}

func newNodesCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "nodes [NAME...]",
		Short: "Show the nodes, and what runs on each GPU",
		Long: `Show the nodes, or those named; * in a name stands for anything.

On a terminal each GPU is a bar, divided among its tasks:
  ` + barLegend + `
A large cluster gets one line for each node. Elsewhere the output is a table.`,
		Example: `  allot nodes --watch
  allot nodes 'rack1-*'
  allot nodes --devices`,
	}
	devices := cmd.Flags().Bool("devices", false, "list each device in a table or, with --bars or --watch, give each a line")
	bars := cmd.Flags().Bool("bars", false, "draw bars even off a terminal; --bars=false prints the table")
	watch := cmd.Flags().BoolP("watch", "w", false, "keep the picture up to date or, off a terminal, print it again at each change")
	asJSON := addJSONFlag(cmd)
	cmd.RunE = withClient(func(cmd *cobra.Command, api *client.Client, patterns []string) error {
		if !cmd.Flags().Changed("bars") {
			*bars = stdoutIsTerminal() && (*watch || !*devices)
		}
		show := func(out io.Writer, nodes []*allotv1.Node) error {
			switch {
			case *asJSON:
				return report.JSON(out, mapped(nodes, viewNode))
			case *bars:
				return drawNodes(out, nodes, *devices)
			case *devices:
				return listDevices(out, mapped(nodes, viewNode))
			default:
				return listNodes(out, mapped(nodes, viewNode))
			}
		}
		list, err := api.ListNodes(cmd.Context(), &allotv1.ListNodesRequest{})
		if err != nil {
			return err
		}
		for _, pattern := range patterns {
			if !*watch && len(matching(list.GetNodes(), []string{pattern})) == 0 {
				return fmt.Errorf("no node is named %q", pattern)
			}
		}
		switch nodes := matching(list.GetNodes(), patterns); {
		case *watch && *bars && !*asJSON && stdoutIsScreen():
			return showLive(nodes, *devices, keepLooking(cmd.Context(), api, patterns))
		case *watch:
			return printChanges(cmd, look{nodes: nodes}, keepLooking(cmd.Context(), api, patterns), show)
		case len(nodes) == 0 && !*asJSON:
			note(cmd, "there are no nodes; `allot worker` adds one")
			return nil
		default:
			return show(cmd.OutOrStdout(), nodes)
		}
	})
	return cmd
}

// matching returns the nodes whose names match any of the patterns, or all if there are none.
func matching(nodes []*allotv1.Node, patterns []string) []*allotv1.Node {
	return slices.DeleteFunc(slices.Clone(nodes), func(n *allotv1.Node) bool {
		return len(patterns) > 0 && !slices.ContainsFunc(patterns, func(pattern string) bool {
			matches, _ := path.Match(pattern, n.GetName()) // one that is malformed is just a name
			return matches || pattern == n.GetName()
		})
	})
}

func viewNode(n *allotv1.Node) nodeView {
	view := nodeView{
		Name: n.GetName(), State: n.GetState(), Host: n.GetHost(), Partition: n.GetPartition(), Pool: n.GetPool(), Version: n.GetVersion(),
		Reason: n.GetReason(), Connected: n.GetConnected(), Users: append([]string{}, n.GetUsers()...),
		CPUs: report.Amount(amountOf(n.GetCpus())), FreeCPUs: report.Amount(amountOf(n.GetFreeCpus())),
		MemoryMiB: resource.MiB(n.GetMemoryMib()), FreeMemoryMiB: resource.MiB(n.GetFreeMemoryMib()),
		Attempts: n.GetAttempts(), Labels: map[string]string{}, Devices: map[string][]nodeDeviceView{},
	}
	maps.Copy(view.Labels, n.GetLabels())
	for _, d := range n.GetDevices() {
		view.Devices[d.GetName()] = append(view.Devices[d.GetName()], viewDevice(d, n.GetState()))
	}
	return view
}

func viewDevice(d *allotv1.Device, nodeState string) nodeDeviceView {
	view := nodeDeviceView{
		deviceView: deviceView{d.GetAddress(), d.GetModel(), resource.MiB(d.GetMemoryMib()), d.GetUuid()},
		Free:       report.Amount(amountOf(d.GetFree())), State: nodeState, Reason: d.GetReason(),
		Foreign: report.Amount(amountOf(d.GetForeign())), Holder: d.GetHolder(),
		Jobs: append([]int64{}, d.GetJobs()...), HeldFor: append([]int64{}, d.GetHeldFor()...),
		withdrawn: d.GetState() != "" && d.GetState() != string(state.DeviceReady),
	}
	if view.withdrawn {
		view.State = d.GetState()
	} else if len(view.HeldFor) > 0 {
		view.State = "held"
	}
	return view
}
