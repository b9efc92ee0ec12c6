package api

import (
	"testing"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/base/expect"
)

func TestEveryFieldOfAJobIsClassed(t *testing.T) {
	fields := 0
	seen := map[protoreflect.Name]bool{}
	var check func(protoreflect.MessageDescriptor)
	check = func(message protoreflect.MessageDescriptor) {
		if seen[message.Name()] {
			return
		}
		seen[message.Name()] = true
		for i := range message.Fields().Len() {
			field := message.Fields().Get(i)
			fields++
			if _, classed := visibilityOf(field); !classed {
				t.Errorf("say in visibility.go who may see %s", field.FullName())
			}
			if describesJob(field) {
				check(field.Message())
			}
		}
	}
	for _, root := range []proto.Message{&allotv1.Job{}, &allotv1.JobSpec{}, &allotv1.Attempt{}, &allotv1.Wait{}} {
		check(root.ProtoReflect().Descriptor())
	}
	classed := 0
	for _, classes := range visibilities {
		for _, names := range classes {
			classed += len(names)
		}
	}
	expect.Equal(t, "classed names, each of a field of its own", classed, fields)
}

func TestNobodyIsShownWhatSbatchExported(t *testing.T) {
	spec := visible(&allotv1.SlurmSpec{Variables: map[string]string{"SLURM_EXPORT_ENV": "ALL,KEY=secret"}}, true)
	expect.Equal(t, "the variables", spec.GetVariables(), map[string]string{"SLURM_EXPORT_ENV": ""})
}
