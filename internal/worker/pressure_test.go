package worker

import (
	"testing"

	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/worker/headroom"
)

func TestBlame(t *testing.T) {
	for name, c := range map[string]struct {
		heldAndAsked [][2]int64
		want         job.AttemptID // counted from 1
	}{
		"the larger of two that named nothing":          {[][2]int64{{300, 0}, {600, 0}}, 2},
		"never one within its request":                  {[][2]int64{{800, 800}, {100, 0}}, 2},
		"one far beyond its request":                    {[][2]int64{{100, 0}, {800, 300}}, 2},
		"the largest of many that are each small":       {[][2]int64{{900, 900}, {20, 0}, {25, 0}, {20, 0}}, 3},
		"nobody for another program's use":              {[][2]int64{{200, 0}, {100, 100}}, 0},
		"nobody whose end would hardly help":            {[][2]int64{{950, 950}, {10, 0}}, 0},
		"nobody if all are within what they were given": {[][2]int64{{500, 500}, {450, 500}}, 0},
	} {
		var usages []usage
		for i, pair := range c.heldAndAsked {
			usages = append(usages, usage{attempt: job.AttemptID(i + 1), used: pair[0], asked: pair[1]})
		}
		var got job.AttemptID
		if culprit := blame(usages, headroom.Level{Used: 980, Limit: 1000}); culprit != nil {
			got = culprit.attempt
		}
		expect.Equal(t, name, got, c.want)
	}
}
