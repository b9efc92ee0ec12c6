package device

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/compat/spark"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/protocol/taskenv"
	"github.com/allot/allot/internal/worker/device/smitest"
)

// installSMI puts the stand-in on a bare host.
func installSMI(t *testing.T, cards ...smitest.Card) *smitest.Host {
	t.Helper()
	bareHost(t)
	host := smitest.Install(t, cards...)
	t.Setenv("PATH", host.Dir)
	return host
}

// makeFiles writes files, with their folders.
func makeFiles(t *testing.T, files map[string]string) {
	t.Helper()
	for path, text := range files {
		expect.OK(t, os.MkdirAll(filepath.Dir(path), 0o755))
		writeFile(t, path, text)
	}
}

// listInProcfs gives a card a minor number, and a device file if it is to be open.
func listInProcfs(t *testing.T, index int, uuid string, minor int, open bool) {
	t.Helper()
	files := map[string]string{
		"proc/driver/nvidia/gpus/" + smitest.BusID(index) + "/information": fmt.Sprintf(
			"Model: \t\t NVIDIA A100\nIRQ:   \t\t 33\nGPU UUID: \t %s\nBus Location: \t %s\nDevice Minor: \t %d\n", uuid, smitest.BusID(index), minor),
	}
	if open {
		files[fmt.Sprintf("dev/nvidia%d", minor)] = ""
	}
	makeFiles(t, files)
}

