package cli

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"
	"golang.org/x/term"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/report"
	"github.com/allot/allot/internal/resource"
	"github.com/allot/allot/internal/sched"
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
	cmd.RunE = func(cmd *cobra.Command, patterns []string) error {
		if !cmd.Flags().Changed("bars") {
			*bars = term.IsTerminal(unix.Stdout) && (*watch || !*devices)
		}
		show := func(out io.Writer, nodes []*allotv1.Node) error {
			switch {
			case *asJSON:
				return report.JSON(out, mapped(nodes, viewNode))
			case *bars:
				return drawNodes(out, nodes, *devices || linesInDetail(nodes) <= mostInDetail)
			case *devices:
				return listDevices(out, mapped(nodes, viewNode))
			default:
				return listNodes(out, mapped(nodes, viewNode))
			}
		}
		api, err := dial()
		if err != nil {
			return err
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
			b := &board{nodes: nodes}
			if *devices {
				b.detail = devices
			}
			return b.watch(keepLooking(cmd.Context(), api, patterns))
		case *watch:
			return printChanges(cmd, look{nodes: nodes}, keepLooking(cmd.Context(), api, patterns), show)
		case len(nodes) == 0 && !*asJSON:
			note(cmd, "there are no nodes; `allot worker` adds one")
			return nil
		default:
			return show(cmd.OutOrStdout(), nodes)
		}
	}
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

func drawNodes(out io.Writer, nodes []*allotv1.Node, detail bool) error {
	lines := append(newPicture().draw(nodes, detail), "", summarise(nodes))
	if linesInDetail(nodes) > len(nodes) {
		lines = append(lines, barLegend)
	}
	_, err := fmt.Fprintln(out, strings.Join(lines, "\n"))
	return err
}

func viewNode(n *allotv1.Node) nodeView {
	view := nodeView{
		Name: n.GetName(), State: n.GetState(), Host: n.GetHost(), Partition: n.GetPartition(), Pool: n.GetPool(),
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
		withdrawn: d.GetState() != "" && d.GetState() != string(sched.DeviceReady),
	}
	if view.withdrawn {
		view.State = d.GetState()
	} else if len(view.HeldFor) > 0 {
		view.State = "held"
	}
	return view
}

func listNodes(out io.Writer, nodes []nodeView) error {
	table := report.NewTable(out, "NODE", "STATE", "PARTITION", "TASKS", "FREE CPUS", "FREE MEMORY", "FREE DEVICES", "USERS", "LABELS")
	for _, n := range nodes {
		var devices, labels []string
		for _, name := range slices.Sorted(maps.Keys(n.Devices)) {
			var free resource.Amount
			for _, d := range n.Devices[name] {
				free += resource.Amount(d.Free)
			}
			devices = append(devices, fmt.Sprintf("%s %s/%d", name, brief(free), len(n.Devices[name])))
		}
		for _, key := range slices.Sorted(maps.Keys(n.Labels)) {
			labels = append(labels, key+"="+n.Labels[key])
		}
		table.Row(n.Name, n.State, cmp.Or(n.Partition, "-"), strconv.Itoa(int(n.Attempts)),
			brief(resource.Amount(n.FreeCPUs))+"/"+brief(resource.Amount(n.CPUs)), briefMemory(n.FreeMemoryMiB)+"/"+briefMemory(n.MemoryMiB),
			cmp.Or(strings.Join(devices, ", "), "-"), cmp.Or(strings.Join(n.Users, ","), "all"), strings.Join(labels, ","))
	}
	if err := table.Flush(); err != nil {
		return err
	}
	for _, n := range nodes {
		if n.Reason != "" {
			fmt.Fprintf(out, "%s is %s: %s\n", report.Text(n.Name), n.State, report.Text(n.Reason))
		}
	}
	noteDevices(out, nodes)
	return nil
}

// noteDevices prints a line for each device that has less to give than its node's state implies.
func noteDevices(out io.Writer, nodes []nodeView) {
	for _, n := range nodes {
		for _, name := range slices.Sorted(maps.Keys(n.Devices)) {
			for _, d := range n.Devices[name] {
				device := fmt.Sprintf("%s %s of %s", name, d.Address, n.Name)
				if d.withdrawn {
					fmt.Fprintln(out, report.Text(because(device+" is "+d.State, d.Reason)))
				}
				if d.Foreign > 0 {
					fmt.Fprintln(out, report.Text(fmt.Sprintf("%s has %s in foreign use, by %s", device, brief(resource.Amount(d.Foreign)), d.Holder)))
				} else if d.Holder != "" {
					fmt.Fprintln(out, report.Text(device+" also has use that is too small to count, by "+d.Holder))
				}
			}
		}
	}
}

func listDevices(out io.Writer, nodes []nodeView) error {
	table := report.NewTable(out, "NODE", "DEVICE", "MODEL", "STATE", "FREE", "JOBS", "HELD FOR")
	list := func(jobs []int64) string {
		return cmp.Or(strings.Join(mapped(jobs, func(id int64) string { return strconv.FormatInt(id, 10) }), ","), "-")
	}
	for _, n := range nodes {
		for _, name := range slices.Sorted(maps.Keys(n.Devices)) {
			for _, d := range n.Devices[name] {
				table.Row(n.Name, name+" "+d.Address, cmp.Or(d.Model, "-"), d.State, brief(resource.Amount(d.Free)), list(d.Jobs), list(d.HeldFor))
			}
		}
	}
	if err := table.Flush(); err != nil {
		return err
	}
	noteDevices(out, nodes)
	return nil
}

// brief rounds an amount down to thousandths, for a table.
func brief(amount resource.Amount) string { return (amount - amount%(resource.One/1000)).String() }

// briefMemory rounds a large size down to a tenth of a GiB, for a table.
func briefMemory(size resource.MiB) string {
	if size < 1024 {
		return size.String()
	}
	return strconv.FormatFloat(float64(size*10/1024)/10, 'f', -1, 64) + "Gi"
}
