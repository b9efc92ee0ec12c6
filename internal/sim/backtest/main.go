// Command backtest measures how good the estimates of start times are.
//
//	go run ./internal/sim/backtest [--from TIME] [--to TIME] [--every N] [FLAG...] FILE...
//
// It replays what `allot simulate` would, given the same files and flags. Of the jobs that do not start as they
// are submitted, it takes a sample, and forecasts each from only what a server would know at that moment.
package main

import (
	"context"
	"log"
	"os"

	"github.com/spf13/pflag"

	"github.com/allot/allot/internal/sim/play"
	"github.com/allot/allot/internal/sim/scenario"
)

func main() {
	log.SetFlags(0)
	var s sampling
	pflag.DurationVar(&s.from, "from", 0, "sample the jobs submitted from this `time`")
	pflag.DurationVar(&s.to, "to", play.Horizon, "and before this `time`")
	pflag.IntVar(&s.every, "every", 1, "take one in this `number` of the jobs that wait")
	flags := scenario.BindFlags(pflag.CommandLine)
	pflag.Parse()
	if s.every < 1 {
		log.Fatal("--every must be at least 1")
	}
	input, err := scenario.Load(pflag.Args(), flags)
	if err != nil {
		log.Fatal(err)
	}
	trials, err := replay(context.Background(), input, s)
	if err == nil {
		err = writeScores(os.Stdout, trials)
	}
	if err != nil {
		log.Fatal(err)
	}
}
