package device

import (
	"os"
	"path/filepath"
	"strings"
)

// deviceFile is a card as the kernel's driver lists it. Its minor is not its index.
type deviceFile struct{ bus, uuid, minor string }

func deviceFiles() (files []deviceFile) {
	dir := sysPath("proc/driver/nvidia/gpus")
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

// closedPath returns the path of the file if it is known to be closed to this process.
func (f deviceFile) closedPath() string {
	if path := sysPath("dev", "nvidia"+f.minor); f.minor != "" && !mayOpen(path) {
		return path
	}
	return ""
}
