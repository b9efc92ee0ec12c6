package sim

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/allot/allot/internal/model/resource"
)

// GPUHours is what attempts were given, up to the end of the simulation.
type GPUHours struct {
	ByUser  map[string]float64 `json:"by_user"`
	ByQueue map[string]float64 `json:"by_queue"`
	// Lost is what went on restarts, and on work that a later attempt or another size of gang had to repeat.
	Lost float64 `json:"lost"`
}

// charge adds an attempt that has run until end.
func (h GPUHours) charge(a attempt, end time.Duration) {
	if gpus := a.request.Device(resource.GPU); gpus > 0 {
		hours := gpus.Float() * (end - a.started).Hours()
		h.ByUser[a.job.User] += hours
		h.ByQueue[a.job.Queue] += hours
	}
}

// hoursRows returns a row for each user, with a cell for each summary. There are none for a lone user.
func hoursRows(summaries ...Summary) (rows [][]string) {
	users := map[string]float64{}
	for _, summary := range summaries {
		maps.Copy(users, summary.GPUHours.ByUser)
	}
	if len(users) < 2 {
		return nil
	}
	for _, user := range slices.Sorted(maps.Keys(users)) {
		row := []string{user}
		for _, summary := range summaries {
			row = append(row, fmt.Sprintf("%.1f", summary.GPUHours.ByUser[user]))
		}
		rows = append(rows, row)
	}
	return rows
}
