package wire

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"
)

func TestServerAcceptsItsOwnProtocolAndTheLast(t *testing.T) {
	for _, c := range []struct {
		worker, server int32
		refusal        string
	}{
		{1, 1, ""}, {3, 3, ""}, {2, 3, ""},
		{0, 1, "upgrade the worker"},
		{1, 3, "the worker (allot w) speaks protocol 1, but the server (allot s) speaks 3: upgrade the worker"},
		{4, 3, "upgrade the server first"},
	} {
		err := checkProtocol(&Hello{Protocol: c.worker, Release: "w"}, "s", c.server)
		if (err == nil) != (c.refusal == "") || err != nil && !strings.Contains(err.Error(), c.refusal) {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}

// The folder of a released protocol never changes. Each message is there as it was
// sent, and as text that says what it meant; `buf convert` makes one from the other.
func TestMessagesOfEachProtocolKeepTheirMeaning(t *testing.T) {
	kinds := map[string]proto.Message{
		"worker": new(WorkerMessage), "server": new(ServerMessage),
		"request": new(Request), "directive": new(Directive), "status": new(Status),
	}
	for protocol := max(Protocol-1, 1); protocol <= Protocol; protocol++ {
		for name, kind := range kinds {
			path := fmt.Sprintf("testdata/protocol%d/%s", protocol, name)
			sent, sentErr := os.ReadFile(path + ".binpb")
			meant, meantErr := os.ReadFile(path + ".txtpb")
			got, want := proto.Clone(kind), proto.Clone(kind)
			if err := cmp.Or(errors.Join(sentErr, meantErr), proto.Unmarshal(sent, got), prototext.Unmarshal(meant, want)); err != nil {
				t.Errorf("%s: %v", path, err)
			} else if !proto.Equal(got, want) {
				t.Errorf("%s reads as\n%v\nbut meant\n%v", path, got, want)
			}
		}
	}
}
