package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/cli/client"
	"github.com/allot/allot/internal/protocol/duplex"
)

var errStarted = errors.New("the job has started")

// interact makes this command's stdin and terminal the task's, once the follower is started. A follower that
// rejoins starts with the recent output; any other prints all of it. The caller must close f.remote.
func (f *follower) interact(how interaction, rejoins bool) {
	f.remote = newRemote(f.api, f.console, how, f.breaks)
	f.prelude = func(ctx context.Context) error { return f.converse(ctx, rejoins) }
}

// converse has the task's stream for as long as that lasts. It leaves the cursor
// where the log takes over, since the two have the same offsets.
func (f *follower) converse(ctx context.Context, rejoins bool) error {
	id := f.request.Job
	if err := f.api.Watch(ctx, &allotv1.WatchJobRequest{Job: id, Follow: true}, func(response *allotv1.WatchJobResponse) error {
		if response.GetJob() != nil {
			f.job.Store(response.GetJob())
		}
		if response.GetJob().GetCounts().GetRunning() > 0 {
			return errStarted
		}
		return nil
	}); err != nil && !errors.Is(err, errStarted) {
		return err
	}
	place, err := f.api.Rejoin(ctx, id)
	if err != nil || len(place.Attempts) == 0 {
		return err
	}
	attempt := place.Attempts[0].Id
	if !rejoins {
		place.Cursor.Offsets[attempt] = 0
	}
	f.resume(place)
	out := f.transcript.open[attempt]

	stream := client.NewStream(id, &allotv1.Opening{Attempt: attempt})
	f.remote.start(ctx, stream)
	piece, err := stream.Read()
	if err == nil && rejoins {
		out.offset, out.midLine = piece.Offset, false
	}
	for ; err == nil; piece, err = stream.Read() {
		f.transcript.output(&allotv1.Output{Attempt: attempt, Offset: piece.Offset, Stderr: piece.Stderr, Data: piece.Data})
		f.flush()
	}
	f.request.Cursor.Offsets[attempt] = out.offset
	f.remote.screen.setAside() // or allot's last notes would vanish with an alternate screen

	switch cause := duplex.CauseOf(err); {
	case cause == allotv1.HangUpCause_HANG_UP_CAUSE_ENDED:
		time.AfterFunc(moment, f.remote.tty.close) // should the server keep the rest waiting
		return nil
	case cause == allotv1.HangUpCause_HANG_UP_CAUSE_TAKEN && rejoins && !f.remote.linked.Load():
		f.console.note("%s to job %d's stdin, so this one only follows the output", err, id)
		return nil
	case cause == allotv1.HangUpCause_HANG_UP_CAUSE_UNSPECIFIED:
		<-ctx.Done() // this end has hung up, and the command is on its way out
	}
	return fmt.Errorf("detached from job %d: %w", id, err)
}

// resume makes the watch go on from a place.
func (f *follower) resume(place *allotv1.RejoinResponse) {
	f.request.Cursor, f.transcript.job = place.Cursor, f.job.Load()
	for _, attempt := range place.Attempts {
		f.transcript.resume(attempt, place.Cursor.Offsets[attempt.Id])
	}
}
