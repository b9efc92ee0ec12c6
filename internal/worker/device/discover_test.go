package device

import (
	"encoding/json"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/compat/spark"
	"github.com/allot/allot/internal/model/resource"
)

type addresses = map[resource.Name][]string

func addressesIn(capacity resource.Capacity) addresses {
	found := addresses{}
	for _, device := range capacity.Devices {
		found[device.Name] = append(found[device.Name], device.Address)
	}
	return found
}

// bareHost hides the host's GPUs and claims, and returns an empty folder that is
// both the working directory and all of PATH.
func bareHost(t *testing.T) string {
	t.Helper()
	dir := t.TempDir()
	t.Chdir(dir)
	t.Setenv("PATH", dir)
	t.Setenv(claimsDirVar, filepath.Join(dir, "claims"))
	t.Setenv(sysrootVar, dir)
	for _, name := range append([]string{"CUDA_DEVICE_ORDER"}, amdVariables...) {
		t.Setenv(name, "")
		expect.OK(t, os.Unsetenv(name))
	}
	return dir
}

func writeFile(t *testing.T, path, text string) {
	t.Helper()
	expect.OK(t, os.WriteFile(path, []byte(text), 0o644))
}

func writeScript(t *testing.T, path, body string) {
	t.Helper()
	expect.OK(t, os.WriteFile(path, []byte("#!/bin/sh\nPATH=/usr/bin:/bin\n"+body+"\n"), 0o755))
}

// wantWarning checks that there is one warning, with part in it, or none if part is empty.
func wantWarning(t *testing.T, inventory *Inventory, part string) {
	t.Helper()
	got := inventory.Warnings
	if len(got) != min(len(part), 1) || len(got) == 1 && !strings.Contains(got[0], part) {
		t.Errorf("warnings are %q, want %q", got, part)
	}
}

func wantAddresses(t *testing.T, capacity resource.Capacity, want addresses) {
	t.Helper()
	if diff := cmp.Diff(want, addressesIn(capacity)); diff != "" {
		t.Errorf("addresses (-want +got):\n%s", diff)
	}
}

func discover(t *testing.T, options Options) *Inventory {
	t.Helper()
	inventory, err := Discover(t.Context(), options)
	expect.OK(t, err)
	return inventory
}

// gpuConf returns --conf values for FIELD=VALUE settings of the worker's GPUs.
func gpuConf(settings ...string) []string {
	conf := make([]string, len(settings))
	for i, setting := range settings {
		conf[i] = "spark.worker.resource.gpu." + setting
	}
	return conf
}

type sparkCase struct {
	Name          string
	Component     spark.Component
	Properties    map[string]string
	ResourcesFile *string `json:"resources_file"`
	Scripts       map[string]struct {
		Stdout, Stderr string
		Exit           json.Number
		Executable     *bool
	}
	Quirk  string
	Expect struct {
		OK        bool
		Cause     string
		Resources addresses
	}
}

// sparkCauses gives allot's words for each cause of failure in Spark.
var sparkCauses = map[string]string{
	"fewer addresses than amount":        "fewer addresses than its amount",
	"script output is not JSON":          "gpu.sh failed: bad output: it is not JSON",
	"script names another resource":      "it names the resource",
	"script not executable":              "gpu.sh: it is not executable",
	"script path does not exist":         "gpu.sh --all: the file does not exist",
	"no file entry and no script":        "no addresses: set spark.worker.resource.gpu.discoveryScript",
	"amount not an integer":              `"2.0", which is not a whole number`,
	"resource named without an amount":   "set spark.worker.resource.gpu.amount",
	"resources file has the wrong shape": `the form is [{"id"`,
	"resources file does not exist":      "absent.json: no such file",
}

// ownResults are the cases where allot differs from Spark, or has more to say.
var ownResults = map[string]struct {
	found            addresses
	warning, refusal string
}{
	"script-noise-after":              {found: addresses{"gpu": {"0", "1"}}, warning: `is ignored: "done"`},
	"file-trailing-text":              {found: addresses{"gpu": {"0", "1"}}, warning: `is ignored: "more"`},
	"old-count-and-addresses":         {found: addresses{"gpu": {"0", "1"}}},
	"old-addresses-with-amount":       {found: addresses{"gpu": {"0", "1"}}},
	"script-two-objects":              {refusal: "two JSON values"},
	"script-duplicates":               {refusal: `"0" is listed twice`},
	"file-duplicates":                 {refusal: `"0" is listed twice`},
	"script-null-address":             {refusal: `"null" is neither a string nor an integer`},
	"script-one-empty-string":         {refusal: `"" is empty`},
	"file-same-resource-twice":        {refusal: "gpu has two entries"},
	"script-float-and-bool-addresses": {refusal: `"1.5" is neither a string nor an integer`},
	"script-nested-address":           {refusal: "is neither a string nor an integer"},
	"script-field-name-case":          {refusal: `it has no string "name"`},
}

