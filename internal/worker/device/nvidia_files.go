package device

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

const nvidiaProcDir = "proc/driver/nvidia/gpus"

// deviceFile is a card as the kernel's driver lists it. Its minor is not its index.
type deviceFile struct{ bus, uuid, minor string }

func deviceFiles() (files []deviceFile) {
	dir := sysPath(nvidiaProcDir)
	entries, _ := os.ReadDir(dir) // some drivers have none, as under WSL
	for _, entry := range entries {
		f := deviceFile{bus: busID(entry.Name())}
		for line := range strings.Lines(readText(filepath.Join(dir, entry.Name(), "information"))) {
			switch key, value, _ := strings.Cut(line, ":"); {
			case key == "Device Minor":
				f.minor = strings.TrimSpace(value)
			case key == "GPU UUID" && !strings.Contains(value, "?"):
				f.uuid = strings.TrimSpace(value)
			}
		}
		files = append(files, f)
	}
	return files
}

func fileOf(files []deviceFile, c *card) deviceFile {
	for _, f := range files {
		if f.uuid != "" && f.uuid == c.uuid || (f.uuid == "" || c.uuid == "") && f.bus == c.bus {
			return f
		}
	}
	return deviceFile{}
}

// onlineAsNUMA reports whether the card's memory is a NUMA node. Where the kernel's
// driver does not say, as in some containers, the model decides.
func (f deviceFile) onlineAsNUMA(model string) bool {
	for line := range strings.Lines(readText(sysPath(nvidiaProcDir, f.bus, "numa_status"))) {
		if status, ok := strings.CutPrefix(line, "Status:"); ok {
			return strings.TrimSpace(status) == "online"
		}
	}
	return numaModel().MatchString(model)
}

// mayHaveNVIDIA reports false only if the kernel lists the PCI devices, and none is an NVIDIA GPU.
func mayHaveNVIDIA() bool {
	const vendor, displayClass = "0x10de", "0x03"
	devices, _ := filepath.Glob(sysPath("sys/bus/pci/devices/*")) // the pattern is well formed
	return len(devices) == 0 || slices.ContainsFunc(devices, func(dir string) bool {
		return readText(dir, "vendor") == vendor && strings.HasPrefix(readText(dir, "class"), displayClass)
	})
}

// underWSL reports whether GPUs are reached through Windows, which manages their memory. The driver
// then gives no process's use, and its pids may be of another namespace.
func underWSL() bool { return unix.Access(sysPath("dev/dxg"), unix.F_OK) == nil }

// closedPath returns the path of the file if it is known to be closed to this process.
func (f deviceFile) closedPath() string {
	if path := sysPath("dev", "nvidia"+f.minor); f.minor != "" && !mayOpen(path) {
		return path
	}
	return ""
}
