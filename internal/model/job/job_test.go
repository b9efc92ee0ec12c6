package job

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"
)

func TestArrayIndices(t *testing.T) {
	for text, want := range map[string][]int{
		"0-3": {0, 1, 2, 3}, "1,3, 5": {1, 3, 5}, "1-8:3%2": {1, 4, 7}, "0-4:2,1-3:2": {0, 2, 4, 1, 3},
	} {
		array, err := ParseArray(text)
		stage := Stage{Sweep: Sweep{Array: array}}
		if err != nil || stage.Tasks() != len(want) {
			t.Fatalf("%s has %d tasks, %v", text, stage.Tasks(), err)
		}
		for ordinal, index := range want {
			if back, ok := stage.Ordinal(index); stage.Index(ordinal) != index || !ok || back != ordinal {
				t.Errorf("%s: task %d has index %d, and index %d is task %d", text, ordinal, stage.Index(ordinal), index, back)
			}
		}
		if _, ok := stage.Ordinal(6); ok {
			t.Errorf("%s has the index 6", text)
		}
	}
	for text, want := range map[string]string{
		"": "not an index", "5-1": "upwards", "1-5:0": "steps", "1-5%0": "at least 1", "1-5,3": "index 3 is there twice", "0-10000000": "10 million",
	} {
		if _, err := ParseArray(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func TestParseDuration(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"0": 0, "90s": 90 * time.Second, "1H 30M": 90 * time.Minute, "1.5d": 36 * time.Hour, "2d1h": 49 * time.Hour,
		"01:30:00": 90 * time.Minute, "2-00:00:01": 48*time.Hour + time.Second,
		"30 min": 30 * time.Minute, "5mins": 5 * time.Minute, "1 Day 2 hours": 26 * time.Hour, "10 seconds": 10 * time.Second,
	} {
		if got, err := ParseDuration(text); got != want || err != nil {
			t.Errorf("ParseDuration(%q) = %v, %v; want %v", text, got, err, want)
		}
	}
	for text, want := range map[string]string{"30": "has no unit", "5:30": "not a time", "1 month": "not a time", "-1s": "not a time", "": "not a time", "99999d": "longest"} {
		if _, err := ParseDuration(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("ParseDuration(%q): got %v, want %q", text, err, want)
		}
	}
}

func TestValidateNamesTheKeyAtFault(t *testing.T) {
	role := Role{Name: "r", Tasks: 1, Resources: DefaultRequest()}
	thousand := slices.Repeat([]string{"x"}, 1000)
	for _, c := range []struct {
		key, message string
		spoil        func(*Stage)
	}{
		{"name", "two stages are named a", func(s *Stage) { s.Name = "a" }},
		{"name", "not a name for a stage", func(s *Stage) { s.Name = "b.1" }},
		{"after", "cycle: b -> b", func(s *Stage) { s.After = []string{"b"} }},
		{"after", "no stage has that name", func(s *Stage) { s.After = []string{"c"} }},
		{"tasks", "10 million", func(s *Stage) { s.Sweep.Count = MaxTasks + 1 }},
		{"matrix", "10 million", func(s *Stage) { s.Sweep.Matrix = []Axis{{"a", thousand}, {"b", thousand}, {"c", thousand}} }},
		{"matrix", "both set ALLOT_PARAM_A_B", func(s *Stage) { s.Sweep.Matrix = []Axis{{"a-b", thousand}, {"A_B", thousand}} }},
		{"each_line", "keep one", func(s *Stage) { s.Sweep = Sweep{Count: 2, Lines: thousand} }},
		{"gang", "10,000", func(s *Stage) { s.Gang, s.Sweep.Count = true, MaxGangMembers+1 }},
		{"roles", "two roles are named r", func(s *Stage) { s.Gang, s.Roles = true, []Role{role, role} }},
		{"env", "1 MiB", func(s *Stage) { s.Env = map[string]string{"A": strings.Repeat("x", MaxEnvironBytes)} }},
		{"backfill", "cannot be preemptible: false", func(s *Stage) { s.Backfill, s.Preemptible = true, false }},
	} {
		spec := Spec{Stages: []Stage{NewStage("a"), NewStage("b")}}
		c.spoil(&spec.Stages[1])
		fault, ok := errors.AsType[*Fault](spec.Validate())
		if !ok || fault.Stage != 1 || fault.Key != c.key || !strings.Contains(fault.Error(), c.message) {
			t.Errorf("got %#v, want %q at %s", fault, c.message, c.key)
		}
	}
}

func FuzzParseArray(f *testing.F) {
	f.Add("0-99:2%10")
	f.Add("3,1-2")
	f.Fuzz(func(t *testing.T, text string) {
		if array, err := ParseArray(text); err == nil {
			if again, err := ParseArray(array.String()); err != nil || !slices.Equal(again.Ranges, array.Ranges) || again.MaxRunning != array.MaxRunning {
				t.Errorf("%q is %v, which reads back as %v, %v", text, array, again, err)
			}
		}
	})
}

func FuzzParseDuration(f *testing.F) {
	f.Add("1d2h3m4.5s")
	f.Add("1-02:03:04")
	f.Fuzz(func(t *testing.T, text string) {
		if d, err := ParseDuration(text); err == nil {
			if again, err := ParseDuration(FormatDuration(d)); again != d || err != nil {
				t.Errorf("%q is %v, which reads back as %v, %v", text, d, again, err)
			}
		}
	})
}
