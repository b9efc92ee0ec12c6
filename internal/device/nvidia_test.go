package device

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/allot/allot/internal/resource"
	"github.com/allot/allot/internal/spark"
)

// installSMI puts a stand-in nvidia-smi on a bare host. It answers one query.
func installSMI(t *testing.T, answer string, exit int) {
	t.Helper()
	bareHost(t)
	writeFile(t, "answer", answer)
	writeScript(t, nvidiaSMI, fmt.Sprintf(`
		[ "$*" = "--query-gpu=index,uuid,name,memory.total --format=csv,noheader,nounits" ] || exit 2
		cat answer; exit %d`, exit))
}

func a100s(n int) string {
	var answer strings.Builder
	for i := range n {
		fmt.Fprintf(&answer, "%d, GPU-a%[1]d1c2a9e-03b7-d5c4-8f00-5e1b7c9d2a44, NVIDIA A100-SXM4-40GB, 40960\n", i)
	}
	return answer.String()
}

func TestNvidiaGPUs(t *testing.T) {
	installSMI(t, a100s(1)+"1, GPU-b, NVIDIA GB10, [N/A]\r\n2, [N/A], [Unknown Error], [Insufficient Permissions]\n3, GPU-d, Odd, Inc. X, 512\n", 0)
	inventory := discover(t, Options{})
	want := []resource.Device{
		{Name: "gpu", Address: "0", Model: "NVIDIA A100-SXM4-40GB", Memory: 40960},
		{Name: "gpu", Address: "1", Model: "NVIDIA GB10"},
		{Name: "gpu", Address: "2"},
		{Name: "gpu", Address: "3", Model: "Odd, Inc. X", Memory: 512},
	}
	if diff := cmp.Diff(want, inventory.Capacity.Devices); diff != "" {
		t.Errorf("devices (-want +got):\n%s", diff)
	}
	wantWarning(t, inventory, "")
}

func TestBrokenNvidiaSMIIsAWarning(t *testing.T) {
	const lost = "Unable to determine the device handle for GPU0000:65:00.0: Unknown Error\n"
	for name, c := range map[string]struct {
		answer  string
		exit    int
		want    addresses
		warning string
	}{
		"no driver":     {"NVIDIA-SMI has failed\n", 9, addresses{}, "exit status 9; it printed `NVIDIA-SMI has failed`"},
		"one card lost": {a100s(1) + lost + "2, GPU-c, T4, 15360\n", 15, addresses{"gpu": {"0", "2"}}, "Unable to determine"},
		"a remark":      {a100s(1) + "WARNING: infoROM is corrupted\n", 0, addresses{"gpu": {"0"}}, "infoROM"},
	} {
		t.Run(name, func(t *testing.T) {
			installSMI(t, c.answer, c.exit)
			inventory := discover(t, Options{})
			wantAddresses(t, inventory.Capacity, c.want)
			wantWarning(t, inventory, c.warning)
		})
	}
}

func TestHangingNvidiaSMIIsAWarning(t *testing.T) {
	bareHost(t)
	writeScript(t, nvidiaSMI, "sleep 600")
	f := finder{component: spark.Worker, limits: limits{time: 100 * time.Millisecond, outputMiB: 1}}
	inventory, err := f.discover(t.Context(), Options{})
	check(t, err)
	wantAddresses(t, inventory.Capacity, addresses{})
	wantWarning(t, inventory, "did not finish")
}

func TestWhenNvidiaSMIIsAsked(t *testing.T) {
	installSMI(t, a100s(2), 0)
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
	wantError(t, err, "the amount is 3, but nvidia-smi gives 2")
}

func TestVisibleDevices(t *testing.T) {
	installSMI(t, a100s(8), 0)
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
	installSMI(t, a100s(1)+"1, GPU-b, T4, 15360\n", 0)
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

func FuzzCards(f *testing.F) {
	f.Add(a100s(3), "2,GPU-a0")
	f.Add("0, a, [N/A], [N/A]\n00, b, c, 1\nNo devices were found", "0,0")
	f.Fuzz(func(t *testing.T, answer, list string) {
		cards, _ := parseCards(answer)
		selected, _ := selectCards(cards, list)
		for _, some := range [][]card{cards, selected} {
			var capacity resource.Capacity
			for _, c := range some[:min(len(some), resource.MaxNodeDevices)] {
				capacity.Devices = append(capacity.Devices, c.Device)
			}
			check(t, capacity.Validate())
		}
	})
}
