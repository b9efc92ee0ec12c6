package view

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/protocol/convert"
	"github.com/allot/allot/internal/protocol/report"
)

// Node is a node as commands print it.
type Node struct {
	Name          string                  `json:"name"`
	State         string                  `json:"state"`
	Reason        string                  `json:"reason"`
	Connected     bool                    `json:"connected"`
	Users         []string                `json:"users"`
	Host          string                  `json:"host"`
	Partition     string                  `json:"partition"`
	Pool          string                  `json:"pool"`
	Version       string                  `json:"version"`
	Fence         job.Fence               `json:"fence,omitzero"`
	Labels        map[string]string       `json:"labels"`
	CPUs          report.Amount           `json:"cpus"`
	FreeCPUs      report.Amount           `json:"free_cpus"`
	MemoryMiB     resource.MiB            `json:"memory_mib"`
	FreeMemoryMiB resource.MiB            `json:"free_memory_mib"`
	Attempts      int32                   `json:"attempts"`
	Devices       map[string][]nodeDevice `json:"devices"`
}

type nodeDevice struct {
	Device
	Free    report.Amount `json:"free"`
	State   string        `json:"state"`
	Reason  string        `json:"reason"`
	Foreign report.Amount `json:"foreign"`
	Holder  string        `json:"holder"`
	Jobs    []int64       `json:"jobs"`
	HeldFor []int64       `json:"held_for"`

	withdrawn bool
}

// Device is a device's hardware, without its use.
type Device struct {
	Address   string       `json:"address"`
	Model     string       `json:"model"`
	MemoryMiB resource.MiB `json:"memory_mib"`
	UUID      string       `json:"uuid,omitempty"`
}

// NewNode returns the view of a node.
func NewNode(n *allotv1.Node) Node {
	v := Node{
		Name: n.GetName(), State: n.GetState(), Host: n.GetHost(), Partition: n.GetPartition(), Pool: n.GetPool(), Version: n.GetVersion(),
		Reason: n.GetReason(), Connected: n.GetConnected(), Users: append([]string{}, n.GetUsers()...),
		CPUs: report.Amount(AmountOf(n.GetCpus())), FreeCPUs: report.Amount(AmountOf(n.GetFreeCpus())),
		MemoryMiB: resource.MiB(n.GetMemoryMib()), FreeMemoryMiB: resource.MiB(n.GetFreeMemoryMib()),
		Fence: convert.FenceFromAPI(n.GetFence()), Attempts: n.GetAttempts(), Labels: map[string]string{}, Devices: map[string][]nodeDevice{},
	}
	maps.Copy(v.Labels, n.GetLabels())
	for _, d := range n.GetDevices() {
		v.Devices[d.GetName()] = append(v.Devices[d.GetName()], newNodeDevice(d, n.GetState()))
	}
	return v
}

func newNodeDevice(d *allotv1.Device, nodeState string) nodeDevice {
	v := nodeDevice{
		Device: Device{d.GetAddress(), d.GetModel(), resource.MiB(d.GetMemoryMib()), d.GetUuid()},
		Free:   report.Amount(AmountOf(d.GetFree())), State: nodeState, Reason: d.GetReason(),
		Foreign: report.Amount(AmountOf(d.GetForeign())), Holder: d.GetHolder(),
		Jobs: append([]int64{}, d.GetJobs()...), HeldFor: append([]int64{}, d.GetHeldFor()...),
		withdrawn: d.GetState() != "" && d.GetState() != string(state.DeviceReady),
	}
	if v.withdrawn {
		v.State = d.GetState()
	} else if len(v.HeldFor) > 0 {
		v.State = "held"
	}
	return v
}

// WriteNodes prints a table of the nodes, followed by the reason for each node or device that is out of
// service.
func WriteNodes(out io.Writer, nodes []Node) error {
	table := report.NewTable(out, "NODE", "STATE", "PARTITION", "TASKS", "FREE CPUS", "FREE MEMORY", "FREE DEVICES", "USERS", "VERSION", "LABELS")
	for _, n := range nodes {
		var devices, labels []string
		for _, name := range slices.Sorted(maps.Keys(n.Devices)) {
			var free resource.Amount
			for _, d := range n.Devices[name] {
				free += resource.Amount(d.Free)
			}
			devices = append(devices, fmt.Sprintf("%s %s/%d", name, Brief(free), len(n.Devices[name])))
		}
		for _, key := range slices.Sorted(maps.Keys(n.Labels)) {
			labels = append(labels, key+"="+n.Labels[key])
		}
		table.Row(n.Name, n.State, cmp.Or(n.Partition, "-"), strconv.Itoa(int(n.Attempts)),
			Brief(resource.Amount(n.FreeCPUs))+"/"+Brief(resource.Amount(n.CPUs)), BriefMemory(n.FreeMemoryMiB)+"/"+BriefMemory(n.MemoryMiB),
			cmp.Or(strings.Join(devices, ", "), "-"), cmp.Or(strings.Join(n.Users, ","), "all"), cmp.Or(n.Version, "-"), strings.Join(labels, ","))
	}
	if err := table.Flush(); err != nil {
		return err
	}
	for _, n := range nodes {
		if n.Reason != "" {
			fmt.Fprintf(out, "%s is %s: %s\n", report.Text(n.Name), n.State, report.Text(n.Reason))
		}
		if !n.Connected && n.State != string(state.NodeAway) && n.State != string(state.NodeDown) {
			fmt.Fprintf(out, "the worker of %s is gone\n", report.Text(n.Name))
		}
	}
	noteDevices(out, nodes)
	return nil
}

// noteDevices prints a line for each device that is out of service or in foreign use, and for each
// reason why nodes have no fence.
func noteDevices(out io.Writer, nodes []Node) {
	noteMissingFences(out, nodes)
	for _, n := range nodes {
		for _, name := range slices.Sorted(maps.Keys(n.Devices)) {
			for _, d := range n.Devices[name] {
				device := fmt.Sprintf("%s %s of %s", name, d.Address, n.Name)
				if d.withdrawn {
					fmt.Fprintln(out, report.Text(Because(device+" is "+d.State, d.Reason)))
				}
				if d.Foreign > 0 {
					fmt.Fprintln(out, report.Text(fmt.Sprintf("%s has %s in foreign use, by %s", device, Brief(resource.Amount(d.Foreign)), d.Holder)))
				} else if d.Holder != "" {
					fmt.Fprintln(out, report.Text(device+" also has use that is too small to count, by "+d.Holder))
				}
			}
		}
	}
}

// WriteDevices prints a table with a row for each device of the nodes.
func WriteDevices(out io.Writer, nodes []Node) error {
	table := report.NewTable(out, "NODE", "DEVICE", "MODEL", "STATE", "FREE", "JOBS", "HELD FOR")
	for _, n := range nodes {
		for _, name := range slices.Sorted(maps.Keys(n.Devices)) {
			for _, d := range n.Devices[name] {
				table.Row(n.Name, name+" "+d.Address, cmp.Or(d.Model, "-"), d.State,
					Brief(resource.Amount(d.Free)), cmp.Or(JobList(d.Jobs), "-"), cmp.Or(JobList(d.HeldFor), "-"))
			}
		}
	}
	if err := table.Flush(); err != nil {
		return err
	}
	noteDevices(out, nodes)
	return nil
}
