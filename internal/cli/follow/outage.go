package follow

import (
	"context"
	"sync/atomic"
	"time"

	"connectrpc.com/connect"

	"github.com/allot/allot/internal/cli/client"
	"github.com/allot/allot/internal/cli/term"
)

// notedTry is the try, within one outage of the server, at which the user is told of it.
const notedTry = 3

// NoteOutages returns a client's OnOutage that tells the user when it waits for a server that has gone,
// or cannot serve.
func NoteOutages(console *term.Console) func(context.Context, int, error) {
	var last atomic.Int64 // calls that lose the server together share one note
	return func(_ context.Context, try int, cause error) {
		if try != notedTry {
			return
		}
		if now := time.Now().UnixNano(); time.Duration(now-last.Swap(now)) <= 2*term.ShortWait {
			return
		}
		reason := ""
		if connect.IsWireError(cause) {
			reason = " (" + client.ErrorText(cause) + ")"
		}
		console.WithTimeout(func() { console.Note("lost the server; waiting for it to come back%s", reason) })
	}
}
