package listing

import (
	"fmt"
	"slices"
	"strings"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/compat/slurm/getopt"
)

// State is one of Slurm's states of a job. They are in Slurm's order, by which squeue sorts.
type State int

// The states that allot's jobs take.
const (
	Pending State = iota
	Running
	Completed
	Cancelled
	Failed
	Timeout
	NodeFail
	Preempted
	OutOfMemory
	Completing
	Requeued
)

// stateNames are the long and the short name of each State. Those after Requeued are only known to filters.
var stateNames = [][2]string{
	{"PENDING", "PD"}, {"RUNNING", "R"}, {"COMPLETED", "CD"}, {"CANCELLED", "CA"}, {"FAILED", "F"}, {"TIMEOUT", "TO"},
	{"NODE_FAIL", "NF"}, {"PREEMPTED", "PR"}, {"OUT_OF_MEMORY", "OOM"}, {"COMPLETING", "CG"}, {"REQUEUED", "RQ"},
	{"SUSPENDED", "S"}, {"BOOT_FAIL", "BF"}, {"DEADLINE", "DL"}, {"CONFIGURING", "CF"}, {"RESIZING", "RS"}, {"RESV_DEL_HOLD", "RD"},
	{"REQUEUE_FED", "RF"}, {"REQUEUE_HOLD", "RH"}, {"REVOKED", "RV"}, {"SIGNALING", "SI"}, {"SPECIAL_EXIT", "SE"},
	{"STAGE_OUT", "SO"}, {"STOPPED", "ST"},
}

func (s State) String() string { return stateNames[s][0] }

// Ended reports whether s is final.
func (s State) Ended() bool { return s >= Completed && s <= OutOfMemory }

// ParseStates reads a list of long or short names, or all.
func ParseStates(list string) (states []State, err error) {
	for _, name := range getopt.Items(strings.ToUpper(list)) {
		before := len(states)
		for i, names := range stateNames {
			if name == "ALL" || slices.Contains(names[:], name) {
				states = append(states, State(i))
			}
		}
		if len(states) == before {
			return nil, fmt.Errorf("%q is not a job's state, such as PENDING, RUNNING or COMPLETED", name)
		}
	}
	return states, nil
}

func stateOf(state allotv1.State, latest []*allotv1.Attempt) State {
	switch state {
	case allotv1.State_STATE_RUNNING:
		return Running
	case allotv1.State_STATE_SUCCEEDED:
		return Completed
	case allotv1.State_STATE_CANCELLED:
		return Cancelled
	case allotv1.State_STATE_FAILED:
		return failureOf(latest)
	default:
		return Pending
	}
}

// failureOf tells the kinds of failure apart. Only an attempt's note says which limit ended it.
func failureOf(attempts []*allotv1.Attempt) State {
	for _, a := range attempts {
		switch {
		case a.GetOutcome() == allotv1.Outcome_OUTCOME_LOST:
			return NodeFail
		case a.GetOutcome() == allotv1.Outcome_OUTCOME_EVICTED:
			return Preempted
		case a.GetOutcome() != allotv1.Outcome_OUTCOME_FAILED:
		case strings.Contains(a.GetNote(), "time limit of"):
			return Timeout
		case strings.Contains(a.GetNote(), "ran out of memory"):
			return OutOfMemory
		}
	}
	return Failed
}

// Accounted returns r's state as sacct has it, which is already the coming one while r is being stopped.
func (r *Record) Accounted() State {
	switch {
	case r.State != Completing:
		return r.State
	case r.Attempts[0].GetTask() != 0 && r.Stage.Gang, r.Attempts[0].GetOutcome() != allotv1.Outcome_OUTCOME_RUNNING:
		return Running // the script has ended, and the other nodes are being given back
	case r.Becoming == allotv1.Outcome_OUTCOME_CANCELLED:
		return Cancelled
	case r.Becoming == allotv1.Outcome_OUTCOME_REQUEUED:
		return Requeued
	}
	return Running
}

// waitReasons are Slurm's words for allot's reasons to wait. Any other is Resources.
var waitReasons = map[string]string{
	"dependency": "Dependency", "paused": "JobHeldUser", "begin-time": "BeginTime", "retry-delay": "BeginTime",
	"no-nodes": "ReqNodeNotAvail", "never-fits": "BadConstraints", "queue-limit": "AssocGrpTRESLimit",
	"behind": "Priority", "held-for-other": "Priority",
}

// endReasons are the reasons that Slurm gives for some final states.
var endReasons = map[State]string{Failed: "NonZeroExitCode", Timeout: "TimeLimit", NodeFail: "NodeDown", OutOfMemory: "OutOfMemory"}

func (v *View) reason(r *Record) string {
	if r.State != Pending {
		return or(endReasons[r.State], "None")
	}
	if most := r.Stage.Sweep.AtOnce(); most > 0 && r.Job.GetCounts().GetRunning() >= int64(most) || len(r.Stage.After) > 0 && r.Job.GetStartTime() != nil {
		return "JobArrayTaskLimit"
	}
	if r.Job.GetPaused() {
		return waitReasons["paused"]
	}
	if wait := v.wait(r); wait != nil {
		return or(waitReasons[wait.GetReason()], "Resources")
	}
	return "Priority"
}
