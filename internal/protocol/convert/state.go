package convert

import (
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/state"
)

var states = []job.State{
	allotv1.State_STATE_WAITING:   job.Waiting,
	allotv1.State_STATE_RUNNING:   job.Running,
	allotv1.State_STATE_SUCCEEDED: job.Succeeded,
	allotv1.State_STATE_FAILED:    job.Failed,
	allotv1.State_STATE_CANCELLED: job.Cancelled,
	allotv1.State_STATE_ABSENT:    job.Absent,
}

var outcomes = []job.Outcome{
	allotv1.Outcome_OUTCOME_RUNNING:   job.OutcomeRunning,
	allotv1.Outcome_OUTCOME_SUCCEEDED: job.OutcomeSucceeded,
	allotv1.Outcome_OUTCOME_FAILED:    job.OutcomeFailed,
	allotv1.Outcome_OUTCOME_CANCELLED: job.OutcomeCancelled,
	allotv1.Outcome_OUTCOME_EVICTED:   job.OutcomeEvicted,
	allotv1.Outcome_OUTCOME_LOST:      job.OutcomeLost,
	allotv1.Outcome_OUTCOME_REQUEUED:  job.OutcomeRequeued,
}

// StateToAPI returns the API's value for a state.
func StateToAPI(state job.State) allotv1.State { return enumOf[allotv1.State](states, state) }

// StateFromAPI returns the state, or "" for a value that this release does not know.
func StateFromAPI(state allotv1.State) job.State { return wordOf(states, state) }

// OutcomeToAPI returns an outcome as the API has it.
func OutcomeToAPI(outcome job.Outcome) allotv1.Outcome {
	return enumOf[allotv1.Outcome](outcomes, outcome)
}

// OutcomeFromAPI returns the outcome, or "" for a value that this release does not know.
func OutcomeFromAPI(outcome allotv1.Outcome) job.Outcome { return wordOf(outcomes, outcome) }

// enumOf returns the value at which a table has word, or zero (unspecified) if the table lacks it.
func enumOf[Enum ~int32, Word ~string](words []Word, word Word) Enum {
	return Enum(max(0, slices.Index(words, word)))
}

// wordOf returns what a table has for a value, or "".
func wordOf[Enum ~int32, Word ~string](words []Word, value Enum) Word {
	if value < 0 || int(value) >= len(words) {
		return ""
	}
	return words[value]
}

// CountsToAPI returns counts as a message.
func CountsToAPI(counts job.Counts) *allotv1.Counts {
	return &allotv1.Counts{
		Waiting:   int64(counts.Waiting),
		Running:   int64(counts.Running),
		Succeeded: int64(counts.Succeeded),
		Failed:    int64(counts.Failed),
		Cancelled: int64(counts.Cancelled),
	}
}

// CountsFromAPI is the inverse of CountsToAPI.
func CountsFromAPI(message *allotv1.Counts) job.Counts {
	return job.Counts{
		Waiting:   int(message.GetWaiting()),
		Running:   int(message.GetRunning()),
		Succeeded: int(message.GetSucceeded()),
		Failed:    int(message.GetFailed()),
		Cancelled: int(message.GetCancelled()),
	}
}

// AttemptToAPI returns an attempt of the named stage as a message.
func AttemptToAPI(attempt *state.AttemptRecord, stage string) *allotv1.Attempt {
	message := &allotv1.Attempt{
		Id:        int64(attempt.ID),
		Job:       int64(attempt.Job),
		Stage:     stage,
		Task:      int64(attempt.Index),
		Number:    clamp(attempt.Number),
		Node:      attempt.Node,
		Outcome:   enumOf[allotv1.Outcome](outcomes, attempt.Outcome),
		Note:      attempt.Note,
		StartTime: TimeToAPI(attempt.Started),
		EndTime:   TimeToAPI(attempt.Ended),
		Use:       UseToAPI(attempt.Use),
	}
	if attempt.Outcome == job.OutcomeRunning {
		message.DesiredOutcome = enumOf[allotv1.Outcome](outcomes, attempt.DesiredOutcome)
	}
	if attempt.ExitCode != nil {
		message.ExitCode = new(clamp(*attempt.ExitCode))
	}
	for _, grant := range attempt.Devices {
		message.Devices = append(message.Devices, &allotv1.Grant{Name: string(grant.Name), Address: grant.Address, Amount: grant.Amount.Float()})
	}
	return message
}

// TimeToAPI returns t as a message, or nil if it is zero.
func TimeToAPI(t time.Time) *timestamppb.Timestamp {
	if t.IsZero() {
		return nil
	}
	return timestamppb.New(t)
}

// TimeFromAPI is the inverse of TimeToAPI.
func TimeFromAPI(message *timestamppb.Timestamp) time.Time {
	if message == nil {
		return time.Time{}
	}
	return message.AsTime()
}
