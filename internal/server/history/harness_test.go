package history

import (
	"log/slog"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/queue"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/server/store"
	"github.com/allot/allot/internal/sim/scenario"
)

func same[T any](t *testing.T, what string, want, got T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateApprox(1e-9, 0), cmpopts.EquateEmpty()); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

// at returns a time that is so many minutes into the past of a test.
func at(minutes float64) time.Time {
	return time.Date(2025, time.March, 1, 0, 0, 0, 0, time.UTC).Add(time.Duration(minutes * float64(time.Minute)))
}

// running stands for the end of what has not ended. It is minute 600 now.
const running, nowMinute = -1, 600

func load(tb testing.TB, text string) *scenario.Scenario {
	tb.Helper()
	loaded, err := scenario.Load([]string{"-"}, &scenario.Flags{Stdin: strings.NewReader(text)})
	if err != nil {
		tb.Fatalf("%v in\n%.5000s", err, text)
	}
	return loaded
}

// past is records that a test makes up, and the store that takes them.
type past struct {
	testing.TB
	state.Ready

	store *store.Store
}

func newPast(tb testing.TB) *past {
	return newPastAt(tb, filepath.Join(tb.TempDir(), "allot.db"))
}

func newPastAt(tb testing.TB, location string) *past {
	database := expect.Value(store.Open(tb.Context(), location, slog.New(slog.DiscardHandler)))
	p := &past{TB: tb, store: expect.Value(database.Lead(tb.Context()))}
	tb.Cleanup(func() { expect.OK(tb, p.store.Resign()); expect.OK(tb, database.Close()) })
	return p
}

// job adds one that is written as in a scenario, and whose tasks have all started.
func (p *past) job(text, leaf string, submitted, ended float64) *state.JobRecord {
	listed := load(p, "jobs: ["+text+"]").Jobs[0]
	record := state.JobRecord{
		ID: job.ID(len(p.Jobs) + 1), Owner: queue.User{Name: listed.User}, Spec: listed.Spec, Queue: leaf, State: job.Running, Submitted: at(submitted),
	}
	if listed.Spec.Priority != nil {
		record.Priority = *listed.Spec.Priority
	}
	if ended != running {
		record.State, record.Ended = job.Succeeded, at(ended)
	}
	for i := range record.Spec.Stages {
		p.Stages = append(p.Stages, state.StageRecord{Job: record.ID, Stage: i, Next: record.Spec.Stages[i].Tasks()})
	}
	p.Jobs = append(p.Jobs, record)
	return &p.Jobs[len(p.Jobs)-1]
}

// ran adds a first attempt to the last job, on GPUs of which it has the given shares.
func (p *past) ran(stage, ordinal int, started, ended float64, shares ...float64) *state.AttemptRecord {
	a := state.AttemptRecord{
		ID: job.AttemptID(len(p.Attempts) + 1), Job: job.ID(len(p.Jobs)), Stage: stage, Ordinal: ordinal, Number: 1,
		Outcome: job.OutcomeRunning, Started: at(started),
	}
	if ended != running {
		a.Outcome, a.Ended = job.OutcomeSucceeded, at(ended)
	}
	for _, share := range shares {
		a.Devices = append(a.Devices, resource.Grant{Name: resource.GPU, Amount: resource.Amount(share * float64(resource.One))})
	}
	p.Attempts = append(p.Attempts, a)
	return &p.Attempts[len(p.Attempts)-1]
}

func (p *past) save() { expect.OK(p, p.store.Save(&p.Ready)) }

func (p *past) walk(period Period, visitor Visitor) (steps int) {
	for walk, more := NewWalk(period, at(nowMinute), visitor), true; more; steps++ {
		expect.OK(p, p.store.View(p.Context(), func(r store.Reader) (err error) {
			more, err = walk.Step(r)
			return err
		}))
	}
	return steps
}
