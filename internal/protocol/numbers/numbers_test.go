package numbers

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/protocol/wire"
)

func record(lines ...string) (r *Recorder, warnings []string) {
	r = NewRecorder(func(warning string) { warnings = append(warnings, warning) })
	for _, line := range lines {
		r.Add([]byte(line + "\n"))
	}
	return r, warnings
}

func describe(values []*allotv1.Value) string {
	var pairs []string
	for _, value := range values {
		pairs = append(pairs, value.Name+"="+string(JSON(value)))
	}
	return strings.Join(pairs, " ")
}

func TestLinesAsProgramsWriteThem(t *testing.T) {
	for _, c := range []struct{ line, values, note string }{
		{`{"loss": 0.31, "step": 200}`, `loss=0.31 step=200`, ""},
		{"\uFEFF{\"a\": 1}\r", `a=1`, ""},
		{"  ", ``, ""},
		{`{"a": NaN, "b": Infinity, "c": -Infinity}`, `a="NaN" b="Infinity" c="-Infinity"`, ""},
		{`{"a": nan, "b": inf, "c": -inf, "inf": "a \" nan"}`, `a="NaN" b="Infinity" c="-Infinity" inf="a \" nan"`, ""},
		{`{"lr": 1e-05, "done": true, "early": false, "val": null}`, `lr=1e-05 done=1 early=0`, ""},
		{`{"val": {"top": {"1": 0.5}}, "phase": "eval"}`, `val.top.1=0.5 phase="eval"`, ""},
		{`{"seed": 12345678901234567891, "id": "007", "big": 1e300}`, `seed="12345678901234567891" id="007" big=1e+300`, ""},
		{`{"a": 1}{"a": 2, "b": 3}`, `a=2 b=3`, ""},
		{`{'loss': 0.31}`, ``, "line 1 of $ALLOT_REPORT was skipped: it is not a JSON object"},
		{`{"a": 1, "b": `, ``, "not a JSON object"},
		{`{"a": 1} and more`, ``, "not a JSON object"},
		{`[1]`, ``, "not a JSON object"},
		{`nan`, ``, "not a JSON object"},
		{`{"a": [1], "b": 2}`, `b=2`, `"a" is a list`},
		{`{"": 1, "b": 2}`, `b=2`, "no name"},
		{`{"` + strings.Repeat("n", MaxNameBytes+1) + `": 1}`, ``, "longer than 128 bytes"},
		{strings.Repeat(`{"a":`, 5000) + "1" + strings.Repeat("}", 5000), ``, "longer than 128 bytes"},
		{`{"a": "` + strings.Repeat("t", MaxTextBytes+1) + `"}`, ``, "longer than 256 bytes"},
		{`{"a": 1` + strings.Repeat(" ", MaxLineBytes) + `}`, ``, "longer than 64 KiB"},
	} {
		r, warnings := record(c.line)
		last := r.Last()
		if describe(last.Values) != c.values || !strings.Contains(last.Note, c.note) || (c.note == "") != (len(warnings) == 0) {
			t.Errorf("%.60s gives %q, the note %q and the warnings %q", c.line, describe(last.Values), last.Note, warnings)
		}
	}
}

func TestPairsComeBackFromTheirLine(t *testing.T) {
	for pair, want := range map[string]string{
		"a=0.31": "a=0.31", "a=.5": "a=0.5", "a=+2": "a=2", "a= 7": "a=7", "a=1E-3": "a=0.001", "a=nan": `a="NaN"`, "a=-inf": `a="-Infinity"`,
		"a=007": `a="007"`, "a=0x10": `a="0x10"`, "a=1_0": `a="1_0"`, "a=1e999": `a="1e999"`, "a=b=\"c\n}": `a="b=\"c\n}"`,
	} {
		value, err := ParsePair(pair)
		expect.OK(t, err)
		r, _ := record(string(Line([]*allotv1.Value{value})))
		expect.Equal(t, pair, describe(r.Last().Values), want)
	}
	for _, pair := range []string{"loss", "loss=", "=1"} {
		if _, err := ParsePair(pair); err == nil {
			t.Errorf("%q was accepted", pair)
		}
	}
}

