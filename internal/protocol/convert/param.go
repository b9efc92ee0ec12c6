package convert

import (
	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/model/job"
)

// ParamsToAPI returns the parameters of the task with the given ordinal.
func ParamsToAPI(stage *job.Stage, ordinal int) []*allotv1.Param {
	params := stage.Sweep.Params(ordinal)
	block, messages := make([]allotv1.Param, len(params)), make([]*allotv1.Param, len(params))
	for i, param := range params {
		block[i].Name, block[i].Value, messages[i] = param.Name, param.Value, &block[i]
	}
	return messages
}
