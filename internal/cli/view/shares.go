package view

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strconv"
	"time"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/protocol/report"
)

// Shares is the result of `allot shares`.
type Shares struct {
	HalfLifeSeconds float64    `json:"half_life_s"` // zero if past use does not count
	Standings       []Standing `json:"standings"`

	halfLife time.Duration
}

// Standing is where a queue or a user stands among its siblings.
type Standing struct {
	Partition string        `json:"partition"`
	Queue     string        `json:"queue"`
	User      string        `json:"user,omitempty"`
	Rank      int32         `json:"rank"`
	GPUs      report.Amount `json:"gpus"`
	GPUHours  float64       `json:"gpu_hours"`
	Used      float64       `json:"used"`
	Share     float64       `json:"share"`
	Waiting   bool          `json:"waiting"`
	Excused   bool          `json:"excused"`
}

// NewShares returns the view of the standings.
func NewShares(response *allotv1.ListStandingsResponse) Shares {
	halfLife := response.GetHalfLife().AsDuration()
	return Shares{halfLife.Seconds(), Map(response.GetStandings(), func(s *allotv1.Standing) Standing {
		return Standing{
			s.GetPartition(), s.GetQueue(), s.GetUser(), s.GetRank(), report.Amount(AmountOf(s.GetGpus())),
			s.GetGpuHours(), s.GetUsed(), s.GetShare(), s.GetWaiting(), s.GetExcused(),
		}
	}), halfLife}
}

// WriteText prints the standings as a table.
func (v Shares) WriteText(out io.Writer) error {
	skip := 1 // the column of partitions, unless one has a name
	if slices.ContainsFunc(v.Standings, func(s Standing) bool { return s.Partition != "" }) {
		skip = 0
	}
	table := report.NewTable(out, []string{"PARTITION", "QUEUE", "USER", "RANK", "GPUS", "GPU-HOURS", "USED", "SHARE", "WAITING"}[skip:]...)
	percent := func(part float64) string { return fmt.Sprintf("%.0f%%", 100*part) }
	for _, s := range v.Standings {
		rank, waiting := "-", "-"
		if s.Rank > 0 {
			rank = strconv.Itoa(int(s.Rank))
		}
		if s.Excused {
			waiting = "so long that its history is set aside"
		} else if s.Waiting {
			waiting = "yes"
		}
		table.Row([]string{
			cmp.Or(s.Partition, "-"), BelowRoot(s.Queue), cmp.Or(s.User, "(all)"), rank,
			Brief(resource.Amount(s.GPUs)), BriefHours(s.GPUHours), percent(s.Used), percent(s.Share), waiting,
		}[skip:]...)
	}
	if err := table.Flush(); err != nil {
		return err
	}
	footer := "half_life is off, so past use does not count."
	if v.halfLife > 0 {
		footer = "Past use counts for half after " + job.FormatDuration(v.halfLife) + "."
	}
	_, err := fmt.Fprintf(out, "\n%s\n", footer)
	return err
}

// BriefHours rounds hours to hundredths, for a table.
func BriefHours(hours float64) string {
	if hours > 0 && hours < 0.005 {
		return "<0.01"
	}
	return strconv.FormatFloat(hours, 'f', 2, 64)
}
