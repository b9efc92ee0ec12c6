package smitest

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// The manual's return codes.
const (
	exitInvalid  = 2
	exitNotFound = 6
	exitNoDriver = 9
	exitLost     = 15
	exitOther    = 255
)

// indexed is a card that a command line has selected.
type indexed struct {
	Card
	index int
}

func (s State) answer(out io.Writer, args []string) int {
	var id string
	if i := slices.Index(args, "-i"); i >= 0 && i+1 < len(args) {
		id = args[i+1]
		args = slices.Delete(args, i, i+2)
	}
	line := strings.Join(args, " ")
	query, plain := strings.CutSuffix(line, " --format=csv,noheader,nounits")
	if s.Replay != nil {
		return s.Replay.answer(out, query) // each captured machine has one card
	}
	if s.Broken != "" {
		fmt.Fprintln(out, s.Broken)
		return exitNoDriver
	}
	var cards []indexed
	for i, c := range reachable(s.Cards) {
		if id == "" || id == c.UUID || id == strconv.Itoa(i) {
			cards = append(cards, indexed{c, i})
		}
	}
	if s.Hang || slices.ContainsFunc(cards, func(c indexed) bool { return c.Hang }) {
		time.Sleep(10 * time.Minute)
	}
	if len(cards) == 0 {
		fmt.Fprintln(out, "No devices were found")
		return exitNotFound
	}
	if i := slices.IndexFunc(cards, func(c indexed) bool { return c.Fails != "" }); i >= 0 {
		fmt.Fprintln(out, cards[i].Fails)
		return exitOther
	}

	if line == "-L" {
		return list(out, cards)
	}
	for _, c := range cards {
		if c.Lost && s.Old {
			fmt.Fprintf(out, "Unable to determine the device handle for GPU %s: GPU is lost.  Reboot the system to recover this GPU\n\n", c.bus())
			return exitLost
		} else if c.Lost {
			fmt.Fprintf(out, "Unable to determine the device handle for GPU%d: %s: Unknown Error\n", c.index, c.bus())
		}
	}
	cards = slices.DeleteFunc(cards, func(c indexed) bool { return c.Lost })
	if len(cards) == 0 {
		fmt.Fprintln(out, "No devices were found")
		return exitNotFound
	}
	switch kind, fields, _ := strings.Cut(query, "="); {
	case line == "topo -m":
		s.topology(out, cards)
	case line == "-q -x":
		describe(out, cards)
	case plain && kind == "--query-gpu":
		return table(out, fields, s.gpuRows(cards), s.gpuRows(cards)[0])
	case plain && kind == "--query-compute-apps":
		return table(out, fields, processRows(cards), processRow(cards[0], Process{}))
	case plain && kind == "--query-remapped-rows":
		return table(out, fields, remappingRows(cards), remappingRows(cards)[0])
	default:
		fmt.Fprintln(out, "Invalid combination of input arguments. Please run 'nvidia-smi -h' for help.")
		return exitInvalid
	}
	return 0
}

func (c indexed) bus() string { return strings.ToUpper(BusID(c.index)) }

func list(out io.Writer, cards []indexed) (code int) {
	for _, c := range cards {
		if c.Lost {
			fmt.Fprintf(out, "Unable to determine the device handle for gpu %s: Unknown Error\n", c.bus())
			code = exitOther
			continue
		}
		fmt.Fprintf(out, "GPU %d: %s (UUID: %s)\n", c.index, c.Model, c.UUID)
		for i, slice := range c.Slices {
			fmt.Fprintf(out, "  MIG %-11s Device %2d: (UUID: %s)\n", slice.Profile, i, slice.UUID)
		}
	}
	return code
}

// row has values by the names of their fields.
type row = map[string]string

func table(out io.Writer, query string, rows []row, valid row) int {
	fields := strings.Split(query, ",")
	for _, field := range fields {
		if _, ok := valid[field]; !ok {
			fmt.Fprintf(out, "Field %q is not a valid field to query.\n\n", field)
			return exitInvalid
		}
	}
	for _, r := range rows {
		values := make([]string, len(fields))
		for i, field := range fields {
			values[i] = r[field]
		}
		fmt.Fprintln(out, strings.Join(values, ", "))
	}
	return 0
}

func (s State) gpuRows(cards []indexed) (rows []row) {
	for _, c := range cards {
		r := row{
			"index": strconv.Itoa(c.index), "uuid": c.UUID, "name": c.Model, "pci.bus_id": "0000" + c.bus(),
			"memory.total": strconv.Itoa(c.MiB), "memory.used": strconv.Itoa(c.Unlisted + held(c.processes())),
			"utilization.gpu": strconv.Itoa(c.Utilisation), "mig.mode.current": "Disabled",
			"ecc.errors.uncorrected.volatile.total": strconv.Itoa(c.Uncorrected), "retired_pages.pending": "[N/A]",
			"driver_version": "470.256.02", "compute_mode": "Default", "persistence_mode": "Enabled",
		}
		if !s.Old {
			r["memory.reserved"], r["compute_cap"] = strconv.Itoa(c.Reserved), "8.0"
		}
		switch {
		case s.Old:
		case s.R535:
			r["driver_version"], r["reset_status.reset_required"], r["reset_status.drain_and_reset_recommended"] = "535.247.01", "No", "No"
		default:
			r["driver_version"], r["gpu_recovery_action"], r["remapped_rows.failure"] = "590.48.01", cmp.Or(c.Recovery, "None"), "No"
		}
		if c.Slices != nil {
			r["mig.mode.current"], r["utilization.gpu"] = "Enabled", "[N/A]"
			if r["remapped_rows.failure"] != "" {
				r["remapped_rows.failure"] = "[N/A]"
			}
		}
		rows = append(rows, c.amend(r))
	}
	return rows
}

