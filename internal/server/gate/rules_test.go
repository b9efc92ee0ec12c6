package gate

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/allot/allot/internal/base/expect"
)

func TestEveryProcedureHasARule(t *testing.T) {
	procedures := []string{MetricsPath}
	for file := range protoregistry.GlobalFiles.RangeFiles {
		for i := range file.Services().Len() {
			procedures = append(procedures, proceduresOf(file.Services().Get(i))...)
		}
	}
	expect.Equal(t, "procedures with rules", slices.Sorted(maps.Keys(rules)), slices.Sorted(slices.Values(procedures)))
}

func proceduresOf(service protoreflect.ServiceDescriptor) (procedures []string) {
	for i := range service.Methods().Len() {
		procedures = append(procedures, "/"+string(service.FullName())+"/"+string(service.Methods().Get(i).Name()))
	}
	return procedures
}

func TestAMethodWithoutARuleIsDenied(t *testing.T) {
	_, err := Caller{Admin: true}.ruleFor("/allot.v1.AllotService/New")
	if connect.CodeOf(err) != connect.CodeUnimplemented || !strings.Contains(err.Error(), "no method") {
		t.Errorf("got %v, want an error that there is no such method", err)
	}
}
