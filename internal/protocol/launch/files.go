package launch

import (
	"path/filepath"

	"github.com/allot/allot/internal/protocol/taskenv"
	"github.com/allot/allot/internal/protocol/wire"
)

// describeFiles says which files a task keeps, and which it is given.
func (a *assembly) describeFiles() {
	t := a.task
	keeps, inputs := t.Spec.Snapshot != "" || len(t.stage.Outputs) > 0, len(t.stage.After) > 0 || t.Spec.InputsFrom != 0
	if !keeps && !inputs {
		return
	}
	a.launch.Files = &wire.Files{Job: int64(t.attempt.Job), Stage: t.stage.Name, Resumes: keeps && t.attempt.Number > 1, Inputs: inputs}
	paths := t.stage.PathPlaceholders(t.attempt.Ordinal, t.attempt.Job, t.attempt.Number)
	for _, glob := range t.stage.Outputs {
		a.launch.Files.Outputs = append(a.launch.Files.Outputs, paths.Expand(glob))
	}
	if !t.stage.Gang || t.attempt.Ordinal == 0 {
		return
	}
	ofRank0 := t.stage.PathPlaceholders(0, t.attempt.Job, t.attempt.Number)
	for i, glob := range t.stage.Outputs {
		if a.launch.Files.Outputs[i] == ofRank0.Expand(glob) {
			a.launch.Files.OptionalOutputs = append(a.launch.Files.OptionalOutputs, int32(i))
		}
	}
}

// nameInputs tells a task where the files of earlier stages are.
func (a *assembly) nameInputs() {
	if a.worker.InputsDir != "" {
		a.env.Set(taskenv.Inputs, a.worker.InputsDir)
	}
}

// Outputs says where an attempt keeps files from, before Complete has changed its launch. dir is its
// working directory if that is the place, and is empty if the copy of its snapshot is. The globs are
// relative to the place. keeps is false if there is none.
func (w Worker) Outputs(launch *wire.Launch) (dir string, globs []string, keeps bool) {
	outputs, snapshot := launch.GetFiles().GetOutputs(), launch.Snapshot
	switch {
	case len(outputs) == 0:
		return "", nil, launch.Files != nil && snapshot != nil
	case snapshot == nil && w.Container != nil && !filepath.IsAbs(launch.Dir):
		return filepath.Join("/", w.Container.Dir, launch.Dir), outputs, true
	case snapshot == nil:
		return launch.Dir, outputs, true
	case filepath.IsAbs(snapshot.Cwd):
		return snapshot.Cwd, outputs, true
	}
	for _, glob := range outputs {
		globs = append(globs, filepath.Join(snapshot.Cwd, glob))
	}
	return "", globs, true
}
