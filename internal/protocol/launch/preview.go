package launch

import (
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/protocol/wire"
)

// Preview is what an attempt runs, and where, to be shown to its user.
type Preview struct {
	Command    []string
	Dir        string
	InSnapshot bool // the attempt starts in a copy of Dir
}

// PreviewOf takes the steps of a real launch that choose the command and the directory, for the attempt
// with the given number.
func PreviewOf(spec *job.Spec, id job.ID, position, ordinal, number int) Preview {
	stage := &spec.Stages[position]
	attempt := &state.AttemptRecord{Job: id, Stage: position, Ordinal: ordinal, Index: stage.Index(ordinal), Number: number}
	a := assembly{launch: new(wire.Launch), task: newTask(attempt, &state.Launch{Spec: spec}, site{})}
	a.describeProcess()
	a.chooseDirectory()
	_, inside := CwdInCopy(spec, a.launch.Dir)
	return Preview{a.launch.Args, a.launch.Dir, inside && a.launch.Snapshot != nil}
}
