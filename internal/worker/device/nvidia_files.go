package device

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/allot/allot/internal/protocol/taskenv"
	"github.com/allot/allot/internal/worker/cgroup"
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

var errNoMinor = errors.New("/" + nvidiaProcDir + " does not give its minor number")

// files returns the card's device files.
func (f deviceFile) files() ([]File, error) {
	if f.minor == "" {
		return nil, errNoMinor
	}
	file, err := statFile(sysPath("dev", "nvidia"+f.minor))
	return append([]File{file}, graphicsFiles(sysPath("sys/bus/pci/devices", f.bus))...), err
}

// mapFiles gives each card its own files, and each slice those of its card and two capabilities.
func (n *nvidia) mapFiles() *fileMap {
	m, listed := newFileMap(), deviceFiles()
	for _, f := range listed {
		files, err := f.files()
		m.add("", files, err)
	}
	var granted capabilities
	if n.sliced {
		granted = readCapabilities()
		for _, name := range []string{"config", "monitor"} { // these reach every slice
			files, err := granted.files(name)
			m.add("", files, err)
		}
	}
	for _, uuid := range slices.Sorted(maps.Keys(n.cards)) {
		c := n.cards[uuid]
		f := fileOf(listed, c)
		files, err := f.files()
		if i := slices.IndexFunc(c.slices, func(s slice) bool { return s.uuid == uuid }); i >= 0 && err == nil {
			var own []File
			instance := fmt.Sprintf("gpu%s/gi%s", f.minor, c.slices[i].instance.GPU)
			own, err = granted.files(instance+"/access", fmt.Sprintf("%s/ci%s/access", instance, c.slices[i].instance.Compute))
			files = append(files, own...)
		}
		m.add(uuid, files, err)
	}
	return m
}

const migMinorsFile = "proc/driver/nvidia-caps/mig-minors"

// capabilities are the devices that give access to MIG's instances. Their files are made on first use,
// so the numbers come from the driver's tables.
type capabilities struct {
	major  int        // or Unknown
	minors properties // by names such as gpu0/gi1/access, where 0 is the card's minor
}

func readCapabilities() capabilities {
	c := capabilities{major: Unknown, minors: parseProperties(readText(sysPath(migMinorsFile)))}
	for line := range strings.Lines(readText(sysPath("proc/devices"))) {
		if major, ok := strings.CutSuffix(strings.TrimSpace(line), " nvidia-caps"); ok {
			c.major = parseNumber(major)
		}
	}
	return c
}

func (c capabilities) files(names ...string) (files []File, _ error) {
	for _, name := range names {
		minor, listed := c.minors[name]
		if !listed || c.major == Unknown {
			return nil, fmt.Errorf("/%s does not list %s", migMinorsFile, name)
		}
		path := sysPath("dev/nvidia-caps", fmt.Sprint("nvidia-cap", minor))
		files = append(files, File{path, cgroup.Device{Major: uint32(c.major), Minor: uint32(minor)}})
	}
	return files, nil
}

func (*nvidia) filter(env *taskenv.Env, names []string) {
	env.Set(visibleVar, strings.Join(names, ","))
}
