package spark

import (
	"encoding/json"
	"os"
	"strings"
	"testing"

	"github.com/allot/allot/e2e/harness"
)

// sparkSettings is what Spark, or a dry run, makes of some settings.
type sparkSettings struct {
	OK       bool
	Slots    int    `json:"slots_per_executor"`
	Limiting string `json:"limiting_resource"`
	Memory   int    `json:"executor_memory_mib"`
	Overhead int    `json:"memory_overhead_mib"`
}

// TestDryRunsReadSettingsAsSparkDoes compares dry runs with what Spark 4.1.2 did.
func TestDryRunsReadSettingsAsSparkDoes(t *testing.T) {
	differences := map[string]sparkSettings{
		"old-count-spelling":             {OK: true, Slots: 2, Limiting: "gpu"},
		"driver-amount-without-script":   {OK: true, Slots: 8, Limiting: "cpus"},
		"syntax-byte-order-mark":         {OK: true, Slots: 16, Limiting: "cpus"},
		"task-amount--1":                 {},
		"task-amount--0.5":               {},
		"task-amount-NaN":                {},
		"cores-max-below-executor-cores": {},
	}
	s := harness.New(t)
	var file struct {
		Cases []struct {
			Name, Properties string
			Profile          json.RawMessage `json:"task_profile"`
			Expect           sparkSettings
		}
	}
	text, err := os.ReadFile(harness.InProject("internal/compat/spark/testdata/conf.json"))
	s.Check(err)
	s.Check(json.Unmarshal(text, &file))
	for _, c := range file.Cases {
		if c.Profile != nil {
			continue // the package spark tests these
		}
		want, differs := differences[c.Name]
		delete(differences, c.Name)
		if !differs {
			want = c.Expect
		}
		s.Write("case.conf", c.Properties)
		p := s.Start("spark-submit", "--dry-run", "--json", "--properties-file", "case.conf", "app.py")
		if !want.OK {
			p.Exits(1)
			if !strings.Contains(p.Stderr(), "spark.") || p.Stdout() != "" {
				t.Errorf("%s: the refusal names no key: %s", c.Name, p)
			}
			continue
		}
		got := sparkSettings{OK: true}
		s.Check(json.Unmarshal([]byte(p.Exits(0).Stdout()), &got))
		if want.Memory == 0 {
			want.Memory = got.Memory
		}
		if want.Overhead == 0 {
			want.Overhead = got.Overhead
		}
		if got != want {
			t.Errorf("%s: got %+v, want %+v", c.Name, got, want)
		}
	}
	if len(differences) > 0 {
		t.Errorf("no such cases: %v", differences)
	}
	s.AssertNothingRuns()
}
