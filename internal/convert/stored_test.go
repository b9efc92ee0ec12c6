package convert

import (
	"testing"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/expect"
	"github.com/allot/allot/internal/job"
)

func TestASpecOfRevisionZeroKeepsItsMeaning(t *testing.T) {
	const script = "echo {index} ${{index}} ${index}"
	for revision, want := range map[int32][]string{
		0:            {"echo 0 ${index} ${index}", "/opt/mine:former", "costs $PRICE"},
		specRevision: {script, "/opt/mine:former", "costs former"},
	} {
		spec, err := SpecFromStore(&allotv1.JobSpec{Revision: revision, Stages: []*allotv1.StageSpec{{
			Command: []string{script}, Env: map[string]string{"PATH": "/opt/mine:$PATH", "PRICE": "costs $PRICE"},
		}}})
		expect.OK(t, err)
		spec, err = SpecFromStore(SpecToAPI(spec)) // stored again, it is not rewritten twice
		expect.OK(t, err)
		stage := &spec.Stages[0]
		got := []string{stage.Placeholders(0).Expand(stage.Command[0])}
		for _, name := range []string{"PATH", "PRICE"} {
			value, err := job.Extend(job.SplitAtSelf(name, stage.Env[name]), "former")
			expect.OK(t, err)
			got = append(got, value)
		}
		expect.Equal(t, "what runs", got, want)
	}
}
