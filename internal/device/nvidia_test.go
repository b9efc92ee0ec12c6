package device

import (
	"strings"
	"testing"

	"github.com/allot/allot/internal/smitest"
)

// installSMI puts the stand-in on a bare host.
func installSMI(t *testing.T, cards ...smitest.Card) *smitest.Host {
	t.Helper()
	bareHost(t)
	host := smitest.Install(t, cards...)
	t.Setenv("PATH", host.Dir)
	return host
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
	wantError(t, err, "the amount is 3, but nvidia-smi gives 2")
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
