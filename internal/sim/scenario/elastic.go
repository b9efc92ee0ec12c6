package scenario

import (
	"errors"
	"fmt"
	"slices"

	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/protocol/report"
)

// loosenGangs gives each rigid gang a least size of that part of its members, rounded up. It leaves alone
// those that cannot have min_tasks as they stand, such as gangs with roles.
func (s *Scenario) loosenGangs(part resource.Amount) (phrase string, err error) {
	if s.Recovery.CheckpointEvery == Never {
		return "", errors.New("elastic gangs save their work, so for a fair comparison the others must too: give --checkpoint-every, such as 30m")
	}
	s.Jobs = slices.Clone(s.Jobs)
	loosened := 0
	for i := range s.Jobs {
		for position, stage := range s.Jobs[i].Spec.Stages {
			if !stage.Gang || stage.Elastic() {
				continue
			}
			spec := *s.Jobs[i].Spec
			spec.Stages = slices.Clone(spec.Stages)
			least := (part*resource.Amount(stage.Tasks()) + resource.One - 1).Wholes()
			spec.Stages[position].MinTasks = least
			if least < stage.Tasks() && spec.Validate() == nil {
				s.Jobs[i].Spec = &spec
				loosened++
			}
		}
	}
	if loosened == 0 {
		return "", errors.New("no gang could become smaller: that takes a rigid one of several tasks, without roles or parameters")
	}
	return fmt.Sprintf("%s may run with %s of the members", report.Count(loosened, "gang"), part), nil
}
