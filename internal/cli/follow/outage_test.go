package follow

import (
	"errors"
	"io"
	"strings"
	"testing"

	"connectrpc.com/connect"

	"github.com/allot/allot/internal/cli/term"
)

func TestAnOutageIsNotedOnceWithTheServersReason(t *testing.T) {
	for want, cause := range map[string]error{
		"allot: lost the server; waiting for it to come back (the disk is full)\n": connect.NewWireError(connect.CodeUnavailable, errors.New("the disk is full")),
		"allot: lost the server; waiting for it to come back\n":                    connect.NewError(connect.CodeUnavailable, errors.New("connection refused")),
	} {
		var screen strings.Builder
		noteOutage := NoteOutages(&term.Console{Writers: [2]io.Writer{io.Discard, &screen}})
		for try := 1; try <= 2*notedTry; try++ {
			noteOutage(t.Context(), try, cause)
		}
		if screen.String() != want {
			t.Errorf("got %q, want %q", screen.String(), want)
		}
	}
}
