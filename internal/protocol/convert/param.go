package convert

import (
	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/model/job"
)

// ParamsToAPI returns the parameters of the task with the given ordinal.
func ParamsToAPI(stage *job.Stage, ordinal int) []*allotv1.Param {
	params := stage.Sweep.Params(ordinal)
	messages := make([]*allotv1.Param, len(params))
	for i, param := range params {
		messages[i] = &allotv1.Param{Name: param.Name, Value: param.Value}
	}
	return messages
}
