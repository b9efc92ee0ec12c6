package convert

import (
	"slices"
	"strings"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/job"
)

// specRevision rises when the same spec would come to mean something else. In revision
// 0, {index} was replaced in every stage, and a value in env was never extended.
const specRevision = 1

// SpecFromStore is SpecFromAPI for a spec that was stored, perhaps by an earlier
// release. It rewrites an earlier one to say in today's terms what its submitter meant.
func SpecFromStore(message *allotv1.JobSpec) (*job.Spec, error) {
	spec, err := SpecFromAPI(message)
	if err != nil || message.GetRevision() > 0 {
		return spec, err
	}
	for i := range spec.Stages {
		stage := &spec.Stages[i]
		if !stage.Sweeps() && stage.Mentions(job.IndexParam) {
			stage.Sweep.Count = 1
		}
		for name, value := range stage.Env {
			if !extendsSearchPath(name, value) {
				stage.Env[name] = job.EscapeSelf(name, value)
			}
		}
	}
	return spec, nil
}

// extendsSearchPath reports whether a variable is one entry of its own list, as in
// PATH=/opt/mine:$PATH. Nobody means that as text.
func extendsSearchPath(name, value string) bool {
	entries := strings.Split(value, ":")
	return len(entries) > 1 && (slices.Contains(entries, "$"+name) || slices.Contains(entries, "${"+name+"}"))
}
