package worker

import (
	"cmp"
	"math/rand/v2"
	"time"

	"connectrpc.com/connect"

	"github.com/allot/allot/internal/base/pace"
)

const (
	// A try that got no answer is followed by a pause of up to busyFactor times its length.
	busyFactor = 16
	// defaultInterval stands for Lease.Interval until a server has named a lease.
	defaultInterval = 15 * time.Second
)

// retries has the pauses between tries to reach the server.
var retries = pace.Backoff{First: 10 * time.Millisecond, Max: 500 * time.Millisecond}

// Redial gives the pauses between a worker's sessions.
//
// A server that is down refuses at once, and a standby answers, so both are soon tried again. A try that
// fails slowly and without an answer may mean that thousands of workers are joining, and that the server
// finishes no handshake before its worker gives up. A long pause then thins them out. It is never longer
// than the time between renewals, so that the lease leaves room for several more tries.
type Redial struct {
	quick    int           // how many tries in a row have been brief
	joined   bool          // the current session has joined
	interval time.Duration // of the last lease, if any
}

// Joined says that the current session has joined.
func (r *Redial) Joined(lease *Lease) { r.joined, r.interval = true, lease.Interval() }

// Pause returns how long to wait after a session that lasted so long, and ended with err.
func (r *Redial) Pause(lasted time.Duration, err error) time.Duration {
	if lasted > retries.Max {
		r.quick = 0
	}
	pause := retries.Delay(r.quick)
	if !r.joined && !connect.IsWireError(err) {
		pause = max(pause, min(busyFactor*lasted, cmp.Or(r.interval, defaultInterval)))
	}
	r.quick, r.joined = r.quick+1, false
	return pause/2 + rand.N(pause/2)
}
