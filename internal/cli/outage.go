package cli

import (
	"context"
	"sync/atomic"
	"time"

	"connectrpc.com/connect"

	"github.com/allot/allot/internal/cli/client"
	"github.com/allot/allot/internal/cli/local"
)

const (
	// noticedOutage is the try at which a lost server is worth a note.
	noticedOutage = 3
	// revivalEvery is the number of tries at a lost server between tries to bring it back.
	revivalEvery = 20
)

// noteOutages makes api say when it waits for a server that has gone, or cannot serve.
func noteOutages(console *console) func(context.Context, int, error) {
	var last atomic.Int64 // calls that lose the server together share one note
	return func(_ context.Context, try int, cause error) {
		if try != noticedOutage {
			return
		}
		if now := time.Now().UnixNano(); time.Duration(now-last.Swap(now)) <= 2*moment {
			return
		}
		reason := ""
		if connect.IsWireError(cause) {
			reason = " (" + describe(cause) + ")"
		}
		console.briefly(func() { console.note("lost the server; waiting for it to come back%s", reason) })
	}
}

// reviving returns what brings the home's background cluster back if it dies.
func (r *runner) reviving(api *client.Client) func(context.Context, int, error) {
	noteOutage := noteOutages(r.console)
	return func(ctx context.Context, try int, cause error) {
		noteOutage(ctx, try, cause)
		if try%revivalEvery != 1 {
			return
		}
		started, err := local.Revive(ctx, api.Address.Home)
		if err != nil && try == 1 && ctx.Err() == nil {
			r.console.note("the server has died, and did not start again: %s", describe(err))
		}
		r.greet(api, started)
	}
}
