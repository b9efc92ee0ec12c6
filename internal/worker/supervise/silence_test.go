package supervise

import (
	"testing"
	"time"

	"github.com/allot/allot/internal/base/expect"
)

func TestOnlyATasksOwnTimeCountsAsSilence(t *testing.T) {
	for name, c := range map[string]struct {
		prepare func(*attempt)
		silent  bool
	}{
		"it ran":           {func(*attempt) {}, true},
		"it printed":       {func(a *attempt) { a.output.taken.Add(1) }, false},
		"it pulls":         {func(a *attempt) { a.images.starting = true }, false},
		"it has pulled":    {func(a *attempt) { a.images.starting = true; a.listen(); a.beginProgram() }, false},
		"it is paused":     {func(a *attempt) { a.pausedAt = a.began }, false},
		"it was paused":    {func(a *attempt) { a.pausedFor = 2 * time.Hour }, false},
		"it is read late":  {func(a *attempt) { a.output.waiting.Add(1) }, false},
		"it was read late": {func(a *attempt) { a.output.waiting.Add(1); a.listen(); a.output.waiting.Add(-1) }, false},
		"it is ending":     {func(a *attempt) { a.killer = new(killer) }, false},
	} {
		a := &attempt{
			began: time.Now().Add(-2 * time.Hour), silence: silence{timeout: time.Hour}, alarm: stoppedTimer(),
			images: new(images), output: new(output), reports: new(reports), limits: new(limits),
		}
		c.prepare(a)
		a.listen()
		expect.Equal(t, name, a.silence.toWire() != nil, c.silent)
	}
}
