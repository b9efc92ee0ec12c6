package device

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/worker/device/smitest"
)

// These tests are of hosts that differ from a server with discrete cards and a recent driver.

// addKFDNode writes the kernel's files for an AMD GPU, with more properties as given.
func addKFDNode(t *testing.T, n, target int, properties string) {
	t.Helper()
	node := fmt.Sprintf("%s/topology/nodes/%d/", kfdDir, n)
	makeFiles(t, map[string]string{
		"dev/kfd": "", fmt.Sprintf("dev/dri/renderD%d", 127+n): "", node + "gpu_id": fmt.Sprintln(7000 + n),
		node + "properties":             fmt.Sprintf("cpu_cores_count 0\nsimd_count 4\ngfx_target_version %d\ndrm_render_minor %d\n%s", target, 127+n, properties),
		node + "mem_banks/0/properties": "heap_type 1\nsize_in_bytes 25769803776\n",
	})
}

const ryzenGraphics, radeon, mi300 = 100306, 110000, 90402

func TestBuiltInGraphicsDoNotReplaceNVIDIACards(t *testing.T) {
	cards := smitest.Cards(1)
	host := installSMI(t, cards...)
	host.Change(func(s *smitest.State) {
		s.Broken = "NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver."
	})
	addKFDNode(t, 1, ryzenGraphics, "")
	inventory := discover(t, Options{})
	wantAddresses(t, inventory.Capacity, addresses{})
	wantWarning(t, inventory, "NVIDIA-SMI has failed")

	// A host that has the program and no such card does use its graphics.
	makeFiles(t, map[string]string{"sys/bus/pci/devices/0000:0e:00.0/vendor": "0x1002\n", "sys/bus/pci/devices/0000:0e:00.0/class": "0x030000\n"})
	wantAddresses(t, discover(t, Options{}).Capacity, addresses{"gpu": {"0"}})
	makeFiles(t, map[string]string{"sys/bus/pci/devices/0000:01:00.0/vendor": "0x10de\n", "sys/bus/pci/devices/0000:01:00.0/class": "0x030200\n"})
	wantAddresses(t, discover(t, Options{}).Capacity, addresses{})

	host.Change(func(s *smitest.State) { s.Broken = "" })
	if !inventory.Partial() || inventory.Again(t.Context()).Capacity.Devices[0].UUID != cards[0].UUID {
		t.Error("the card was not taken in")
	}
}

func TestBuiltInGraphicsAreLeftOutBesideARadeon(t *testing.T) {
	bareHost(t)
	addKFDNode(t, 1, ryzenGraphics, "location_id 3584\n")
	addKFDNode(t, 2, radeon, "location_id 768\n")
	inventory := discover(t, Options{})
	wantAddresses(t, inventory.Capacity, addresses{"gpu": {"1"}})
	wantEqual(t, []string{rocrVar + "=1"}, shown(inventory, "1")) // ROCm counts both
	t.Setenv(rocrVar, "0")
	wantAddresses(t, discover(t, Options{}).Capacity, addresses{"gpu": {"0"}})
}

func TestPartitionsAreNotChargedForTheirSiblings(t *testing.T) {
	for kernel, step := range map[string]int{"before 6.18": 0, "from 6.18": 1} {
		t.Run(kernel, func(t *testing.T) {
			bareHost(t)
			for i := range 3 {
				addKFDNode(t, 1+i, mi300, fmt.Sprintf("unique_id %d\nlocation_id %d\ndomain 0\n", 5000+step*i, 0x1b00|i))
			}
			addKFDNode(t, 4, mi300, "unique_id 6000\nlocation_id 6912\ndomain 1\n") // a whole card
			makeFiles(t, map[string]string{
				"sys/class/drm/renderD128/device/mem_info_vram_used": "20000000000\n",
				"sys/class/drm/renderD131/device/mem_info_vram_used": "12884901888\n",
			})
			w := watch(t, discover(t, Options{}), ClaimOptions{})
			w.want("3: 0.5 by a display")
			makeFiles(t, map[string]string{"sys/class/drm/renderD128/device/ras/umc_err_count": "ue: 1\nce: 0\n"})
			w.want("0: it has had", "1: it has had", "2: it has had", "3: 0.5")
		})
	}
}

func TestPageCacheIsNotForeignUse(t *testing.T) {
	cards := smitest.Cards(3)
	cards[0].Model, cards[2].Model = "NVIDIA GH200 480GB", "NVIDIA GB200"
	for i := range cards {
		cards[i].Unlisted = 10240
	}
	host := installSMI(t, cards...)
	for i, status := range map[int]string{1: "Node:      1\nStatus:    online\n", 2: "Node:      -1\nStatus:    disabled\n"} {
		listInProcfs(t, i, cards[i].UUID, i, true)
		makeFiles(t, map[string]string{filepath.Join(nvidiaProcDir, smitest.BusID(i), "numa_status"): status})
	}
	w := watch(t, discover(t, Options{}), ClaimOptions{})
	w.want("2: 0.25 by a display")
	host.Change(func(s *smitest.State) { s.Cards[0].Processes = []smitest.Process{{PID: os.Getppid(), MiB: 20480}} })
	w.want("0: 0.5 by pid", "2: 0.25")
}

