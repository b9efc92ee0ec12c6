package cli

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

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
		Use:     "nodes",
		Short:   "List the nodes, and what is free on them",
		Example: "  allot nodes --devices",
		Args:    cobra.NoArgs,
	}
	devices := cmd.Flags().Bool("devices", false, "list each device, with the jobs on it")
	asJSON := addJSONFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		api, err := dial()
		if err != nil {
			return err
		}
		list, err := api.ListNodes(cmd.Context(), &allotv1.ListNodesRequest{})
		if err != nil {
			return err
		}
		switch nodes := mapped(list.GetNodes(), viewNode); {
		case *asJSON:
			return printJSON(cmd, nodes)
		case len(nodes) == 0:
			note(cmd, "there are no nodes; `allot worker` adds one")
			return nil
		case *devices:
			return listDevices(cmd.OutOrStdout(), nodes)
		default:
			return listNodes(cmd.OutOrStdout(), nodes)
		}
	}
	return cmd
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

// noteDevices prints a line for each device that offers less than its node's state implies.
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
