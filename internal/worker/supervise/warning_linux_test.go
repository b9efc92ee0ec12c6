package supervise

import (
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/allot/allot/internal/protocol/wire"
)

// startWarnable returns once a script that wants SIGUSR1 an hour ahead has printed a line.
func (r *rig) startWarnable(script string) {
	r.Helper()
	order := r.training(script)
	order.Launch.Warning = &wire.Warning{Signal: "USR1", Before: durationpb.New(time.Hour)}
	r.start(order)
	r.lines(1)
}

// limit changes the time limit. One of an hour and a little makes the warning due at once.
func (r *rig) limit(limit time.Duration) {
	r.link.Send(&wire.Directive{Amend: &wire.Order{Attempt: r.attempt, Launch: &wire.Launch{}, TimeLimit: durationpb.New(limit), Grace: durationpb.New(time.Hour)}})
}

func TestWarningReachesTheProgramThatHandlesIt(t *testing.T) {
	t.Parallel()
	for name, script := range map[string]string{
		"directly":                        `exec $T`,
		"past a script":                   `$T; exit`,
		"past a pipeline":                 `set -o pipefail; $T | tee log; exit`,
		"past a trap on EXIT":             `trap 'rm -f scratch' EXIT; $T; exit`,
		"past a trap that waits":          `trap : USR1; $T; exit`,
		"through a trap that sends it on": `$T & trap 'kill -USR1 $!; wait $!; exit' USR1; wait`,
		"past xargs":                      `exec xargs $SELF <<<trainer`,
		"past timeout":                    `exec timeout 600 $T`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			r.startWarnable(script)
			r.limit(time.Hour + time.Millisecond)
			r.want(r.result(), timedOut, 0) // it has saved, not finished
			r.wantSaved("SIGUSR1")
		})
	}
}

func TestWarningThatNobodyHandlesIsNotSent(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.startWarnable("echo up; " + awaitGo)
	r.limit(time.Hour + time.Millisecond)
	r.until(func(*wire.Status) bool {
		_, stderr := r.output()
		return strings.Contains(stderr, "SIGUSR1 was not sent")
	})
	r.write("go", "", 0o644)
	r.want(r.result(), exited, 0)
}

func TestWarningComesBeforeSIGTERMOnlyIfTheOrderSaysSo(t *testing.T) {
	t.Parallel()
	for warn, signal := range map[bool]string{true: "SIGUSR1", false: "SIGTERM"} {
		r := newRig(t)
		r.startWarnable(`$T | tee log`)
		r.link.Send(&wire.Directive{Amend: &wire.Order{Attempt: 1, Grace: durationpb.New(time.Hour), Warn: warn}})
		r.want(r.result(), stopped, 143)
		r.wantSaved(signal)
	}
}

func TestSIGTERMFollowsTheWarningAfterItsNotice(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	order := r.script(`trap 'echo warned' USR1; echo up; while :; do sleep 0.01; done`)
	order.Launch.Warning = &wire.Warning{Signal: "USR1", Before: durationpb.New(time.Second)}
	r.start(order)
	r.lines(1)
	r.link.Send(&wire.Directive{Amend: &wire.Order{Attempt: 1, Grace: durationpb.New(time.Hour), Warn: true}})
	r.lines(2)
	r.want(r.result(), stopped, 143)
}

// The order stands for another member that has exited on its own warning, a little earlier.
func TestGangMemberHasItsWarningThoughAnotherExitsFirst(t *testing.T) {
	t.Parallel()
	for name, limit := range map[string]time.Duration{"while it saves": time.Hour + time.Millisecond, "before it is warned": time.Hour + gangSkew} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			order := r.training(`exec $T`)
			order.Launch.Rendezvous = &wire.Rendezvous{Host: "::1", Port: 1234}
			order.Launch.Warning = &wire.Warning{Signal: "USR1", Before: durationpb.New(time.Hour)}
			r.start(order)
			r.lines(1)
			r.limit(limit)
			r.stop(time.Millisecond) // far less than it takes to save
			r.result()
			r.wantSaved("SIGUSR1")
		})
	}
}
