package gate

import (
	"testing"

	"google.golang.org/protobuf/proto"

	"google.golang.org/protobuf/encoding/protojson"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/base/expect"
)

func FuzzProtoCost(f *testing.F) {
	stages := []*allotv1.StageSpec{{Env: map[string]string{"a": "b"}, Lines: []string{"x"}}, {}}
	f.Add(expect.Value(proto.Marshal(&allotv1.SubmitJobRequest{Spec: &allotv1.JobSpec{AfterJobs: []int64{1, 2}, Stages: stages}})))
	f.Fuzz(func(t *testing.T, data []byte) {
		request := new(allotv1.SubmitJobRequest)
		cost := protoCost(data, request.ProtoReflect().Descriptor())
		if proto.Unmarshal(data, request) == nil && cost < int64(200*len(request.Spec.GetStages())+8*len(request.Spec.GetAfterJobs())) {
			t.Errorf("%v costs only %d", request, cost)
		}
	})
}

func TestJSONCarriesTextThatIsNotUTF8(t *testing.T) {
	spec := func(text string) *allotv1.JobSpec {
		return &allotv1.JobSpec{Name: text, Stages: []*allotv1.StageSpec{{Command: []string{"é", text}, Require: map[string]string{text: text}}}}
	}
	latin := spec("caf\xe9")
	sent := new(allotv1.JobSpec)
	expect.OK(t, protojson.Unmarshal(expect.Value(jsonCodec("json").Marshal(latin)), sent))
	expect.Equal(t, "sent", sent, spec("caf\ufffd"))
	expect.Equal(t, "the original", latin.Stages[0].Command[1], "caf\xe9")
}
