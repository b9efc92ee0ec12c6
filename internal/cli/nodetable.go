package cli

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/protocol/report"
)

func listNodes(out io.Writer, nodes []nodeView) error {
	table := report.NewTable(out, "NODE", "STATE", "PARTITION", "TASKS", "FREE CPUS", "FREE MEMORY", "FREE DEVICES", "USERS", "VERSION", "LABELS")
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
			cmp.Or(strings.Join(devices, ", "), "-"), cmp.Or(strings.Join(n.Users, ","), "all"), cmp.Or(n.Version, "-"), strings.Join(labels, ","))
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
	for _, n := range nodes {
		for _, name := range slices.Sorted(maps.Keys(n.Devices)) {
			for _, d := range n.Devices[name] {
				table.Row(n.Name, name+" "+d.Address, cmp.Or(d.Model, "-"), d.State, brief(resource.Amount(d.Free)), cmp.Or(jobList(d.Jobs), "-"), cmp.Or(jobList(d.HeldFor), "-"))
			}
		}
	}
	if err := table.Flush(); err != nil {
		return err
	}
	noteDevices(out, nodes)
	return nil
}