func remappingRows(cards []indexed) (rows []row) {
	for _, c := range cards {
		rows = append(rows, c.amend(row{"gpu_uuid": c.UUID, "remapped_rows.failure": "0"}))
	}
	return rows
}

func processRows(cards []indexed) (rows []row) {
	for _, c := range cards {
		for _, p := range c.processes() {
			rows = append(rows, processRow(c, p))
		}
	}
	return rows
}

func processRow(c indexed, p Process) row {
	memory := strconv.Itoa(p.MiB)
	return c.amend(row{"gpu_uuid": c.UUID, "pid": strconv.Itoa(p.PID), "process_name": p.name(), "used_memory": memory, "used_gpu_memory": memory})
}

func (c Card) amend(r row) row {
	for field, value := range r {
		r[field] = cmp.Or(c.Says[field], value)
	}
	return r
}

// processes returns the card's living processes with those on its slices, which the tool lists under
// the card.
func (c Card) processes() []Process {
	all := living(c.Processes)
	for _, slice := range c.Slices {
		all = append(all, living(slice.Processes)...)
	}
	return all
}

func living(processes []Process) []Process {
	return slices.DeleteFunc(slices.Clone(processes), func(p Process) bool {
		return !p.Outside && errors.Is(syscall.Kill(p.PID, 0), syscall.ESRCH)
	})
}

func held(processes []Process) (mib int) {
	for _, p := range processes {
		mib += p.MiB
	}
	return mib
}

func (p Process) name() string {
	if p.Outside {
		return "[Not Found]"
	}
	return cmp.Or(p.Name, "python")
}

// topology prints the matrix of links. It underlines the header even into a pipe, as the tool does.
func (s State) topology(out io.Writer, cards []indexed) {
	fmt.Fprint(out, "\t\x1b[4m")
	for _, c := range cards {
		fmt.Fprintf(out, "GPU%d\t", c.index)
	}
	fmt.Fprint(out, "NIC0\tCPU Affinity\tNUMA Affinity\tGPU NUMA ID\x1b[0m\n")
	for _, a := range cards {
		fmt.Fprintf(out, "GPU%d\t", a.index)
		for _, b := range cards {
			link := cmp.Or(s.Links[fmt.Sprintf("%d-%d", min(a.index, b.index), max(a.index, b.index))], "SYS")
			if a.index == b.index {
				link = " X "
			}
			fmt.Fprint(out, link, "\t")
		}
		fmt.Fprint(out, "SYS\t0-31,64-95\t0\t\tN/A\n")
	}
	fmt.Fprint(out, "NIC0\t", strings.Repeat("SYS\t", len(cards)), " X \t\t\t\t\n\nLegend:\n\n  X    = Self\n  NV#  = a set of # NVLinks\n\nNIC Legend:\n\n  NIC0: mlx5_0\n\n")
}

// firstInstance is the id of the GPU instance of a card's first slice.
const firstInstance = 7

// describe prints the part of the XML report that is about slices.
func describe(out io.Writer, cards []indexed) {
	fmt.Fprintln(out, `<?xml version="1.0" ?>`+"\n"+`<!DOCTYPE nvidia_smi_log SYSTEM "nvsmi_device_v12.dtd">`+"\n<nvidia_smi_log>")
	for _, c := range cards {
		fmt.Fprintf(out, "<gpu id=\"0000%s\">\n<mig_devices>\n", c.bus())
		var processes strings.Builder
		for i, slice := range c.Slices {
			instance := fmt.Sprintf("<gpu_instance_id>%d</gpu_instance_id><compute_instance_id>0</compute_instance_id>", firstInstance+i)
			fmt.Fprintf(out, "<mig_device><index>%d</index>%s<fb_memory_usage><total>%d MiB</total><used>%d MiB</used></fb_memory_usage></mig_device>\n",
				i, instance, slice.MiB, held(living(slice.Processes)))
			for _, p := range living(slice.Processes) {
				fmt.Fprintf(&processes, "<process_info>%s<pid>%d</pid><type>C</type><process_name>%s</process_name><used_memory>%d MiB</used_memory></process_info>\n",
					instance, p.PID, p.name(), p.MiB)
			}
		}
		fmt.Fprintf(out, "</mig_devices>\n<uuid>%s</uuid>\n<processes>\n%s</processes>\n</gpu>\n", c.UUID, &processes)
	}
	fmt.Fprintln(out, "</nvidia_smi_log>")
}
