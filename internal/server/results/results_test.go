package results

import (
	"bytes"
	"fmt"
	"log/slog"
	"path/filepath"
	"strings"
	"testing"
	"time"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/protocol/numbers"
	"github.com/allot/allot/internal/protocol/wire"
	"github.com/allot/allot/internal/server/live"
	"github.com/allot/allot/internal/server/store"
)

// sweep is a stored job with a stage "fit" over lr, and a stage "pick" that waits for it.
type sweep struct {
	t     *testing.T
	store *store.Store
	live  *live.Attempts
	last  job.AttemptID
}

var began = time.Unix(1_000_000, 0)

func newSweep(t *testing.T, in job.State, started int, rates ...string) *sweep {
	database, err := store.Open(t.Context(), filepath.Join(t.TempDir(), "db"), slog.New(slog.DiscardHandler))
	expect.OK(t, err)
	s := &sweep{t: t, store: expect.Value(database.Lead(t.Context())), live: live.NewAttempts(nil)}
	t.Cleanup(func() { expect.OK(t, s.store.Resign()); expect.OK(t, database.Close()) })
	fit, pick := job.NewStage("fit"), job.NewStage("pick")
	fit.Command, pick.Command, fit.Sweep.Matrix = []string{"true"}, []string{"true"}, []job.Axis{{Name: "lr", Values: rates}}
	s.save(state.Ready{
		Jobs:   []state.JobRecord{{ID: 1, State: in, Spec: &job.Spec{Stages: []job.Stage{fit, pick}}}},
		Stages: []state.StageRecord{{Job: 1, Next: started}, {Job: 1, Stage: 1}},
	})
	return s
}

// save does what the server's loop does with a batch.
func (s *sweep) save(ready state.Ready) {
	expect.OK(s.t, s.store.AddNumbers(s.live.TakeNumbers(ready.Attempts)))
	expect.OK(s.t, s.store.Save(&ready))
	s.live.Update(ready.Attempts)
}

// start begins an attempt, whose worker then sends a line's values and, if asked, their history.
func (s *sweep) start(ordinal, number int, line string, withHistory bool) state.AttemptRecord {
	s.last++
	record := state.AttemptRecord{ID: s.last, Job: 1, Ordinal: ordinal, Number: number, Outcome: job.OutcomeRunning, Started: began}
	record.Node = "n"
	s.save(state.Ready{Attempts: []state.AttemptRecord{record}})
	s.report("n", record.ID, line, withHistory)
	return record
}

func (s *sweep) report(node string, id job.AttemptID, line string, withHistory bool) {
	recorder := numbers.NewRecorder(func(string) {})
	recorder.Add([]byte(line))
	message := &wire.Numbers{Attempt: int64(id), Last: recorder.Last()}
	if withHistory {
		message.History = recorder.History()
	}
	s.live.SetNumbers(node, []*wire.Numbers{message})
}

func (s *sweep) end(record state.AttemptRecord, outcome job.Outcome, code int, tasks ...state.TaskRecord) {
	record.Outcome, record.ExitCode, record.Ended = outcome, &code, began.Add(time.Second)
	s.save(state.Ready{Attempts: []state.AttemptRecord{record}, Tasks: tasks})
}

func (s *sweep) table(stages ...string) *Table {
	table, err := Read(s.store.Reader, s.live, 1, stages)
	expect.OK(s.t, err)
	return table
}

func TestEachTaskHasARow(t *testing.T) {
	s := newSweep(t, job.Running, 3, "0.1", "0.2", "0.3", "0.4")
	s.end(s.start(0, 1, `{"best": 1, "loss": 9}`, false), job.OutcomeLost, 0)
	s.end(s.start(0, 2, `{"loss": NaN}`, true), job.OutcomeSucceeded, 0)
	s.end(s.start(1, 1, `oops`, true), job.OutcomeFailed, 3, state.TaskRecord{Job: 1, Ordinal: 1, State: job.Failed})
	s.end(s.start(2, 1, `{"phase": "a"}`, true), job.OutcomeEvicted, 143, state.TaskRecord{Job: 1, Ordinal: 2, State: job.Waiting})
	var text bytes.Buffer
	expect.OK(t, s.table().WriteJSON(&text))
	expect.Equal(t, "the table", text.String(), `[
  {"stage":"fit","task":0,"params":{"lr":"0.1"},"state":"succeeded","exit_code":0,"time_s":2,"values":{"best":1,"loss":"NaN"}},
  {"stage":"fit","task":1,"params":{"lr":"0.2"},"state":"failed","exit_code":3,"time_s":1,"values":{},"note":"line 1 of $ALLOT_REPORT was skipped: it is not a JSON object on one line, such as {\"loss\": 0.31}"},
  {"stage":"fit","task":2,"params":{"lr":"0.3"},"state":"waiting","exit_code":null,"time_s":1,"values":{"phase":"a"}},
  {"stage":"fit","task":3,"params":{"lr":"0.4"},"state":"waiting","exit_code":null,"time_s":null,"values":{}},
  {"stage":"pick","task":0,"params":{},"state":"waiting","exit_code":null,"time_s":null,"values":{}}
]
`)
	expect.Equal(t, "rows of pick", s.table("pick").Len(), 1)
	expect.Error(t, expect.ErrorOf(Read(s.store.Reader, s.live, 1, []string{"pikc"})), `did you mean "pick"`)
}