func TestUnifiedMemoryIsTheSystems(t *testing.T) {
	cards := smitest.Cards(1)
	cards[0].Model, cards[0].Says = "NVIDIA GB10", map[string]string{"memory.total": "[N/A]", "memory.used": "[N/A]", uncorrectedField: "[N/A]"}
	cards[0].Processes = []smitest.Process{{PID: os.Getppid(), MiB: 600}}
	installSMI(t, cards...)
	inventory := discover(t, Options{})
	memory, err := hostMemory()
	expect.OK(t, err)
	card := inventory.Capacity.Devices[0]
	wantEqual(t, memory, card.Memory)
	w := watch(t, inventory, ClaimOptions{})
	w.want(fmt.Sprintf("0: %s by pid", foreignUse{total: 600}.share(card)))
}

func TestWSL(t *testing.T) {
	cards := smitest.Cards(1)
	// Xwayland's pid is of another namespace, and may by chance be a task's here.
	cards[0].Processes, cards[0].Says = []smitest.Process{{PID: os.Getpid(), Name: "/Xwayland"}}, map[string]string{"used_memory": "[N/A]"}
	host := installSMI(t, cards...)
	makeFiles(t, map[string]string{"dev/dxg": "", "usr/lib/wsl/README": ""})
	expect.OK(t, os.Symlink(host.Dir, "usr/lib/wsl/lib"))
	t.Setenv("PATH", "/nonexistent") // as under systemd or sudo
	w := watch(t, discover(t, Options{}), ClaimOptions{})
	expect.OK(t, w.begin(1, resource.One/2, 0))
	host.Change(func(s *smitest.State) { s.Cards[0].Unlisted = 20000 })
	w.want()
	if card := w.last[0]; !card.Hidden || len(card.Processes) > 0 {
		t.Errorf("got %+v", card)
	}
}

func TestDriversWithoutARecoveryAction(t *testing.T) {
	says := []map[string]string{
		{resetField: "Yes"},
		{drainField: "Yes"},
		{uncorrectedField: "1"}, // contained
		{uncorrectedField: "1", retiringField: "Yes", drainField: "[N/A]"},
		{uncorrectedField: "1", resetField: "[N/A]", drainField: "[N/A]"},
		{remapField: "1"},
		{resetField: "[N/A]", drainField: "[N/A]", uncorrectedField: "[N/A]", remapField: "[N/A]"},
	}
	cards := smitest.Cards(len(says))
	for i := range cards {
		cards[i].Says = says[i]
	}
	installSMI(t, cards...).Change(func(s *smitest.State) { s.R535 = true })
	watch(t, discover(t, Options{}), ClaimOptions{}).want(
		"0: the driver says that it needs a reset", "1: drain: the driver's", "3: drain: it has had", "4: it has had", "5: it has faulty memory")
}

func TestAnyForeignProcessFillsAnExclusiveCard(t *testing.T) {
	cards := smitest.Cards(1)
	cards[0].Processes, cards[0].Says = []smitest.Process{{PID: os.Getppid(), MiB: 300}}, map[string]string{modeField: exclusiveMode}
	installSMI(t, cards...)
	watch(t, discover(t, Options{}), ClaimOptions{}).want("0: 1 by pid")
}

func TestDiagnose(t *testing.T) {
	cards := smitest.Cards(2)
	cards[1].Recovery, cards[1].Says = "Drain P2P", map[string]string{modeField: exclusiveMode, "persistence_mode": "[N/A]", "compute_cap": "6.1"}
	installSMI(t, cards...)
	d := Diagnose(t.Context())
	expect.Error(t, d.KernelLog, "dev/kmsg")
	got := []string{d.Vendor, d.DriverVersion}
	inventory := discover(t, Options{})
	for _, c := range d.Cards {
		got = append(got, fmt.Sprintf("%s/%s/%t/%t", c.ComputeMode, c.PersistenceMode, c.Drain != "", inventory.PreVolta(c.Device)))
	}
	wantEqual(t, "NVIDIA 590.48.01 Default/Enabled/false/false Exclusive_Process//true/true", strings.Join(got, " "))
}

func TestEachWarningHasItsOwnFix(t *testing.T) {
	cards := smitest.Cards(2)
	cards[1].Slices = []smitest.Slice{}
	host := installSMI(t, cards...)
	wantFixes := func(want ...string) {
		t.Helper()
		got := Diagnose(t.Context()).Warnings
		if !slices.EqualFunc(got, want, func(w Warning, words string) bool { return strings.Contains(w.Fix, words) }) {
			t.Errorf("got %q, want fixes with %q", got, want)
		}
	}
	t.Setenv(visibleVar, "")
	wantFixes("-i 1 -mig 0", "unset the variable")
	t.Setenv(visibleVar, "0")
	listInProcfs(t, 0, cards[0].UUID, 0, true)
	listInProcfs(t, 1, cards[1].UUID, 1, false)
	wantFixes("usermod")
	host.Change(func(s *smitest.State) { s.Broken = "Failed to initialize NVML: Driver/library version mismatch" })
	wantFixes("reboot")
}
