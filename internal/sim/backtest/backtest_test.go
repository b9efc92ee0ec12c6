package main

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/sim/play"
	"github.com/allot/allot/internal/sim/scenario"
)

func TestTheForecastDoesNotSeeTrueLengths(t *testing.T) {
	trialBehind := func(runs string) *trial {
		path, text := filepath.Join(t.TempDir(), "s.yaml"), `
nodes: [{resources: {gpu: 1}}]
jobs:
  - {name: j, at: 0s, runs: 1h, resources: {gpu: 1}}
  - {name: j, at: 2h, runs: `+runs+`, resources: {gpu: 1}}
  - {name: j, at: 2h10m, runs: 1h, resources: {gpu: 1}}
`
		expect.OK(t, os.WriteFile(path, []byte(text), 0o600))
		trials := expect.Value(replay(t.Context(), expect.Value(scenario.Load([]string{path}, nil)), sampling{to: play.Horizon, every: 1}))
		expect.Equal(t, "trials", len(trials), 1)
		return trials[0]
	}
	usual, long := trialBehind("1h"), trialBehind("9h")
	expect.Equal(t, "the waits", []time.Duration{usual.wait, long.wait}, []time.Duration{50 * time.Minute, 8*time.Hour + 50*time.Minute})
	expect.Equal(t, "the guesses are the same", usual.guesses == long.guesses, true)
	s := scoreOf(0, []*trial{usual, long})
	expect.Equal(t, "early, within, late and near", []int{s.early, s.within, s.late, s.near}, []int{0, 1, 1, 1})
}
