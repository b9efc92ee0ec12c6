// Command packing measures how much GPU each placement policy strands on Alibaba's
// trace, by the protocol of "Beware of Fragmentation" (Weng et al., USENIX ATC 2023).
//
//	go run ./internal/sim/packing -data DIR [-plot FILE.svg] [VARIANT...]
//
// DIR holds the trace's CSV files. pack runs through the real core; the other
// policies are here only to be compared with.
package main

import (
	"flag"
	"fmt"
	"log"
	"os"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
)

// firstSeed is where the paper's seeds begin.
const firstSeed = 42

func main() {
	log.SetFlags(0)
	data := flag.String("data", "", "the `folder` of the trace's CSV files")
	seeds := flag.Int("seeds", 10, "runs of the paper's protocol for each variant")
	churnSeeds := flag.Int("churn-seeds", 3, "runs with departures for each variant")
	from := flag.Uint64("first-seed", firstSeed, "the first `seed`")
	only := flag.String("policies", "", "only these `names`, with commas")
	plot := flag.String("plot", "", "draw the first variant's stranded GPU against load in this SVG `file`")
	flag.Parse()

	contenders := slices.DeleteFunc(slices.Clone(policies), func(p contender) bool {
		return *only != "" && !slices.Contains(strings.Split(*only, ","), p.name)
	})
	variants, err := chooseVariants(*data, flag.Args())
	if err != nil {
		log.Fatal(err)
	}
	var rows []row
	for _, variant := range variants {
		t, err := loadTrace(*data, variant)
		if err != nil {
			log.Fatal(err)
		}
		r, err := measure(t, contenders, *from, *seeds, *churnSeeds)
		if err != nil {
			log.Fatalf("%s: %v", variant, err)
		}
		rows = append(rows, r)
	}
	printTable(os.Stdout, contenders, rows)
	if *plot != "" {
		if err := os.WriteFile(*plot, drawPlot(contenders, rows[0]), 0o644); err != nil {
			log.Fatal(err)
		}
	}
}

// row is one variant's means, by contender.
type row struct {
	name   string
	scores []score
}

func measure(t *trace, contenders []contender, from uint64, seeds, churnSeeds int) (row, error) {
	r := row{t.name, make([]score, len(contenders))}
	for i, c := range contenders {
		fills, churns := make([]score, seeds), make([]score, churnSeeds)
		var group errgroup.Group
		group.SetLimit(runtime.GOMAXPROCS(0))
		for s := range fills {
			group.Go(func() (err error) { fills[s], err = fill(t, c.make, from+uint64(s)); return err })
		}
		for s := range churns {
			group.Go(func() (err error) { churns[s].churn, err = churn(t, c.make, from+uint64(s)); return err })
		}
		if err := group.Wait(); err != nil {
			return row{}, fmt.Errorf("%s: %w", c.name, err)
		}
		r.scores[i] = mean(fills)
		r.scores[i].churn = mean(churns).churn
	}
	return r, nil
}
