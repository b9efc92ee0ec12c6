package forecast

import (
	"cmp"
	"slices"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/state"
)

const (
	// maxFront is how many jobs are played beside those that run.
	maxFront = 2000
	// maxRecords bounds the tasks and attempts that each play must restore.
	maxRecords = 200_000
)

// line is one user's jobs in one queue.
type line struct{ queue, user string }

func lineOf(j *state.JobRecord) line { return line{j.Queue, j.Owner.Name} }

// frontOf returns stored with the jobs that run, and with as many from the front of each line. cut has the
// lines that have lost jobs which could start.
func frontOf(stored state.Stored) (front state.Stored, cut map[line]bool) {
	var waiting []*state.JobRecord
	for i := range stored.Jobs {
		if j := &stored.Jobs[i]; len(j.Attempts) == 0 {
			waiting = append(waiting, &j.JobRecord)
		}
	}
	if len(waiting) <= maxFront {
		return stored, nil
	}
	slices.SortStableFunc(waiting, func(a, b *state.JobRecord) int { return cmp.Compare(b.Priority, a.Priority) })
	place, length := make(map[job.ID]int, len(waiting)), map[line]int{}
	for _, j := range waiting {
		if j.Paused {
			place[j.ID] = len(waiting)
		} else {
			place[j.ID] = length[lineOf(j)]
			length[lineOf(j)]++
		}
	}
	slices.SortStableFunc(waiting, func(a, b *state.JobRecord) int { return cmp.Compare(place[a.ID], place[b.ID]) })
	dropped, cut := map[job.ID]bool{}, map[line]bool{}
	for _, j := range waiting[maxFront:] {
		dropped[j.ID] = true
		cut[lineOf(j)] = cut[lineOf(j)] || !j.Paused
	}

	front = stored
	front.Jobs = nil
	for i := range stored.Jobs {
		j := &stored.Jobs[i]
		if dropped[j.ID] || slices.ContainsFunc(j.Awaits, func(id job.ID) bool { return dropped[id] }) {
			dropped[j.ID] = true
		} else {
			front.Jobs = append(front.Jobs, *j)
		}
	}
	front.Holds = slices.DeleteFunc(slices.Clone(stored.Holds), func(h state.HoldRecord) bool { return dropped[h.Job] })
	return front, cut
}

func tooLarge(stored state.Stored) bool {
	records := 0
	for i := range stored.Jobs {
		j := &stored.Jobs[i]
		records += len(j.Stages) + len(j.Tasks) + len(j.Attempts)
	}
	return records > maxRecords
}