func TestSparkCases(t *testing.T) {
	text, err := os.ReadFile("testdata/discovery.json")
	expect.OK(t, err)
	var file struct{ Cases []sparkCase }
	expect.OK(t, json.Unmarshal(text, &file))
	if len(file.Cases) == 0 {
		t.Fatal("no cases")
	}
	for _, c := range file.Cases {
		t.Run(c.Name, func(t *testing.T) {
			want, own := ownResults[c.Name]
			if !own {
				want.found, want.refusal = c.Expect.Resources, sparkCauses[c.Expect.Cause]
				if c.Quirk != "" || !c.Expect.OK && want.refusal == "" {
					t.Fatal("the case needs an entry in ownResults or sparkCauses")
				}
			}
			f := finder{component: spark.Worker, limits: defaultLimits}
			if c.Component != "" {
				f.component = c.Component
			}
			inventory, err := f.discover(t.Context(), c.setUp(t))
			if want.refusal != "" {
				expect.Error(t, err, want.refusal)
				return
			}
			expect.OK(t, err)
			wantAddresses(t, inventory.Capacity, want.found)
			wantWarning(t, inventory, want.warning)
		})
	}
}

func (c sparkCase) setUp(t *testing.T) Options {
	dir := bareHost(t)
	if c.ResourcesFile != nil {
		writeFile(t, "resources.json", *c.ResourcesFile)
	}
	for name, script := range c.Scripts {
		writeFile(t, name+".out", script.Stdout)
		writeFile(t, name+".err", script.Stderr)
		writeScript(t, name+".sh", "cat "+name+".out; cat "+name+".err >&2; exit "+script.Exit.String())
		if script.Executable != nil && !*script.Executable {
			expect.OK(t, os.Chmod(name+".sh", 0o644))
		}
	}
	var properties strings.Builder
	for key, value := range c.Properties {
		properties.WriteString(key + " " + strings.ReplaceAll(value, "$DIR", dir) + "\n")
	}
	writeFile(t, "spark.conf", properties.String())
	return Options{PropertiesFile: "spark.conf"}
}

func resourcesFile(name, list string) string {
	return `[{"id": {"componentName": "spark.worker", "resourceName": "` + name + `"}, "addresses": ` + list + `}]`
}

func TestHostIsFound(t *testing.T) {
	bareHost(t)
	inventory := discover(t, Options{})
	if c := inventory.Capacity; c.CPUs < resource.One || c.CPUs.Wholes() > runtime.NumCPU() || c.Memory < 64 || len(c.Devices) > 0 {
		t.Errorf("found %+v", c)
	}
	wantWarning(t, inventory, "")
}

func TestPrecedence(t *testing.T) {
	bareHost(t)
	for _, name := range []string{"properties", "conf", "flag"} {
		writeFile(t, name+".json", resourcesFile("gpu", `["`+name+`"]`))
	}
	writeScript(t, "gpu.sh", `echo '{"name": "gpu", "addresses": ["script"]}'`)
	writeFile(t, "spark.conf", "spark.worker.resourcesFile properties.json\n")
	var options Options
	for _, step := range []struct {
		add  func()
		want string
	}{
		{func() { options.Conf = gpuConf("amount=1", "discoveryScript=gpu.sh") }, "script"},
		{func() { options.Conf = append(options.Conf, gpuConf("addresses=key")...) }, "key"},
		{func() { options.PropertiesFile = "spark.conf" }, "properties"},
		{func() { options.Conf = append(options.Conf, "spark.worker.resourcesFile=conf.json") }, "conf"},
		{func() { options.ResourcesFile = "flag.json" }, "flag"},
		{func() { options.Declare = []string{"gpu=declared,"} }, "declared"},
	} {
		step.add()
		wantAddresses(t, discover(t, options).Capacity, addresses{"gpu": {step.want}})
	}
}

func TestNamesIgnoreCase(t *testing.T) {
	bareHost(t)
	writeFile(t, "r.json", resourcesFile("FPGA", `["f1"]`))
	writeScript(t, "gpu.sh", `echo '{"name": "GPU", "addresses": [0]}'`)
	inventory := discover(t, Options{ResourcesFile: "r.json", Conf: []string{
		"spark.worker.resource.GPU.amount=1", "spark.worker.resource.GPU.discoveryScript=gpu.sh", "spark.worker.resource.fpga.amount=1",
	}})
	wantAddresses(t, inventory.Capacity, addresses{"gpu": {"0"}, "fpga": {"f1"}})
}

func TestFailureRepeatsWarnings(t *testing.T) {
	bareHost(t)
	_, err := Discover(t.Context(), Options{Conf: gpuConf("amount=1", "discoveryscript=gpu.sh")})
	expect.Error(t, err, "no addresses", `did you mean "spark.worker.resource.gpu.discoveryScript"`)
}
