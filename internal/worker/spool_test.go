package worker

import (
	"testing"

	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/files/tasklog"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/protocol/wire"
)

func TestTheServerHearsOfOutputThatTheSpoolLacks(t *testing.T) {
	spool := func(_ job.AttemptID, offset int64) (tasklog.Chunk, bool) {
		return tasklog.Chunk{Data: []byte("text")}, offset == 0
	}
	r := NewReconciler()
	r.Observe(&wire.Status{Running: 1, Printed: true, PrintedBytes: 10})
	expect.Equal(t, "while it runs", r.Next(spool), &wire.WorkerMessage{Output: []*wire.Output{{Attempt: 1, Data: []byte("text")}, {Attempt: 1, Offset: 10}}})
	result := &wire.Result{Attempt: 1}
	r.Observe(&wire.Status{Ended: []*wire.Ended{{Result: result, Printed: true, PrintedBytes: 12}}})
	expect.Equal(t, "at its end", r.Next(spool), &wire.WorkerMessage{Output: []*wire.Output{{Attempt: 1, Offset: 12}}, Results: []*wire.Result{result}})
}
