package smitest

import (
	"fmt"
	"io"
	"os"
	"strings"
)

// Capture is a real machine's output, in a file as nvidia_gpu_exporter's project records it:
// sections that each have a title and a command between two lines of #.
type Capture struct {
	Path  string
	Phase string // "idle" or "load"
	// PIDs replaces the pids of its processes, so that they can be a test's own.
	PIDs map[string]int
}

// section returns what was printed under a title that begins as given.
func (c Capture) section(title string) string {
	text, _ := os.ReadFile(c.Path) // a missing file has no sections
	rule := strings.Repeat("#", 80) + "\n"
	_, rest, _ := strings.Cut(strings.ReplaceAll(string(text), "\r\n", "\n"), rule+"# "+title)
	_, rest, _ = strings.Cut(rest, rule)
	body, _, _ := strings.Cut(rest, rule)
	return strings.TrimRight(body, "\n") + "\n"
}

// Table returns the fields and rows of a query, such as "query-gpu", as they are printed without units.
func (c Capture) Table(query string) (fields []string, rows []map[string]string) {
	lines := strings.Split(strings.TrimSpace(c.section(c.Phase+" :: "+query+" (")), "\n")
	var units []string
	for heading := range strings.SplitSeq(lines[0], ", ") {
		field, unit, _ := strings.Cut(heading, " [")
		fields, units = append(fields, field), append(units, " "+strings.TrimSuffix(unit, "]"))
	}
	for _, line := range lines[1:] {
		r := row{}
		for i, value := range strings.SplitN(line, ", ", len(fields)) {
			r[fields[i]] = strings.TrimSuffix(value, units[i])
		}
		rows = append(rows, r)
	}
	return fields, rows
}

// answer replays a command. The captures have no XML report, so that is refused.
func (c Capture) answer(out io.Writer, query string) int {
	switch kind, asked, _ := strings.Cut(query, "="); kind {
	case "-L":
		fmt.Fprint(out, c.unmasked(c.section("capabilities :: list (-L)")))
	case "topo -m":
		fmt.Fprint(out, c.section("capabilities :: topo -m"))
	case "--query-gpu", "--query-compute-apps":
		fields, rows := c.Table(strings.TrimPrefix(kind, "--"))
		valid := row{}
		for _, field := range fields {
			valid[field] = ""
		}
		for _, r := range rows {
			if pid, ok := c.PIDs[r["pid"]]; ok {
				r["pid"] = fmt.Sprint(pid)
			}
		}
		return table(out, strings.Replace(asked, "used_memory", "used_gpu_memory", 1), rows, valid) // the manual gives both names
	default:
		return exitInvalid
	}
	return 0
}

// unmasked gives each slice a UUID of its own, where the capture has zeroed them all.
func (Capture) unmasked(listing string) string {
	const masked = "MIG-00000000-"
	for i := 1; strings.Contains(listing, masked); i++ {
		listing = strings.Replace(listing, masked, fmt.Sprintf("MIG-%08d-", i), 1)
	}
	return listing
}
