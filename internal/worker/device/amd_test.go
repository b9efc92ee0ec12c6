package device

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/worker/device/smitest"
)

func TestAMDGPUs(t *testing.T) {
	dir := bareHost(t)
	smitest.InstallKFD(t, dir, 4)
	expect.OK(t, os.Remove("dev/dri/renderD129"))
	expect.OK(t, os.Remove("sys/class/drm/renderD131/device/product_name"))
	inventory := discover(t, Options{})
	wantEqual(t, []resource.Device{
		{Name: "gpu", Address: "0", UUID: "GPU-00000000000000a0", Model: "AMD Instinct MI210", Memory: 65520},
		{Name: "gpu", Address: "1", UUID: "GPU-00000000000000a2", Model: "AMD Instinct MI210", Memory: 65520},
		{Name: "gpu", Address: "2", UUID: "GPU-00000000000000a3", Model: "AMD gfx90a", Memory: 65520},
	}, inventory.Capacity.Devices)
	wantEqual(t, []resource.Link{{A: "1", B: "2", Quality: perLane}}, inventory.Capacity.Links)
	wantWarning(t, inventory, "renderD129")

	wantEqual(t, []string{rocrVar + "=1,2"}, shown(inventory, "1", "2"))
	wantEqual(t, []string{visibleVar + "=", rocrVar + "="}, shown(inventory))
	wantEqual(t, []string{hipVar + "=2"}, shown(discover(t, Options{AMDVariable: "hip_visible_devices"}), "2"))
	wantEqual(t, []string{visibleVar + "="}, shown(discover(t, Options{AMDVariable: visibleVar})))
}

func TestAMDFiltersStack(t *testing.T) {
	for variables, want := range map[string]string{
		"ROCR=2,1":                  "2 1",
		"ROCR=GPU-00000000000000a1": "1",
		"ROCR=1,2 HIP=1":            "2",
		"ROCR=1,2 CUDA=0":           "1",
		"ROCR=2 CUDA=2":             "2",
		"HIP=1 CUDA=2":              "1",
		"CUDA=":                     "",
	} {
		t.Run(variables, func(t *testing.T) {
			smitest.InstallKFD(t, bareHost(t), 3)
			for entry := range strings.FieldsSeq(variables) {
				name, value, _ := strings.Cut(entry, "=")
				t.Setenv(name+"_VISIBLE_DEVICES", value)
			}
			wantEqual(t, want, strings.Join(addressesIn(discover(t, Options{}).Capacity)["gpu"], " "))
		})
	}
}

func TestNVIDIAGoesBeforeAMD(t *testing.T) {
	cards := smitest.Cards(1)
	installSMI(t, cards...)
	smitest.InstallKFD(t, ".", 2)
	if got := discover(t, Options{}).Capacity.Devices; len(got) != 1 || got[0].UUID != cards[0].UUID {
		t.Errorf("found %+v", got)
	}
}

func TestAMDHealthAndForeignUse(t *testing.T) {
	smitest.InstallKFD(t, bareHost(t), 3)
	w := watch(t, discover(t, Options{}), ClaimOptions{})
	w.want()
	makeFiles(t, map[string]string{
		fmt.Sprintf("%s/proc/%d/vram_1000", kfdDir, os.Getppid()): fmt.Sprintln(32760 << 20),
		"sys/class/drm/renderD129/device/ras/umc_err_count":       "ue: 3\nce: 9\n",
	})
	expect.OK(t, os.RemoveAll(kfdDir+"/topology/nodes/11"))
	w.want("0: 0.5 by pid", "1: it has had uncorrectable ECC errors (3)", "2: it is lost")
}

func FuzzProperties(f *testing.F) {
	f.Add("simd_count 416\nunique_id 18446744073709551615\nue: 1\n")
	f.Fuzz(func(t *testing.T, text string) {
		for name, value := range parseProperties(text) {
			if !strings.Contains(text, name) || value > 0 && !strings.ContainsAny(text, "123456789") {
				t.Errorf("%s is %d", name, value)
			}
		}
	})
}
