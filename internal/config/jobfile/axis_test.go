package jobfile

import (
	"fmt"
	"strings"
	"testing"

	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/config/yamlkeys/yamltest"
)

var axisValues = map[string][]string{
	"0.1, 0.01,":                   {"0.1", "0.01"},
	"[64,64],[128,128]":            {"[64,64]", "[128,128]"},
	`{"a": [1,2], "b": "]"},(3,4)`: {`{"a": [1,2], "b": "]"}`, "(3,4)"},
	`"a,b",'c,d'," e ",""`:         {"a,b", "c,d", " e ", ""},
	`--tags="a,b",--tags=c`:        {`--tags="a,b"`, "--tags=c"},
	`["a\",b"],x`:                  {`["a\",b"]`, "x"},
	`"a" "b",c`:                    {`"a" "b"`, "c"},
	`it's,5",café's`:               {"it's", `5"`, "café's"},
	"[0,1),[1,2)":                  {"[0,1)", "[1,2)"},
	":),:(":                        {":)", ":("},
	`"`:                            {`"`},
}

func TestBracketsAndQuotesHoldTheirCommas(t *testing.T) {
	for typed, want := range axisValues {
		spec, err := loadJobWith("", "", "--matrix", "x="+typed, "a")
		expect.OK(t, err)
		expect.Equal(t, typed, spec.Stages[0].Sweep.Matrix[0].Values, want)
	}
	for _, typed := range []string{"[64,64],[128,128", `"a,b`} {
		if _, err := loadJobWith("", "", "--matrix", "x="+typed, "a"); !strings.Contains(fmt.Sprint(err), "is never closed") {
			t.Errorf("%s: got %v", typed, err)
		}
	}
}

func TestEmptyValueIsNotDroppedInSilence(t *testing.T) {
	for _, typed := range []string{",--amp", "a,,b", "a, ,b"} {
		if _, err := loadJobWith("", "", "--matrix", "x="+typed, "a"); !strings.Contains(fmt.Sprint(err), "a comma has no value before it") {
			t.Errorf("%s: got %v", typed, err)
		}
	}
}

func FuzzAxisValues(f *testing.F) {
	for typed := range axisValues {
		f.Add(typed)
	}
	f.Fuzz(func(t *testing.T, typed string) {
		values, _ := splitValues(typed)
		rest := typed
		for _, value := range values {
			var found bool
			_, rest, found = strings.Cut(rest, value)
			if !found {
				t.Fatalf("%q gave %q, which are not its parts in order", typed, values)
			}
		}
	})
}

func TestMatrixFlagChangesOnlyTheStagesOfItsAxis(t *testing.T) {
	const pipeline = `
stages:
  - {name: fetch, command: [a], tasks: 4}
  - {name: train, command: [b], matrix: {lr: [1, 2], seed: [1]}}
  - {name: score, command: [c, "{split}"]}
  - {name: report, command: [d]}
`
	var got []string
	for _, stage := range mustLoadJob(t, pipeline, "--matrix", "lr=7,8,9", "--matrix", "split=dev,test").Stages {
		got = append(got, fmt.Sprint(stage.Tasks(), stage.Sweep.Matrix))
	}
	expect.Equal(t, "sweeps", got, []string{"4 []", "3 [{lr [7 8 9]} {seed [1]}]", "2 [{split [dev test]}]", "1 []"})

	_, err := loadJobWith("job.yaml", "", "--matrix", "sead=1,2")
	yamltest.ExpectMistakes(t, err, `--matrix: no stage has the axis sead, or uses {sead}: did you mean "seed"?`)
}
