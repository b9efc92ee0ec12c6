package worker

import (
	"errors"
	"testing"
	"time"

	"connectrpc.com/connect"
)

func TestOnlyASlowTryWithoutAnAnswerEarnsALongPause(t *testing.T) {
	const ms, s = time.Millisecond, time.Second
	refused, standby := errors.New("connection refused"), connect.NewWireError(connect.CodeUnavailable, errors.New("does not lead"))
	var redial Redial
	for _, try := range []struct {
		name   string
		lease  time.Duration // if it joined
		lasted time.Duration
		err    error
		most   time.Duration // and the pause is at least half of it
	}{
		{"the server is not up yet", 0, 0, refused, 10 * ms},
		{"nor now", 0, 0, refused, 20 * ms},
		{"it drops the handshake", 0, 250 * ms, errQuiet, 4 * s},
		{"it is too busy to answer", 0, HandshakeWait, errQuiet, 15 * s},
		{"a long session ends", 16 * s, time.Hour, errQuiet, 10 * ms},
		{"a brief one ends", 16 * s, 100 * ms, errQuiet, 20 * ms},
		{"a standby answers while the leader is frozen", 0, 5 * s, standby, 10 * ms},
		{"nobody answers, and the lease is short", 0, HandshakeWait, errQuiet, 2 * s},
		{"the server is down", 0, 0, refused, 20 * ms},
	} {
		if try.lease > 0 {
			redial.Joined(NewLease(try.lease, 0, 0))
		}
		if pause := redial.Pause(try.lasted, try.err); pause < try.most/2 || pause > try.most {
			t.Errorf("%s: the pause is %s, want from %s to %s", try.name, pause, try.most/2, try.most)
		}
	}
	for range 100 {
		if pause := redial.Pause(0, refused); pause > 500*ms {
			t.Fatalf("a server that is down is left alone for %s", pause)
		}
	}
}
