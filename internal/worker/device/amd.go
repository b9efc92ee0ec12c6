package device

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/protocol/taskenv"
)

const (
	rocrVar = "ROCR_VISIBLE_DEVICES"
	hipVar  = "HIP_VISIBLE_DEVICES"

	kfdDir = "sys/class/kfd/kfd"
	// The kernel's numbers for a GPU's own memory, and for a link between GPUs.
	heapPublic, heapPrivate = 1, 2
	linkXGMI                = 11
)

// amdVariables are the filters that ROCm applies. Each selects from what the one before has left.
var amdVariables = []string{rocrVar, hipVar, visibleVar, "GPU_DEVICE_ORDINAL"}

// amd is the driver of AMD's GPUs, which it knows by the files of the kernel's KFD.
type amd struct {
	variable string             // the variable that shows a task its GPUs
	nodes    map[string]kfdNode // by UUID
	gpus     []gpu
}

type kfdNode struct {
	dir     string // its folder in KFD's topology
	card    string // the folder of its PCI device
	id      string // the number by which the files of KFD's processes name it
	render  string // the name of its render node
	ordinal string
	// partition is set if it is a part of a card. The card's readings then do not describe it.
	partition bool
}

// properties is a KFD file of names and numbers.
type properties map[string]uint64

func readProperties(dir string) properties { return parseProperties(readText(dir, "properties")) }

func parseProperties(text string) properties {
	p := properties{}
	for line := range strings.Lines(text) {
		if fields := strings.Fields(line); len(fields) == 2 {
			p[strings.TrimSuffix(fields[0], ":")], _ = strconv.ParseUint(fields[1], 10, 64)
		}
	}
	return p
}

// numbered returns the entries of a folder that are numbers, in their order.
func numbered(parts ...string) (paths []string) {
	paths, _ = filepath.Glob(filepath.Join(filepath.Join(parts...), "[0-9]*"))
	slices.SortFunc(paths, func(a, b string) int { return cmp.Or(cmp.Compare(len(a), len(b)), cmp.Compare(a, b)) })
	return paths
}

// surveyAMD numbers the GPUs as ROCm does, passing over those that it cannot open.
func surveyAMD(variable string) (found survey) {
	a := &amd{variable: variable, nodes: map[string]kfdNode{}}
	dirs := numbered(sysPath(kfdDir, "topology/nodes"))
	sharing := map[uint64]int{}
	siblings := map[pciDevice][]string{} // for each PCI device, the folders of its render nodes
	for _, dir := range dirs {
		if p := readProperties(dir); p["simd_count"] > 0 {
			sharing[p["unique_id"]]++
			siblings[p.pciDevice()] = append(siblings[p.pciDevice()], renderDevice(p.render()))
		}
	}
	ordinals := map[string]string{} // by the name of the node's folder
	var closed []string
	for _, dir := range dirs {
		p := readProperties(dir) // empty if a device cgroup hides the GPU
		render := p.render()
		if p["simd_count"] == 0 {
			continue
		}
		if shut := slices.DeleteFunc([]string{sysPath("dev/kfd"), sysPath("dev/dri", render)}, mayOpen); len(shut) > 0 {
			closed = append(closed, shut[0])
			continue
		}
		node := kfdNode{dir: dir, render: render, card: renderDevice(render), id: readText(dir, "gpu_id"), ordinal: strconv.Itoa(len(found.gpus))}
		uuid := fmt.Sprintf("%s%016x", cardPrefix, p["unique_id"])
		node.partition = p["unique_id"] != 0 && sharing[p["unique_id"]] > 1 // before Linux 6.18, partitions share an id
		if node.partition || p["unique_id"] == 0 {
			uuid += "-" + render
		}
		if card, divided := dividedCard(siblings[p.pciDevice()]); divided {
			node.card, node.partition = card, true
		}
		a.nodes[uuid], ordinals[filepath.Base(dir)] = node, node.ordinal
		found.gpus = append(found.gpus, gpu{
			Device:  resource.Device{Name: resource.GPU, Address: node.ordinal, UUID: uuid, Model: node.model(p), Memory: node.memory()},
			ordinal: node.ordinal, card: uuid, integrated: p.integrated(),
		})
	}
	if len(closed) > 0 {
		found.warnings = []Warning{closedFiles(slices.Compact(closed))}
	}
	for _, g := range found.gpus {
		for _, link := range numbered(a.nodes[g.UUID].dir, "io_links") {
			p := readProperties(link)
			if to := ordinals[strconv.FormatUint(p["node_to"], 10)]; p["type"] == linkXGMI && to > g.ordinal {
				found.links = append(found.links, resource.Link{A: g.ordinal, B: to, Quality: linkQuality("NV1")})
			}
		}
	}
	found.driver, a.gpus = a, found.gpus
	found.narrow = func() ([]gpu, string) {
		visible, warning := narrowAMD(found.gpus)
		return withoutIntegrated(visible), warning
	}
	return found
}

// withoutIntegrated leaves out built-in graphics if there is a discrete card, beside which ROCm does not support them.
func withoutIntegrated(gpus []gpu) []gpu {
	if discrete := slices.DeleteFunc(slices.Clone(gpus), func(g gpu) bool { return g.integrated }); len(discrete) > 0 {
		return discrete
	}
	return gpus
}

// integratedTargets are the values of gfx_target_version that LLVM's guide to AMDGPU lists as
// APUs. All of gfx115x are too.
var integratedTargets = []uint64{70000, 80001, 90002, 90009, 90012, 100103, 100303, 100305, 100306, 100307, 110003}

func (p properties) integrated() bool {
	target := p["gfx_target_version"]
	return slices.Contains(integratedTargets, target) || target/100 == 1105
}

