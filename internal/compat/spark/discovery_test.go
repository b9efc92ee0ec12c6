package spark

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/model/resource"
)

// capacityOf fails the test if a node could not offer these addresses.
func capacityOf(t *testing.T, addresses map[resource.Name][]string) resource.Capacity {
	t.Helper()
	var capacity resource.Capacity
	for name, list := range addresses {
		for _, address := range list {
			capacity.Devices = append(capacity.Devices, resource.Device{Name: name, Address: address})
		}
	}
	if err := capacity.Validate(); err != nil {
		t.Fatal(err)
	}
	return capacity
}

func entry(component, rest string) string {
	return `{"id": {"componentName": "` + component + `", "resourceName": "gpu"}` + rest + `}`
}

func TestResourcesFile(t *testing.T) {
	good := entry("spark.worker", `, "addresses": ["0", 1]`)
	for text, want := range map[string]struct{ addresses, warning string }{
		"\ufeff[\r\n" + good + "\r\n]\r\n":                                      {"0 1", ""},
		"[" + good + "] [INFO] done":                                            {"0 1", "text after"},
		"[" + good + "," + entry("spark.driver", `, "addresses": [0, 0]`) + "]": {"0 1", ""},
		"[" + good + "," + entry("spark.wroker", "") + "]":                      {"0 1", "entry 2 is ignored"},
		"[" + entry("spark.driver", "") + "]":                                   {"", "no entry is for spark.worker"},
		"[" + entry("spark.worker", `, "Addresses": ["0"]`) + "]":               {"", `no field "addresses"`},
	} {
		listing, err := LoadResourcesFile(saved(t, text), Worker)
		addresses, warnings := strings.Join(listing.Addresses["gpu"], " "), strings.Join(listing.Warnings, "\n")
		if err != nil || addresses != want.addresses || !strings.Contains(warnings, want.warning) || (warnings == "") != (want.warning == "") {
			t.Errorf("%s: got %q, %q, %v; want %q", text, addresses, warnings, err, want)
		}
	}
}

func TestBadResourcesFiles(t *testing.T) {
	listing := func(addresses string) string { return "[" + entry("spark.worker", `, "addresses": `+addresses) + "]" }
	for text, want := range map[string]string{
		" ":                             "it is empty",
		"[\n\n,]":                       "line 3",
		"[{":                            "unexpected EOF",
		"null":                          "not a list",
		"[null]":                        "entry 1: it is not a JSON object",
		`[{"id": {}}]`:                  `no string "componentName"`,
		listing(`"0,1"`):                `"addresses" is not a list`,
		listing(`["0,1"]`):              "holds a comma",
		listing(`["0\n"]`):              "control character",
		listing(`["0", " 0"]`):          "listed twice",
		listing(`[0]`) + listing(`[1]`): "two JSON values",
		listing("[0" + strings.Repeat(",0", 4096) + "]"): "limit of 4096",
	} {
		_, err := LoadResourcesFile(saved(t, text), Worker)
		expect.Error(t, err, want)
	}
}

func TestFormatScriptOutput(t *testing.T) {
	capacity := capacityOf(t, map[resource.Name][]string{"gpu": {"1", "0"}, "fpga": {"f"}})
	for name, want := range map[string]string{
		"gpu": `{"name":"gpu","addresses":["1","0"]}`,
		"GPU": `{"name":"GPU","addresses":["1","0"]}`,
		"tpu": `{"name":"tpu","addresses":[]}`,
	} {
		if got, err := FormatScriptOutput(name, capacity); err != nil || string(got) != want+"\n" {
			t.Errorf("got %s, %v; want %s", got, err, want)
		}
	}
	_, err := FormatScriptOutput("cpus", capacity)
	expect.Error(t, err, "not a kind of device")
}

func FuzzScriptOutput(f *testing.F) {
	f.Add(scriptShape)
	f.Add(`{"name": "gpu", "addresses": [-1, " <\u00e9"]} done`)
	request := Request{Name: resource.GPU, Spelling: "gpu"}
	f.Fuzz(func(t *testing.T, text string) {
		first, err := ParseScriptOutput([]byte(text), request)
		if err != nil {
			return
		}
		line, err := FormatScriptOutput("gpu", capacityOf(t, first.Addresses))
		if err != nil {
			t.Fatal(err)
		}
		second, err := ParseScriptOutput(line, request)
		if diff := cmp.Diff(first.Addresses, second.Addresses); err != nil || diff != "" {
			t.Errorf("read back: %v\n%s", err, diff)
		}
	})
}

func FuzzResourcesFile(f *testing.F) {
	f.Add(fileShape)
	f.Add("[" + entry("spark.worker", `, "addresses": null`) + "] more")
	f.Fuzz(func(t *testing.T, text string) {
		if listing, err := parseResourcesFile([]byte(text), Worker); err == nil {
			capacityOf(t, listing.Addresses)
		}
	})
}