func wantEqual[T any](t *testing.T, want, got T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

// shown returns the variables that a task on these addresses gets, beginning as a server's.
func shown(inventory *Inventory, list ...string) []string {
	env := taskenv.Parse([]string{visibleVar + "=" + strings.Join(list, ",")})
	inventory.Show(env, list)
	return env.Entries()
}

func TestNvidiaGPUs(t *testing.T) {
	cards := smitest.Cards(4)
	cards[1].Model, cards[1].Says = "NVIDIA T4", map[string]string{"memory.total": "[N/A]", "mig.mode.current": "[Not Supported]"}
	cards[2].Says = map[string]string{"name": "[Unknown Error]", "memory.total": "[Insufficient Permissions]"}
	cards[3].Model, cards[3].MiB = "Odd, Inc. X", 512
	installSMI(t, cards...).Change(func(s *smitest.State) {
		s.Links = map[string]string{"0-1": "NV12", "2-3": "NV4", "0-2": "PIX", "1-3": "NODE"}
	})
	inventory := discover(t, Options{})
	wantEqual(t, []resource.Device{
		{Name: "gpu", Address: "0", UUID: cards[0].UUID, Model: "NVIDIA A100-SXM4-40GB", Memory: 40960},
		{Name: "gpu", Address: "1", UUID: cards[1].UUID, Model: "NVIDIA T4"},
		{Name: "gpu", Address: "2", UUID: cards[2].UUID, Model: "NVIDIA A100-SXM4-40GB"},
		{Name: "gpu", Address: "3", UUID: cards[3].UUID, Model: "Odd, Inc. X", Memory: 512},
	}, inventory.Capacity.Devices)
	wantEqual(t, []resource.Link{{A: "0", B: "1", Quality: 120}, {A: "0", B: "2", Quality: 4}, {A: "1", B: "3", Quality: 1}, {A: "2", B: "3", Quality: 40}}, inventory.Capacity.Links)
	wantEqual(t, []string{visibleVar + "=1,3"}, shown(inventory, "1", "3"))
	wantWarning(t, inventory, "")

	t.Setenv(visibleVar, "3,2")
	wantEqual(t, []resource.Link{{A: "2", B: "3", Quality: 40}}, discover(t, Options{}).Capacity.Links)
}

func TestListedGPUsAreIdentified(t *testing.T) {
	cards := smitest.Cards(3)
	installSMI(t, cards...).Change(func(s *smitest.State) { s.Links = map[string]string{"1-2": "NV2"} })
	inventory := discover(t, Options{Declare: []string{"gpu=2,GPU-a1,GPU-a2,7"}})
	wantEqual(t, []resource.Device{
		{Name: "gpu", Address: "2", UUID: cards[2].UUID, Model: cards[2].Model, Memory: 40960},
		{Name: "gpu", Address: "GPU-a1", UUID: cards[1].UUID, Model: cards[1].Model, Memory: 40960},
		{Name: "gpu", Address: "GPU-a2"},
		{Name: "gpu", Address: "7"},
	}, inventory.Capacity.Devices)
	wantEqual(t, []resource.Link{{A: "GPU-a1", B: "2", Quality: 20}}, inventory.Capacity.Links)

	t.Setenv(visibleVar, "")
	wantEqual(t, At("gpu", []string{"0"}), discover(t, Options{Declare: []string{"gpu=1"}}).Capacity.Devices)
}

func slicedCards() []smitest.Card {
	cards := smitest.Cards(3)
	cards[0].Slices = []smitest.Slice{{UUID: "MIG-aa", Profile: "3g.20gb", MiB: 19968}, {UUID: "MIG-ab", Profile: "1g.5gb+me", MiB: 4864}}
	cards[1].Slices = []smitest.Slice{}
	return cards
}

func TestSlices(t *testing.T) {
	cards := slicedCards()
	installSMI(t, cards...)
	inventory := discover(t, Options{})
	wantEqual(t, []resource.Device{
		{Name: "gpu", Address: "MIG-aa", UUID: "MIG-aa", Model: "NVIDIA A100-SXM4-40GB MIG 3g.20gb", Memory: 19968},
		{Name: "gpu", Address: "MIG-ab", UUID: "MIG-ab", Model: "NVIDIA A100-SXM4-40GB MIG 1g.5gb+me", Memory: 4864},
		{Name: "gpu", Address: "2", UUID: cards[2].UUID, Model: cards[2].Model, Memory: 40960},
	}, inventory.Capacity.Devices)
	wantWarning(t, inventory, "GPU 1 is in MIG mode and has no slices")
	wantEqual(t, []string{visibleVar + "=MIG-ab"}, shown(inventory, "MIG-ab"))
	wantEqual(t, []string{visibleVar + "=" + cards[2].UUID}, shown(inventory, "2"))
	for list, want := range map[string][]string{"MIG-ab": {"MIG-ab"}, "1,0": {"MIG-aa", "MIG-ab"}, "2,MIG-a": {"2"}} {
		t.Setenv(visibleVar, list)
		wantAddresses(t, discover(t, Options{}).Capacity, addresses{"gpu": want})
	}
}

func TestSlicesInOneMemoryDivideIt(t *testing.T) {
	cards := smitest.Cards(1)
	cards[0].Slices = []smitest.Slice{{UUID: "MIG-aa", Profile: "1c.3g.20gb", MiB: 19968}, {UUID: "MIG-ab", Profile: "2c.3g.20gb", MiB: 19968}}
	installSMI(t, cards...)
	w := watch(t, discover(t, Options{}), ClaimOptions{})
	w.want()
	for i, want := range []resource.MiB{6656, 13312} {
		if card := w.last[i]; card.Device.Memory != want || card.Used != Unknown {
			t.Errorf("got %+v, want %s, and no use that may be the other's", card, want)
		}
	}
}

// As in a part of a Slurm node: CUDA counts only the cards that it can open.
func TestOnlyGPUsThatCanBeOpenedAreOffered(t *testing.T) {
	cards := smitest.Cards(4)
	host := installSMI(t, cards...)
	for i, c := range cards {
		listInProcfs(t, i, c.UUID, 3-i, i == 2)
	}
	want := []resource.Device{{Name: "gpu", Address: "0", UUID: cards[2].UUID, Model: cards[2].Model, Memory: 40960}}
	t.Setenv(visibleVar, "0")
	inventory := discover(t, Options{})
	wantEqual(t, want, inventory.Capacity.Devices)
	wantEqual(t, []string{visibleVar + "=0"}, shown(inventory, "0"))
	wantWarning(t, inventory, "may not open")

	// Most drivers hide the others themselves.
	host.Change(func(s *smitest.State) { s.Cards = cards[2:3] })
	wantEqual(t, want, discover(t, Options{}).Capacity.Devices)
}

func TestGPUThatIsLostAtTheStart(t *testing.T) {
	for _, old := range []bool{false, true} {
		t.Run(fmt.Sprint("old driver ", old), func(t *testing.T) {
			cards := smitest.Cards(4)
			host := installSMI(t, cards...)
			host.Change(func(s *smitest.State) { s.Old, s.Cards[2].Lost = old, true })
			inventory := discover(t, Options{})
			wantAddresses(t, inventory.Capacity, addresses{"gpu": {"0", "1", "3"}})
			wantWarning(t, inventory, "Unable to determine the device handle")
			wantEqual(t, resource.Device{Name: "gpu", Address: "3", UUID: cards[3].UUID, Model: cards[3].Model, Memory: 40960}, inventory.Capacity.Devices[2])
			wantEqual(t, []string{visibleVar + "=1"}, shown(inventory, "1"))
			wantEqual(t, []string{visibleVar + "=" + cards[3].UUID}, shown(inventory, "3"))

			w := watch(t, inventory, ClaimOptions{})
			wantAddresses(t, w.claims.Capacity, addresses{"gpu": {"0", "1", "2", "3"}})
			w.want("2: it is lost")
			if !inventory.Partial() || inventory.Again(t.Context()) != nil {
				t.Error("the search is over, or has found more")
			}
			host.Change(func(s *smitest.State) { s.Cards[2].Lost = false })
			inventory = inventory.Again(t.Context())
			wantAddresses(t, inventory.Capacity, addresses{"gpu": {"0", "1", "2", "3"}})
			if inventory.Partial() {
				t.Error("the search goes on")
			}
		})
	}
}

func TestGPUThatSpoilsEveryListingIsLeftOutAlone(t *testing.T) {
	for fault, spoil := range map[string]func(*smitest.Card){
		"1: it is lost": func(c *smitest.Card) {
			c.Fails = "Unable to determine the device handle for GPU0000:1B:00.0: Unknown Error"
		},
		"1: nvidia-smi fails": func(c *smitest.Card) { c.Fails = "Failed to query the device" },
		"1: nvidia-smi hangs": func(c *smitest.Card) { c.Hang = true },
	} {
		t.Run(fault, func(t *testing.T) {
			cards := smitest.Cards(3)
			spoil(&cards[1])
			installSMI(t, cards...)
			for i, c := range cards {
				if cards[1].Hang { // fewer runs, so that a short limit will do
					listInProcfs(t, i, c.UUID, i, true)
				}
			}
			inventory := new(Inventory)
			blamed := func() bool {
				lost := inventory.lost
				return len(lost) == 1 && strings.HasPrefix(lost[0].Device.Address+": "+lost[0].Fault, fault)
			}
			// The limit grows until this machine is quick enough for it.
			for limit := 300 * time.Millisecond; (len(inventory.Capacity.Devices) < 2 || !blamed()) && limit < time.Minute; limit *= 2 {
				var err error
				inventory, err = (&finder{component: spark.Worker, limits: limits{time: limit, outputMiB: 1}}).discover(t.Context(), Options{})
				expect.OK(t, err)
			}
			wantAddresses(t, inventory.Capacity, addresses{"gpu": {"0", "2"}})
			if !blamed() || !inventory.Partial() {
				t.Errorf("the lost are %+v, and the search goes on: %v", inventory.lost, inventory.Partial())
			}
		})
	}
}

func TestBrokenNvidiaSMIIsAWarning(t *testing.T) {
	host := installSMI(t, smitest.Cards(1)...)
	host.Change(func(s *smitest.State) { s.Broken = "NVIDIA-SMI has failed" })
	inventory := discover(t, Options{Declare: []string{"fpga=1", "tpu=1"}})
	wantAddresses(t, inventory.Capacity, addresses{"fpga": {"0"}, "tpu": {"0"}})
	wantWarning(t, inventory, "exit status 9; it printed `NVIDIA-SMI has failed`")
	host.Change(func(s *smitest.State) { s.Broken = "" })
	wantAddresses(t, inventory.Again(t.Context()).Capacity, addresses{"fpga": {"0"}, "gpu": {"0"}, "tpu": {"0"}})
}

func TestHangingNvidiaSMIIsAWarning(t *testing.T) {
	installSMI(t, smitest.Cards(1)...).Change(func(s *smitest.State) { s.Hang = true })
	f := finder{component: spark.Worker, limits: limits{time: 100 * time.Millisecond, outputMiB: 1}}
	inventory, err := f.discover(t.Context(), Options{})
	expect.OK(t, err)
	wantAddresses(t, inventory.Capacity, addresses{})
	wantWarning(t, inventory, "did not finish")
}

func TestLosses(t *testing.T) {
	const start = "Unable to determine the device handle for "
	for text, want := range map[string]loss{
		"GPU 0000:0B:00.0: GPU is lost.  Reboot": {Unknown, "0000:0b:00.0", "GPU is lost.  Reboot"},
		"gpu 0000:08:00.0: Unknown Error\r\n":    {Unknown, "0000:08:00.0", "Unknown Error"},
		"GPU0000:65:00.0: Unknown Error":         {Unknown, "0000:65:00.0", "Unknown Error"},
		"GPU1: 0000:82:00.0: Unknown Error":      {1, "0000:82:00.0", "Unknown Error"},
		"GPU1: Unknown Error":                    {1, "", "Unknown Error"},
		"GPU 00000000:3B:00.0: Unknown Error":    {Unknown, "0000:3b:00.0", "Unknown Error"},
	} {
		if got := parseLosses(start + text); len(got) != 1 || got[0] != want {
			t.Errorf("%q gives %+v, want %+v", text, got, want)
		}
	}
}

func TestWhenNvidiaSMIIsAsked(t *testing.T) {
	installSMI(t, smitest.Cards(2)...)
	for name, c := range map[string]struct {
		options Options
		want    addresses
	}{
		"other devices": {Options{Declare: []string{"fpga=1"}}, addresses{"fpga": {"0"}, "gpu": {"0", "1"}}},
		"only amount":   {Options{Conf: gpuConf("amount=1")}, addresses{"gpu": {"0", "1"}}},
		"amount 0":      {Options{Conf: gpuConf("amount=0")}, addresses{}},
		"declared 0":    {Options{Declare: []string{"gpu=0"}}, addresses{}},
		"listed":        {Options{Conf: gpuConf("addresses=7")}, addresses{"gpu": {"7"}}},
	} {
		t.Run(name, func(t *testing.T) { wantAddresses(t, discover(t, c.options).Capacity, c.want) })
	}
	_, err := Discover(t.Context(), Options{Conf: gpuConf("amount=3")})
	expect.Error(t, err, "the amount is 3, but nvidia-smi gives 2")
}

func TestVisibleDevices(t *testing.T) {
	installSMI(t, smitest.Cards(8)...)
	for list, c := range map[string]struct{ want, warning string }{
		"":                {"", "leaves 0 of this host's 8 GPUs"},
		"8":               {"", `ends at "8"`},
		"-1":              {"", `ends at "-1"`},
		"0,1,8,2,3":       {"0 1", `ends at "8"`},
		"0,1,2,3,0":       {"", "GPU 0 twice"},
		"5, 2":            {"5 2", "leaves 2"},
		"GPU-a3,GPU-a61c": {"3 6", "leaves 2"},
		"GPU-a3,3":        {"", "GPU 3 twice"},
		"1,GPU-a":         {"1", `ends at "GPU-a"`},
		"0,1,2,3,4,5,6,7": {"0 1 2 3 4 5 6 7", ""},
	} {
		t.Run(list, func(t *testing.T) {
			t.Setenv(visibleVar, list)
			inventory := discover(t, Options{})
			if got := strings.Join(addressesIn(inventory.Capacity)["gpu"], " "); got != c.want {
				t.Errorf("found %q, want %q", got, c.want)
			}
			wantWarning(t, inventory, c.warning)
		})
	}
}

func TestVisibleDevicesOfMixedModels(t *testing.T) {
	installSMI(t, smitest.Cards(1)[0], smitest.Card{UUID: "GPU-b", Model: "Tesla T4", MiB: 15360})
	t.Setenv(visibleVar, "1")
	wantWarning(t, discover(t, Options{}), "CUDA may number mixed models otherwise")
}

func TestVisibleDevicesDoNotLimitListedGPUs(t *testing.T) {
	bareHost(t)
	t.Setenv(visibleVar, "1")
	inventory := discover(t, Options{Conf: gpuConf("addresses=0,1")})
	wantAddresses(t, inventory.Capacity, addresses{"gpu": {"0", "1"}})
	wantWarning(t, inventory, "does not limit")
	wantWarning(t, discover(t, Options{Conf: gpuConf("addresses=1")}), "")
}

// FuzzNvidiaSMI gives each parser the same text. Whatever they make of it, a server would take.
func FuzzNvidiaSMI(f *testing.F) {
	f.Add("GPU-a, 0, 00000000:1A:00.0, 40960, Disabled, 8.0, A, B\n[N/A], 1, [N/A], [N/A], [N/A], [N/A], [N/A]\nGPU-a, 2, x, 2000000000, x, x, x", "1,GPU-a")
	f.Add("GPU 0: A100 (UUID: GPU-a)\n  MIG 1g.5gb      Device  0: (UUID: MIG-b)\nUnable to determine the device handle for GPU3: 0000:82:00.0: x", "0,0")
	f.Add("\t\x1b[4mGPU0\tGPU1\tCPU Affinity\x1b[0m\nGPU0\t X \tNV2\t0-3\nGPU1\tNV2\t X \t0-3\n", "")
	f.Add("<nvidia_smi_log><gpu><mig_devices><mig_device><index>0</index></mig_device></mig_devices></gpu></nvidia_smi_log>", "MIG-")
	f.Fuzz(func(t *testing.T, text, list string) {
		t.Setenv("PATH", "")
		answer := reply{programOutput: programOutput{stdout: []byte(text)}}
		answer.rows, _ = parseRows(text, identityQuery.fields)
		n := newNVIDIA(defaultLimits)
		var gpus []gpu
		cards, _ := gather(answer, answer, []reply{{}, answer}, nil)
		for _, c := range cards {
			gpus = append(gpus, n.admit(t.Context(), c, fmt.Sprint(c.index))...)
		}
		selected, _ := selectGPUs(gpus, list)
		for _, some := range [][]gpu{gpus, selected} {
			var capacity resource.Capacity
			for _, g := range some[:min(len(some), resource.MaxNodeDevices)] {
				capacity.Devices = append(capacity.Devices, g.Device)
			}
			expect.OK(t, capacity.Validate())
		}
		for _, link := range parseTopology(text, map[int]string{0: "0", 1: "1"}) {
			if link.A != "0" || link.B != "1" || DescribeLink(link) == "" {
				t.Errorf("the link %+v", link)
			}
		}
		parseSlices([]byte(text))
	})
}
