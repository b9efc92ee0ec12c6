package cli

import (
	"io"

	"github.com/spf13/cobra"

	"github.com/allot/allot/internal/cli/exit"
	"github.com/allot/allot/internal/cli/view"
	"github.com/allot/allot/internal/compat/spark"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/protocol/report"
	"github.com/allot/allot/internal/worker/device"
)

type discoveryView struct {
	CPUs      report.Amount                   `json:"cpus"`
	MemoryMiB resource.MiB                    `json:"memory_mib"`
	Devices   map[resource.Name][]view.Device `json:"devices"`
	Links     []linkView                      `json:"links,omitempty"`
}

type linkView struct {
	A       string `json:"a"`
	B       string `json:"b"`
	Quality int    `json:"quality"`
}

func newDiscoverCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "discover",
		Short: "Print what a worker would find here",
		Long:  "Print the CPUs, memory and devices that a worker with these flags would find.\nIt claims nothing and needs no server.",
		Example: `  allot discover
  allot discover --properties-file spark-defaults.conf --json
  allot discover --spark gpu`,
		Args: takesNothing,
	}
	cluster := newClusterFlags().worker().shared()
	cmd.Flags().AddFlagSet(cluster.set)
	sparkName := cmd.Flags().String("spark", "", "print the devices of this `name` as a Spark discovery script does")
	asJSON := addJSONFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		ctx, stop := exit.UntilStopped(cmd.Context())
		defer stop()
		inventory, err := device.Discover(ctx, cluster.flags.Devices)
		if err != nil {
			return err
		}
		warn(cmd, inventory.Warnings)
		switch capacity := inventory.Capacity; {
		case cmd.Flags().Changed("spark"):
			text, err := spark.FormatScriptOutput(*sparkName, capacity)
			if err == nil {
				_, err = cmd.OutOrStdout().Write(text)
			}
			return err
		case *asJSON:
			return printJSON(cmd, viewCapacity(capacity))
		default:
			return listCapacity(cmd.OutOrStdout(), capacity)
		}
	}
	return cmd
}

func viewCapacity(capacity resource.Capacity) discoveryView {
	v := discoveryView{report.Amount(capacity.CPUs), capacity.Memory, map[resource.Name][]view.Device{}, nil}
	for _, d := range capacity.Devices {
		v.Devices[d.Name] = append(v.Devices[d.Name], view.Device{Address: d.Address, Model: d.Model, MemoryMiB: d.Memory, UUID: d.UUID})
	}
	for _, link := range capacity.Links {
		v.Links = append(v.Links, linkView(link))
	}
	return v
}

func listCapacity(out io.Writer, capacity resource.Capacity) error {
	table := report.NewTable(out)
	table.Row("cpus", capacity.CPUs.String())
	table.Row("memory", view.BriefMemory(capacity.Memory))
	for _, d := range capacity.Devices {
		var memory string
		if d.Memory > 0 {
			memory = view.BriefMemory(d.Memory)
		}
		var uuid string
		if d.UUID != d.Address {
			uuid = d.UUID
		}
		table.Row(string(d.Name), d.Address, d.Model, memory, uuid)
	}
	for _, link := range capacity.Links {
		table.Row("link", link.A+"-"+link.B, device.DescribeLink(link))
	}
	return table.Flush()
}