func (p properties) render() string { return fmt.Sprintf("renderD%d", p["drm_render_minor"]) }

func renderDevice(render string) string { return sysPath("sys/class/drm", render, "device") }

// pciDevice is a PCI address without its function.
type pciDevice struct{ domain, slot uint64 }

// pciDevice returns the node's PCI device. It leaves out the bits of location_id in which the kernel
// numbers a card's partitions.
func (p properties) pciDevice() pciDevice { return pciDevice{p["domain"], p["location_id"] & 0xfff8} }

// dividedCard takes the devices of the render nodes at one PCI address. If they are partitions,
// it returns the one that has the whole card's files, which the others lack.
func dividedCard(devices []string) (card string, divided bool) {
	whole := slices.DeleteFunc(slices.Clone(devices), func(dir string) bool { return readText(dir, "mem_info_vram_used") == "" })
	if len(whole) != 1 || len(devices) == 1 {
		return "", false
	}
	return whole[0], true
}

func (n kfdNode) model(p properties) string {
	target := p["gfx_target_version"]
	architecture := "AMD " + readText(n.dir, "name")
	if target != 0 {
		architecture = fmt.Sprintf("AMD gfx%d%x%x", target/10000, target/100%100, target%100)
	}
	return strings.ToValidUTF8(cmp.Or(readText(n.card, "product_name"), architecture), "?")
}

func (n kfdNode) memory() (total resource.MiB) {
	for _, bank := range numbered(n.dir, "mem_banks") {
		if p := readProperties(bank); p["heap_type"] == heapPublic || p["heap_type"] == heapPrivate {
			total += resource.MiB(p["size_in_bytes"] >> 20)
		}
	}
	return total
}

// narrowAMD applies ROCR's filter, and then the first of the others that is set. A
// list that only repeats ROCR's, as Slurm's and many profiles' do, means the same GPUs.
func narrowAMD(gpus []gpu) (visible []gpu, warning string) {
	visible, warning = keepVisible(gpus, rocrVar)
	lowest, lowestSet := os.LookupEnv(rocrVar)
	for _, variable := range amdVariables[1:] {
		if list, set := os.LookupEnv(variable); set && lowestSet && list == lowest {
			break
		} else if set {
			visible, further := keepVisible(renumber(visible), variable)
			return visible, cmp.Or(further, warning)
		}
	}
	return visible, warning
}

func (a *amd) show(env *taskenv.Env, gpus []resource.Device) {
	ordinals := make([]string, len(gpus))
	for i, d := range gpus {
		ordinals[i] = cmp.Or(a.nodes[d.UUID].ordinal, d.Address)
	}
	a.filter(env, ordinals)
}

// filter sets one variable and removes the others, since ROCm would apply them all.
func (a *amd) filter(env *taskenv.Env, names []string) {
	env.Unset(amdVariables...)
	if len(names) == 0 {
		env.Set(visibleVar, "")
	}
	env.Set(a.variable, strings.Join(names, ","))
}

// mapFiles gives each GPU its render node, by which KFD too decides who may use it.
func (a *amd) mapFiles() *fileMap {
	m := newFileMap()
	for _, g := range a.gpus {
		render := a.nodes[g.UUID].render
		file, err := statFile(sysPath("dev/dri", render))
		m.add(g.UUID, withFiles([]File{file}, graphicsFiles(renderDevice(render))), err)
	}
	return m
}

func (*amd) follow() (stop func(), err error) { return func() {}, nil }

// sample reads only the kernel's files, so it keeps no card open.
func (a *amd) sample(_ context.Context, devices []resource.Device, apart bool) (seen []Card, _ error) {
	processes := numbered(sysPath(kfdDir, "proc"))
	for _, d := range devices {
		node, ok := a.nodes[d.UUID]
		if !ok {
			continue
		}
		c := Card{Device: d, Health: Health{Fault: node.fault()}, Used: Unknown, Utilisation: Unknown, Processes: node.among(processes)}
		if !node.partition {
			c.Used, c.Utilisation = readBytes(node.card, "mem_info_vram_used"), parseNumber(readText(node.card, "gpu_busy_percent"))
		}
		seen = append(seen, c)
	}
	for _, g := range a.gpus {
		if apart || slices.ContainsFunc(devices, func(d resource.Device) bool { return d.UUID == g.UUID }) {
			continue
		}
		if using := a.nodes[g.UUID].among(processes); len(using) > 0 {
			seen = append(seen, Card{Device: g.Device, Used: Unknown, Utilisation: Unknown, Processes: using})
		}
	}
	return seen, nil
}

// among returns those of KFD's processes, given by their folders, that hold memory on n.
func (n kfdNode) among(dirs []string) (processes []Process) {
	for _, dir := range dirs {
		if memory, pid := readBytes(dir, "vram_"+n.id), filepath.Base(dir); memory > 0 {
			processes = append(processes, Process{PID: parseNumber(pid), Name: readText("/proc", pid, "comm"), Memory: memory})
		}
	}
	return processes
}

func (n kfdNode) fault() string {
	if _, err := os.Stat(filepath.Join(n.dir, "properties")); os.IsNotExist(err) {
		return "it is lost: the kernel no longer lists it"
	}
	if count := parseProperties(readText(n.card, "ras/umc_err_count"))["ue"]; count > 0 {
		return fmt.Sprintf("it has had uncorrectable ECC errors (%d)", count)
	}
	return ""
}

func readBytes(parts ...string) resource.MiB {
	bytes, err := strconv.ParseUint(readText(parts...), 10, 64)
	if err != nil {
		return Unknown
	}
	return resource.MiB(bytes >> 20)
}
