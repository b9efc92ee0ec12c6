package gate

import (
	"fmt"
	"sync"
	"time"

	"connectrpc.com/connect"

	"github.com/allot/allot/internal/files/workdir"
	"github.com/allot/allot/internal/protocol/wire"
)

// callClass is a kind of call, with limits of its own so that, say, a user's
// streams cannot keep them from cancelling a job.
type callClass struct {
	name      string
	bodyBytes int64 // the limit for a request or, in a session or an attachment, for each message
	atOnce    int64 // how many such calls one caller may have in progress
}

var (
	calls       = callClass{"calls", 16 << 10, 128}
	submissions = callClass{"submissions", 64 << 20, 128}           // with room for the largest job file and its each_line file
	streams     = callClass{"streams", 1 << 20, 512}                // with room for a cursor
	attachments = callClass{"shells and connections", 1 << 20, 200} // with room for a command; few enough for one connection
	uploads     = callClass{"uploads", 2 * workdir.ChunkBytes, 16}  // with room for base64
	downloads   = callClass{"downloads", calls.bodyBytes, 1024}
	fileReads   = callClass{"reads of files", calls.bodyBytes, 16}
	filePieces  = callClass{"pieces of files", 2 * workdir.ChunkBytes, 32} // for all the workers that share a token
	reports     = callClass{"reports of usage", calls.bodyBytes, 4}        // few at once, since each reads much of the store
	tables      = callClass{"reads of results", calls.bodyBytes, 4}        // few at once, since each may hold a row for every task
	sessions    = callClass{"sessions", 8 << 20, 20_000}
)

// stepStreams is how many attachments an allocation may have, since each task on another node takes one.
const stepStreams = 16_384

// Limits are those of the gate's bounds that tests shrink.
type Limits struct {
	Anonymous     int           // how many connections may have no known caller yet
	AnonymousTime time.Duration // how long each of those may stay
	LoadingTime   time.Duration // the same, for one that is loading the dashboard
	Connections   int64         // how many connections one user may have
	Stall         time.Duration // how long a request's body may take to arrive, or a write to leave
}

// DefaultLimits are the limits of a real server.
var DefaultLimits = Limits{Anonymous: 2048, AnonymousTime: 10 * time.Second, LoadingTime: 2 * time.Minute, Connections: 1024, Stall: time.Minute}

// These bound the memory that submissions in progress may need, as requestMemory estimates it. Small
// requests do not count towards the total, so that they pass whatever others are doing.
var (
	callerMemory = requestMemory(submissions.bodyBytes) + 64<<20
	totalMemory  = 2 * callerMemory
)

const smallRequest = 256 << 10

func requestMemory(bodyBytes int64) int64 { return bodyBytes + decodedLimit(bodyBytes) }

// limiter counts the calls, connections and memory that each caller has in use.
type limiter struct {
	mu   sync.Mutex
	held map[limitKey]int64
}

type limitKey struct{ holder, what string }

// reservation is an amount of something, of which the holder may have at most limit.
type reservation struct {
	limitKey

	amount, limit int64
}

// take grants all reservations or none. Its error tells allot's client to try again.
func (q *limiter) take(reservations ...reservation) (release func(), err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, c := range reservations {
		if q.held[c.limitKey]+c.amount > c.limit {
			busy := connect.NewError(connect.CodeResourceExhausted, fmt.Errorf("%s has too many %s at once: try again", c.holder, c.what))
			busy.Meta().Set(wire.BusyHeader, "1")
			return nil, busy
		}
	}
	q.add(reservations, 1)
	return func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		q.add(reservations, -1)
	}, nil
}

func (q *limiter) add(reservations []reservation, sign int64) {
	for _, c := range reservations {
		q.held[c.limitKey] += sign * c.amount
		if q.held[c.limitKey] == 0 {
			delete(q.held, c.limitKey)
		}
	}
}

// reservations returns what a call needs, given its declared length, which is negative if unknown.
func (c callClass) reservations(who Caller, length int64) []reservation {
	if c == attachments && who.attempt != 0 {
		c.atOnce = stepStreams
	}
	reservations := []reservation{{limitKey{who.String(), c.name}, 1, c.atOnce}}
	if c != submissions {
		return reservations
	}
	if length < 0 {
		length = c.bodyBytes
	}
	reservations = append(reservations, reservation{limitKey{who.String(), "large submissions"}, requestMemory(length), callerMemory})
	if length > smallRequest {
		reservations = append(reservations, reservation{limitKey{"the server", "large submissions"}, requestMemory(length), totalMemory})
	}
	return reservations
}

func (l Limits) connectionReservation(who Caller) reservation {
	if who.worker {
		return reservation{limitKey{who.String(), "connections"}, 1, sessions.atOnce}
	}
	return reservation{limitKey{who.String(), "connections"}, 1, l.Connections}
}

// InUse returns how much of something a caller has now. Both are named as in the error for having too much.
func (g *Gate) InUse(holder, what string) int64 {
	g.limiter.mu.Lock()
	defer g.limiter.mu.Unlock()
	return g.limiter.held[limitKey{holder, what}]
}