func TestARunningTaskIsLiveAndOutlastsTheTerm(t *testing.T) {
	s := newSweep(t, job.Running, 1, "0.1")
	shown := func() (text string) {
		for row := range s.table().Rows(0, 1) {
			text = fmt.Sprint(row.State, " ", row.Values[0].Number)
		}
		return text
	}
	id := s.start(0, 1, `{"loss": 3}`, true).ID
	s.save(state.Ready{})
	s.report("n", id, `{"loss": 2}`, false)
	s.report("another", id, `{"loss": 1}`, true)
	s.save(state.Ready{})
	expect.Equal(t, "live", shown(), "STATE_RUNNING 2")
	s.live = live.NewAttempts(nil)
	expect.Equal(t, "in the next term", shown(), "STATE_RUNNING 3")
}

func TestSort(t *testing.T) {
	s := newSweep(t, job.Failed, 6, "10", "9", "1e-4", "b10", "b9", "0.01", "10")
	for ordinal, line := range []string{`{"loss": NaN}`, `{"loss": 2, "lr": 5}`, `{}`, `{"loss": -Infinity}`, `{"loss": "n/a"}`, `{"loss": 10}`} {
		s.end(s.start(ordinal, 1, line, true), job.OutcomeSucceeded, 0)
	}
	order := func(offset, limit int, keys string) (tasks []int64) {
		table := expect.Value(s.table("fit").Arrange(Arrangement{Sort: strings.Split(keys, ",")}))
		for row := range table.Rows(offset, limit) {
			tasks = append(tasks, row.Task)
		}
		return tasks
	}
	for keys, want := range map[string][]int64{
		"loss": {3, 1, 5, 4, 0, 2, 6}, "-loss": {5, 1, 3, 4, 0, 2, 6},
		"lr": {2, 5, 1, 0, 6, 4, 3}, "-params.lr,-task": {6, 0, 1, 5, 2, 3, 4}, "values.lr": {1, 0, 2, 3, 4, 5, 6},
		"-state": {6, 0, 1, 2, 3, 4, 5}, "-time": {0, 1, 2, 3, 4, 5, 6},
	} {
		expect.Equal(t, keys, order(0, 100, keys), want)
	}
	expect.Equal(t, "a page", order(1, 2, "loss"), []int64{1, 5})
	expect.Error(t, expect.ErrorOf(s.table().Arrange(Arrangement{Sort: []string{"los"}})), `did you mean "loss"`)

	running := newSweep(t, job.Running, 0, "1").table()
	expect.Equal(t, "unknown keys", expect.Value(running.Arrange(Arrangement{Sort: []string{"-loss"}})).Header().UnknownKeys, []string{"loss"})
	expect.Equal(t, "those of the shared table", len(running.Header().UnknownKeys), 0)
}

func TestRowsAreChosenByState(t *testing.T) {
	s := newSweep(t, job.Running, 3, "1", "2", "3", "4")
	s.end(s.start(0, 1, `{"task": 9}`, false), job.OutcomeFailed, 3, state.TaskRecord{Job: 1, Ordinal: 0, State: job.Failed})
	s.end(s.start(1, 1, `{"task": 8}`, false), job.OutcomeSucceeded, 0)
	s.end(s.start(2, 1, `{"task": 7}`, false), job.OutcomeFailed, 3, state.TaskRecord{Job: 1, Ordinal: 2, State: job.Failed})
	chosen := func(in job.State, key string) (tasks []int64) {
		for row := range expect.Value(s.table("fit").Arrange(Arrangement{[]job.State{in}, []string{key}})).Rows(0, 9) {
			tasks = append(tasks, row.Task)
		}
		return tasks
	}
	expect.Equal(t, "failed, by the value", chosen(job.Failed, "task"), []int64{2, 0})
	expect.Equal(t, "failed, by the index", chosen(job.Failed, "own.task"), []int64{0, 2})
	expect.Equal(t, "waiting", chosen(job.Waiting, "lr"), []int64{3})
	expect.Equal(t, "cancelled", len(chosen(job.Cancelled, "lr")), 0)
}

func TestSeriesAreStoredAndGoWithTheirJob(t *testing.T) {
	s := newSweep(t, job.Succeeded, 1, "0.1")
	s.end(s.start(0, 1, `{"loss": 3, "step": 1}`, true), job.OutcomeEvicted, 0)
	s.end(s.start(0, 2, `{"loss": 2, "step": 2}`, true), job.OutcomeSucceeded, 0)
	series := func() []*allotv1.Series { return numbers.Join(expect.Value(s.store.Histories(1, store.TaskKey{}))) }
	expect.Equal(t, "loss", series()[0].Numbers, []float64{3, 2})
	expect.OK(t, expect.ErrorOf(s.store.ExpireSome([]job.ID{1})))
	expect.OK(t, expect.ErrorOf(s.store.Purge(t.Context(), func(job.AttemptID) error { return nil })))
	expect.Equal(t, "series after the purge", len(series()), 0)
}