func TestTheMostThatIsKeptIsValid(t *testing.T) {
	var members []string
	for i := range MaxNames + 1 {
		members = append(members, fmt.Sprintf(`"%0*d": 0.1`, MaxNameBytes, i))
	}
	line := "{" + strings.Join(members, ",") + "}"
	r, warnings := record(slices.Repeat([]string{line}, MaxPoints-1)...)
	all := &wire.Numbers{Last: r.Last(), History: r.History()}
	expect.Equal(t, "names, warnings", []int{len(all.Last.Values), len(warnings)}, []int{MaxNames, maxWarnings})
	if !strings.HasSuffix(all.Last.Note, "limit of 200 names (and 254 more)") || !Valid(all) {
		t.Errorf("the note is %q, and Valid says %v", all.Last.Note, Valid(all))
	}
	all.History.Series[0].Steps = nil
	expect.Equal(t, "a series without steps is valid", Valid(all), false)
}

// train returns the history of an attempt that reports its step as its loss, times a sign.
func train(first, last, sign int) *wire.History {
	r, _ := record()
	for step := first; step <= last; step++ {
		r.Add(fmt.Appendf(nil, `{"loss": %d, "step": %d}`, sign*step, step))
	}
	return r.History()
}

func TestASeriesIsThinnedEvenly(t *testing.T) {
	for _, n := range []int{1, 2, MaxPoints - 1, MaxPoints, MaxPoints + 1, 2*MaxPoints - 2, 2 * MaxPoints, 3001} {
		series := train(1, n, 1).Series[0]
		steps := series.Steps
		if len(steps) > MaxPoints || len(steps) < min(n, MaxPoints/2) || steps[0] != 1 || steps[len(steps)-1] != float64(n) || !slices.Equal(steps, series.Numbers) {
			t.Errorf("%d numbers became %v", n, series)
		}
		for i := 2; i < len(steps)-1; i++ {
			expect.Equal(t, "the gap between steps", steps[i]-steps[i-1], steps[1]-steps[0])
		}
	}
}

func TestAttemptsAddUp(t *testing.T) {
	history := func(lines ...string) *wire.History {
		r, _ := record(lines...)
		return r.History()
	}
	for name, c := range map[string]struct {
		attempts []*wire.History
		want     string
	}{
		"from a checkpoint": {[]*wire.History{train(1, 4, 1), train(3, 5, -1)}, "[1 2 3 4 5] [1 2 -3 -4 -5]"},
		"from the start":    {[]*wire.History{train(1, 4, 1), train(1, 2, -1)}, "[1 2] [-1 -2]"},
		"without steps":     {[]*wire.History{history(`{"a": 7}`, `{"a": 8}`), history(`{"a": 9}`)}, "[1 2 3] [7 8 9]"},
		"with a number before its first step": {
			[]*wire.History{train(1, 4, 1), history(`{"loss": 0}`, `{"step": 4}`, `{"loss": -4}`)}, "[1 2 3 4 4] [1 2 3 0 -4]",
		},
	} {
		series := Join(c.attempts)[0]
		expect.Equal(t, name, fmt.Sprint(series.Steps, series.Numbers), c.want)
	}
	long := Join([]*wire.History{train(1, 200, 1), train(201, 400, 1)})[0]
	expect.Equal(t, "points, first, last", []float64{float64(len(long.Steps)), long.Steps[0], long.Steps[MaxPoints-1]}, []float64{MaxPoints, 1, 400})

	first, _ := record(`{"best": 1, "loss": 2}`)
	second, _ := record(`{"test": 4, "loss": 3}`)
	expect.Equal(t, "values", describe(Overlay(first.Last().Values, second.Last().Values)), "best=1 loss=3 test=4")
}

func FuzzLine(f *testing.F) {
	for _, seed := range []string{`{"a": NaN, "b": {"c": "\ud800"}}`, `{"a": -0.0}{"step": 1e400}`, "{\"\xff\": [", `{"a": 9007199254740993.0}`} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, line []byte) {
		r, _ := record(string(line))
		values := r.Last().Values
		if !Valid(&wire.Numbers{Last: r.Last(), History: r.History()}) || !json.Valid(Line(values)) {
			t.Fatalf("it gives %v", values)
		}
		if again := Line(values); len(again) < MaxLineBytes {
			r, _ = record(string(again))
			expect.Equal(t, "the values of its own line", describe(r.Last().Values), describe(values))
		}
	})
}
