package server

import (
	"fmt"
	"sync"
	"time"

	"connectrpc.com/connect"

	"github.com/allot/allot/internal/protocol/wire"
)

// callClass is a kind of call, with limits of its own so that, say, a user's
// streams cannot keep them from cancelling a job.
type callClass struct {
	name      string
	bodyBytes int64 // of a request or, in a session or an attachment, of each message
	atOnce    int64 // for one caller
}

var (
	calls       = callClass{"calls", 16 << 10, 128}
	submissions = callClass{"submissions", 64 << 20, 128}           // with room for the largest job file and its each_line file
	streams     = callClass{"streams", 1 << 20, 512}                // with room for a cursor
	attachments = callClass{"shells and connections", 1 << 20, 200} // with room for a command, and on one connection
	sessions    = callClass{"sessions", 8 << 20, 20_000}
)

// limits are those of the server's bounds that tests shrink.
type limits struct {
	strangers    int           // connections on which no caller is known yet
	introduction time.Duration // how long each of those may stay
	connections  int64         // of one user
	stall        time.Duration // for a request's body to arrive, or a write to leave
}

var defaultLimits = limits{strangers: 2048, introduction: 10 * time.Second, connections: 1024, stall: time.Minute}

// The memory that requests may need, as requestMemory reckons it. Small requests
// do not count towards the total, so that they pass whatever others are doing.
var (
	callerMemory = requestMemory(submissions.bodyBytes) + 64<<20
	totalMemory  = 2 * callerMemory
)

const smallRequest = 256 << 10

func requestMemory(bodyBytes int64) int64 { return bodyBytes + decodedLimit(bodyBytes) }

// quotas counts what callers hold.
type quotas struct {
	mu   sync.Mutex
	held map[quota]int64
}

type quota struct{ holder, what string }

// claim is an amount of something, of which the holder may have at most limit.
type claim struct {
	quota

	amount, limit int64
}

// take grants all claims or none. Its error tells allot's client to try again.
func (q *quotas) take(claims ...claim) (release func(), err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, c := range claims {
		if q.held[c.quota]+c.amount > c.limit {
			busy := connect.NewError(connect.CodeResourceExhausted, fmt.Errorf("%s has too many %s at once: try again", c.holder, c.what))
			busy.Meta().Set(wire.BusyHeader, "1")
			return nil, busy
		}
	}
	q.add(claims, 1)
	return func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		q.add(claims, -1)
	}, nil
}

func (q *quotas) add(claims []claim, sign int64) {
	if q.held == nil {
		q.held = map[quota]int64{}
	}
	for _, c := range claims {
		q.held[c.quota] += sign * c.amount
		if q.held[c.quota] == 0 {
			delete(q.held, c.quota)
		}
	}
}

// claims returns what a call needs, given its declared length, which is negative if unknown.
func (c callClass) claims(who caller, length int64) []claim {
	claims := []claim{{quota{who.String(), c.name}, 1, c.atOnce}}
	if c != submissions {
		return claims
	}
	if length < 0 {
		length = c.bodyBytes
	}
	claims = append(claims, claim{quota{who.String(), "large submissions"}, requestMemory(length), callerMemory})
	if length > smallRequest {
		claims = append(claims, claim{quota{"the server", "large submissions"}, requestMemory(length), totalMemory})
	}
	return claims
}

func (l limits) connectionClaim(who caller) claim {
	if who.worker {
		return claim{quota{who.String(), "connections"}, 1, sessions.atOnce}
	}
	return claim{quota{who.String(), "connections"}, 1, l.connections}
}
