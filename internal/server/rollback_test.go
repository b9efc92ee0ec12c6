package server

import (
	"os"
	"testing"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/base/expect"
)

// Nothing shows this rollback but the log: no job was submitted since the copy.
func TestAnAttemptWhoseEndWasRolledBackDoesNotContinueItsLog(t *testing.T) {
	f := newFixture(t)
	w := f.join("n", offer(1, "l"))
	id := f.submit(tasks(1))
	first := w.order().Attempt
	stop := func() {
		f.cancel()
		expect.OK(t, f.wait())
	}
	stop()
	database := f.options.Home.Database()
	copied := expect.Value(os.ReadFile(database))
	f.start()
	w = f.join("n", offer(1, "l", first))
	w.print(first, 0, "one run")
	w.report(exited(first, 0))
	stop()

	expect.OK(t, os.WriteFile(database, copied, 0o600))
	expect.OK(t, os.Remove(database+"-synced"))
	f.start()
	w = f.join("n", offer(1, "l"))
	second := w.order().Attempt
	w.print(second, 0, "another, longer run")
	w.report(exited(second, 0))
	expect.Equal(t, "the first outcome", f.attempts(id)[0].Outcome, allotv1.Outcome_OUTCOME_LOST)
	expect.Equal(t, "the output", f.logs(id).output, map[int64]string{first: "one run", second: "another, longer run"})
}
