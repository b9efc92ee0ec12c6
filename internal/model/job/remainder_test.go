package job

import (
	"errors"
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func init() {
	_ = flag.Set("rapid.seed", "1") // the command line is parsed later, and wins
}

func TestWhatIsLeftKeepsItsNumbersAndParameters(t *testing.T) {
	sweeps := []Sweep{
		{Count: 12},
		{Array: Array{Ranges: []Range{{20, 40, 3}, {1, 5, 1}}, MaxRunning: 2}},
		{Matrix: []Axis{{"a", []string{"1", "2", "3"}}, {"b", []string{"w", "x", "y", "z"}}}},
		{Lines: strings.Split("abcdefghijkl", "")},
		{Columns: []Axis{{"a", strings.Split("abcdefghijkl", "")}}},
	}
	describe := func(s *Stage, match func(int) bool) (tasks []string) {
		for ordinal := range s.Tasks() {
			if back, _ := s.Ordinal(s.Index(ordinal)); match(ordinal) {
				tasks = append(tasks, fmt.Sprint(s.Index(back), s.Sweep.Params(ordinal), s.Sweep.AtOnce()))
			}
		}
		return tasks
	}
	rapid.Check(t, func(t *rapid.T) {
		spec := &Spec{Stages: []Stage{NewStage("main")}}
		spec.Stages[0].Sweep = rapid.SampledFrom(sweeps).Draw(t, "sweep")
		for range 2 { // a rerun can fail in turn
			failed := rapid.SliceOfN(rapid.Bool(), spec.Tasks(), spec.Tasks()).Draw(t, "failed")
			want := describe(&spec.Stages[0], func(ordinal int) bool { return failed[ordinal] })
			rest, err := spec.Remainder(1, func(_, ordinal int) bool { return failed[ordinal] })
			if len(want) == 0 && errors.Is(err, ErrNothingLeft) {
				return
			} else if err != nil || rest.Validate() != nil {
				t.Fatalf("got %+v, %v", rest, err)
			}
			if got := describe(&rest.Stages[0], func(int) bool { return true }); !slices.Equal(got, want) {
				t.Fatalf("got %v, want %v", got, want)
			}
			spec = rest
		}
	})
}

func TestWhatIsLeftOfAPipeline(t *testing.T) {
	stage := func(name string, when When, after ...string) Stage {
		s := NewStage(name)
		s.When, s.After, s.Sweep.Count, s.Gang = when, after, 3, name == "gang"
		return s
	}
	spec := &Spec{Stages: []Stage{
		stage("pick", WhenAlways, "prepare", "sweep"), stage("prepare", WhenSuccess), stage("sweep", WhenAlways, "prepare"),
		stage("gang", WhenSuccess), stage("aside", WhenSuccess, "prepare"),
	}}
	rest, err := spec.Remainder(7, func(stage, ordinal int) bool { return (stage == 2 || stage == 3) && ordinal == 1 })
	if err != nil || rest.Validate() != nil || rest.InputsFrom != 7 {
		t.Fatalf("got %+v, %v", rest, err)
	}
	var got []string
	for _, s := range rest.Stages {
		got = append(got, fmt.Sprint(s.Name, s.After, s.Tasks()))
	}
	if want := []string{"pick[sweep] 3", "sweep[] 1", "gang[] 3"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
