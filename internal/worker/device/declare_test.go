package device

import (
	"strings"
	"testing"

	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/model/resource"
)

func TestDeclaredDevices(t *testing.T) {
	bareHost(t)
	for flags, want := range map[string]addresses{
		"gpu=4":              {"gpu": {"0", "1", "2", "3"}},
		" GPUs = 1 ":         {"gpu": {"0"}},
		"gpu=0":              {},
		"gpu=3,":             {"gpu": {"3"}},
		"gpu=3, 2":           {"gpu": {"3", "2"}},
		"gpu=GPU-6f1c":       {"gpu": {"GPU-6f1c"}},
		"gpu=4|gpu=1":        {"gpu": {"0"}},
		"gpu=1|fpga=f1,f2":   {"gpu": {"0"}, "fpga": {"f1", "f2"}},
		"nic=0000:3b:00.0,a": {"nic": {"0000:3b:00.0", "a"}},
	} {
		t.Run(flags, func(t *testing.T) {
			wantAddresses(t, discover(t, Options{Declare: strings.Split(flags, "|")}).Capacity, want)
		})
	}
}

func TestDeclaredCPUsAndMemory(t *testing.T) {
	bareHost(t)
	if c := discover(t, Options{Declare: []string{"cpus=1.5", "memory=64G"}}).Capacity; c.CPUs != 3*resource.One/2 || c.Memory != 64<<10 {
		t.Errorf("found %+v", c)
	}
	if c := discover(t, Options{Declare: []string{"cpu=0", "memory=0"}}).Capacity; c.CPUs != 0 || c.Memory != 0 {
		t.Errorf("found %+v", c)
	}
}

func TestBadDeclarations(t *testing.T) {
	bareHost(t)
	for flag, want := range map[string]string{
		"gpu":            "write NAME=VALUE",
		"gpu=":           "write NAME=VALUE",
		"=4":             "not a name",
		"gpu=-1":         "whole number",
		"gpu=0.5":        "whole number",
		"gpu=0-3":        "whole number",
		"gpu=all":        "whole number",
		"gpu=4097":       "0 to 4096",
		"gpu=0,0":        "listed twice",
		"gpu=0,,1":       "is empty",
		"gpu=0 1":        "only commas",
		"gpu=4,cpus=16":  "of its own",
		"memory=64":      "no unit",
		"cpus=many":      "not an amount",
		"cpus=9000000":   "0 to 100000 CPUs",
		"nvidia.com/x=1": "not a name",
		"mem=64G":        `did you mean "memory"?`,
		"cores=8":        `did you mean "cpus"?`,
		"gpu_memory=16G": "cannot be declared",
		"GPU-model=A100": "cannot be declared",
	} {
		t.Run(flag, func(t *testing.T) {
			_, err := Discover(t.Context(), Options{Declare: []string{flag}})
			expect.Error(t, err, want)
		})
	}
}

func TestDeclarationSkipsTheScript(t *testing.T) {
	bareHost(t)
	writeScript(t, "gpu.sh", "exit 1")
	conf := gpuConf("amount=2", "discoveryScript=gpu.sh")
	wantAddresses(t, discover(t, Options{Conf: conf, Declare: []string{"gpu=2"}}).Capacity, addresses{"gpu": {"0", "1"}})
	wantAddresses(t, discover(t, Options{Conf: conf, Declare: []string{"gpu=0"}}).Capacity, addresses{})
	_, err := Discover(t.Context(), Options{Conf: conf, Declare: []string{"gpu=1"}})
	expect.Error(t, err, "the amount is 2, but --declare gives 1")
}

func FuzzDeclarations(f *testing.F) {
	for _, seed := range []string{"gpu=4", "fpga=f1, f2,", "cpus=1/3", "memory=4Gi", "gpu=../x"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, flag string) {
		declared, err := parseDeclarations([]string{flag})
		if err != nil {
			return
		}
		for name, list := range declared.addresses {
			devices := At(name, list)
			expect.OK(t, resource.Capacity{Devices: devices}.Validate())
			for _, device := range devices {
				if file := claimFileName(device); strings.ContainsAny(file, "/\x00") || len(file) > 255 {
					t.Errorf("%q is no file name", file)
				}
			}
		}
	})
}
