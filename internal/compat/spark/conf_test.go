package spark

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/model/resource"
)

func saved(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "saved")
	if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestProperties(t *testing.T) {
	for text, want := range map[string]Conf{
		"":                         {},
		"a 1\nb=2\n c : 3 \t\nd":   {"a": "1", "b": "2", "c": "3", "d": ""},
		"\ufeffa 1\r\nb 2\r\n":     {"a": "1", "b": "2"},
		"\xff\xfea\x00 \x001\x00":  {"a": "1"},
		"a 1\rb 2\r":               {"a": "1", "b": "2"},
		"# a 1\n! b 2\nc 2 # two":  {"c": "2 # two"},
		"a 1\na 2":                 {"a": "2"},
		"a 0,\\\n   1":             {"a": "0,1"},
		"a 0,\\\r\n   1\r\n":       {"a": "0,1"},
		"a.\\\n  b \\\n = 1":       {"a.b": "1"},
		"a \\\n #1\n# c \\\nb 2":   {"a": "#1", "b": "2"},
		"a \\\\\nb \\\n\nc 3":      {"a": `\`, "b": "", "c": "3"},
		`a \r\n `:                  {"a": "\r\n"},
		"a 1\\":                    {"a": "1"},
		`a \u0032`:                 {"a": "2"},
		"a ${HOME}\nb ${b}\nc ${x": {"a": "${HOME}", "b": "${b}", "c": "${x"},
	} {
		got, err := LoadConf(saved(t, text), nil)
		if diff := cmp.Diff(want, got); err != nil || diff != "" {
			t.Errorf("%q: %v (-want +got):\n%s", text, err, diff)
		}
	}
	_, err := LoadConf(saved(t, "a \\\n1\nb \\u12zz"), nil)
	expect.Error(t, err, "saved: not a Java properties file: Line 3")
}

func TestOverrides(t *testing.T) {
	got, err := LoadConf(saved(t, "a 1\nb 1"), []string{"b=2", " b = 3 ", "c=x=y", "d=\n"})
	if diff := cmp.Diff(Conf{"a": "1", "b": "3", "c": "x=y", "d": "\n"}, got); err != nil || diff != "" {
		t.Errorf("%v (-want +got):\n%s", err, diff)
	}
	_, err = LoadConf("", []string{"a"})
	expect.Error(t, err, "KEY=VALUE")
}

func TestBoolRefusesOtherWords(t *testing.T) {
	_, err := Conf{"a": "no"}.Bool("a", true)
	expect.Error(t, err, "write true or false")
}

// executorConf makes keys of NAME.FIELD=VALUE settings.
func executorConf(settings string) Conf {
	conf := confUnder("spark.executor.resource.", settings)
	conf["spark.worker.resource.other.amount"] = "bad"
	return conf
}

func TestRequests(t *testing.T) {
	for settings, want := range map[string]Request{
		"gpu.amount=+2 gpu.discoveryScript=s gpu.vendor=v": {Amount: 2, Script: "s", Vendor: "v"},
		"gpu.amount=-1":                  {},
		"gpu.amount=0 gpu.addresses=0":   {},
		"gpu.count=2":                    {Amount: 2},
		"gpu.count=2 gpu.amount=1":       {Amount: 1},
		"gpu.count=2 gpu.addresses=0,1":  {Amount: 2, Addresses: []string{"0", "1"}},
		"gpu.amount=1 gpu.addresses=0,1": {Amount: 1, Addresses: []string{"0", "1"}},
		"gpu.addresses=3":                {Addresses: []string{"3"}},
	} {
		want.Component, want.Name, want.Spelling = Executor, resource.GPU, "gpu"
		got, err := executorConf(settings).Requests(Executor)
		if diff := cmp.Diff(map[resource.Name]Request{resource.GPU: want}, got); err != nil || diff != "" {
			t.Errorf("%s: %v (-want +got):\n%s", settings, err, diff)
		}
	}
}

func TestBadRequests(t *testing.T) {
	for settings, want := range map[string]string{
		"gpu.count=3 gpu.addresses=0,1": "gpu.count is 3, but spark.executor.resource.gpu.addresses lists 2",
		"gpu.count=0 gpu.addresses=0":   "is 0, but",
		"gpu.addresses=0,0":             "listed twice",
		"gpu.addresses=[0,1]":           "only commas",
		"gpu=2":                         "write spark.executor.resource.gpu.amount",
		"gpu.vendor=v":                  "no amount",
		"gpu.amount=0.5":                "not a whole number",
		"gpu.amount=":                   "not a whole number",
		"gpu.amount=4294967296":         "not a whole number",
		"gpu.amount=1 GPU.amount=1":     "one spelling",
		"cpus.amount=1":                 "not a kind of device",
		"nvidia.com/gpu.amount=1":       "ends at its first dot: write spark.executor.resource.gpu.amount",
	} {
		_, err := executorConf(settings).Requests(Executor)
		expect.Error(t, err, want)
	}
}

func TestMisspelt(t *testing.T) {
	const amount = `did you mean "spark.worker.resource.gpu.amount"?`
	for key, want := range map[string]string{
		"spark.worker.resource.gpu.amout":    amount,
		"spark.worker.resources.gpu.amount":  amount,
		"spark.wroker.resource.gpu.amount":   amount,
		"Spark.Worker.Resource.gpu.Amount":   amount,
		"-Dspark.worker.resource.gpu.amount": amount,
		"spark.worker.resourceFile":          `did you mean "spark.worker.resourcesFile"?`,
		"spark.resources.coordinate.enabled": `did you mean "spark.resources.coordinate.enable"?`,
		"spark.worker.resource.gpu.script":   "NAME.amount and .discoveryScript",
		"spark.worker.resource.gpu.amount":   "",
		"spark.worker.resource.gpu.vendor":   "",
		"spark.driver.resource.gpu.amount":   "",
		"spark.task.resource.gpu.amount":     "",
		"spark.driver.resourcesFile":         "",
		"spark.worker.cleanup.enabled":       "",
	} {
		got := strings.Join(Conf{key: "1"}.Misspelt(Worker), "\n")
		if !strings.Contains(got, want) || (got == "") != (want == "") {
			t.Errorf("%s: got %q, want %q", key, got, want)
		}
	}
}

func FuzzProperties(f *testing.F) {
	f.Add("spark.worker.resource.gpu.amount 2\r\nspark.worker.resource.gpu.addresses=0,\\\n 1")
	f.Add("spark.worker.resource.fpga.count:\\u0031\n# remark")
	f.Fuzz(func(t *testing.T, text string) {
		conf, err := ParseProperties([]byte(text))
		if err != nil {
			return
		}
		conf.Misspelt(Worker)
		requests, _ := conf.Requests(Worker)
		for name, request := range requests {
			if request.Amount < 0 {
				t.Errorf("%s has the amount %d", name, request.Amount)
			}
			capacityOf(t, map[resource.Name][]string{name: request.Addresses})
		}
	})
}
