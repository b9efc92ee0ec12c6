package convert

import (
	"slices"
	"strings"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/model/job"
)

// specRevision rises whenever the same spec would come to mean something else. Revision 0 differs from
// today's rules in these ways:
//   - {index} was replaced in every stage, and within ${...}.
//   - cwd took no placeholders, and output took neither {job} nor {attempt}.
//   - A value in env was never extended.
const specRevision = 1

// SpecFromStore is SpecFromAPI for a spec that was stored, perhaps by an earlier release. It rewrites a
// spec of an earlier revision so that it behaves under today's rules as it did then.
func SpecFromStore(message *allotv1.JobSpec) (*job.Spec, error) {
	spec, err := SpecFromAPI(message)
	if err != nil || message.GetRevision() > 0 {
		return spec, err
	}
	for i := range spec.Stages {
		upgradeStage(&spec.Stages[i])
	}
	return spec, nil
}

func upgradeStage(stage *job.Stage) {
	stage.Sweep.ReplacesInShell = true
	if !stage.Sweeps() && stage.Mentions(job.IndexParam) {
		stage.Sweep.Count = 1
	}
	ofSweep := stage.Placeholders(0).Names()
	for _, name := range stage.PathNames() {
		stage.Cwd = escapePlaceholder(stage.Cwd, name)
		if !slices.Contains(ofSweep, name) {
			stage.Output = escapePlaceholder(stage.Output, name)
		}
	}
	for name, value := range stage.Env {
		stage.Env[name] = job.EscapeSelf(name, value)
	}
}

func escapePlaceholder(text, name string) string {
	return strings.ReplaceAll(text, "{"+name+"}", "{{"+name+"}}")
}
