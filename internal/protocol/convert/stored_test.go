package convert

import (
	"strconv"
	"testing"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/model/job"
)

func TestASpecOfRevisionZeroKeepsItsMeaning(t *testing.T) {
	const script = "echo {index} ${{index}} ${OUT:-{index}}"
	for revision, want := range map[int32][]string{
		0:            {"echo 0 ${index} ${OUT:-0}", "{index}/{{job}}", "0-{job}", "false", "/opt/mine:$PATH", "costs $PRICE"},
		specRevision: {script, "0/{job}", "0-7", "true", "/opt/mine:former", "costs former"},
	} {
		spec, err := SpecFromStore(&allotv1.JobSpec{Revision: revision, Stages: []*allotv1.StageSpec{{
			Command: []string{script}, Env: map[string]string{"PATH": "/opt/mine:$PATH", "PRICE": "costs $PRICE"},
			Cwd: "{index}/{{job}}", Output: "{index}-{job}",
		}}})
		expect.OK(t, err)
		spec, err = SpecFromStore(SpecToAPI(spec)) // stored again, it is not rewritten twice
		expect.OK(t, err)
		stage := &spec.Stages[0]
		paths := stage.PathPlaceholders(0, 7, 1)
		got := []string{stage.Placeholders(0).Expand(stage.Command[0]), paths.Expand(stage.Cwd), paths.Expand(stage.Output), strconv.FormatBool(stage.MakesCwd())}
		for _, name := range []string{"PATH", "PRICE"} {
			value, err := job.Extend(job.SplitAtSelf(name, stage.Env[name]), "former")
			expect.OK(t, err)
			got = append(got, value)
		}
		expect.Equal(t, "what runs", got, want)
	}
}
