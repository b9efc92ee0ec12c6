package follow

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/pflag"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/cli/client"
	"github.com/allot/allot/internal/cli/term"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/protocol/duplex"
)

// Interaction is what the flags -i and -t ask for: this command's stdin, and a terminal, for a remote
// process.
type Interaction struct{ Stdin, Terminal bool }

// BindFlags adds -i and -t to flags.
func (i *Interaction) BindFlags(flags *pflag.FlagSet) {
	flags.BoolVarP(&i.Stdin, "stdin", "i", false, "pass stdin on, as an exact pipe")
	flags.BoolVarP(&i.Terminal, "tty", "t", false, "give it a terminal; implies -i")
}

// Wanted reports whether either flag was given.
func (i Interaction) Wanted() bool { return i.Stdin || i.Terminal }

// Apply makes a job interactive if that is wanted, or returns why it cannot be.
func (i Interaction) Apply(spec *job.Spec, style Style) error {
	stage := &spec.Stages[0]
	switch {
	case !i.Wanted():
		return nil
	case spec.Tasks() > 1 && (len(spec.Stages) > 1 || !stage.HasSoleLeader()):
		return fmt.Errorf("-i and -t take one task, but this job has %d", spec.Tasks())
	case i.Terminal && stage.Output != "":
		return errors.New("with -t the output goes to the terminal, so it cannot go to --output")
	case i.Terminal && style != Style{}:
		return errors.New("with -t the output goes to the terminal as it is, so it takes neither --prefix nor --json")
	}
	stage.Stdin, stage.Terminal = true, i.Terminal
	stage.NoRequeue = stage.NoRequeue || stage.Gang
	if i.Terminal {
		size := term.Size()
		env := map[string]string{"TERM": term.Type(), "COLUMNS": strconv.Itoa(int(size.Columns)), "LINES": strconv.Itoa(int(size.Rows))}
		maps.Copy(env, stage.Env)
		stage.Env = env
	}
	return spec.Validate()
}

// Attach rejoins a job that is under way, prints its recent output and what follows, and returns what `run`
// would exit with. An interactive job gets this command's stdin and terminal. A signal only detaches.
func (f *Follower) Attach(ctx context.Context, found *allotv1.GetJobResponse, signals <-chan os.Signal) error {
	if stages := found.Spec.Stages; len(stages) == 1 && (stages[0].Stdin || stages[0].Terminal) {
		// Passing /dev/null on would close the task's stdin.
		f.interact(Interaction{Stdin: !term.StdinIsNull(), Terminal: stages[0].Terminal}, stages[0].Gang, true)
		defer f.stdio.close()
	} else {
		place, err := f.api.Rejoin(ctx, f.request.Job)
		if err != nil {
			return err
		}
		f.job.Store(found.Job)
		f.resume(place)
	}
	if err := f.Start(ctx).Wait(signals); err != nil {
		return err
	}
	return f.conclude(ctx)
}

var errStarted = errors.New("the job has started")

// interact makes this command's stdin and terminal the task's, once the follower is started. A follower
// that rejoins starts with the recent output; any other prints all of it. The caller must close
// f.stdio. Of a gang, only rank 0 is shown.
func (f *Follower) interact(how Interaction, gang, rejoins bool) {
	if gang {
		f.request.Task = new(allotv1.TaskRef)
		f.printer.target.Task = f.request.Task
	}
	f.stdio = newStdio(f.api, f.console, how, f.reportBroken)
	f.beforeLog = func(ctx context.Context) error { return f.streamInteractively(ctx, rejoins) }
}

// streamInteractively waits for the task to start, and then exchanges input and output with it until
// its stream ends. The stream and the log count the same offsets, so it leaves the watch's cursor where
// the log is to take over.
func (f *Follower) streamInteractively(ctx context.Context, rejoins bool) error {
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
	if err != nil {
		return err
	}
	if task := f.request.GetTask(); task != nil {
		place.Attempts = slices.DeleteFunc(place.Attempts, func(a *allotv1.Attempt) bool { return a.GetTask() != task.GetIndex() })
	}
	if len(place.Attempts) == 0 {
		return nil
	}
	attempt := place.Attempts[0].Id
	maps.DeleteFunc(place.Cursor.Offsets, func(id, _ int64) bool { return id != attempt })
	if !rejoins {
		place.Cursor.Offsets[attempt] = 0
	}
	f.resume(place)
	out := f.printer.open[attempt]

	stream := client.NewStream(id, &allotv1.Opening{Attempt: attempt})
	f.stdio.start(ctx, stream)
	piece, err := stream.Read()
	if err == nil && rejoins {
		out.offset, out.midLine = piece.Offset, false
	}
	for ; err == nil; piece, err = stream.Read() {
		f.printer.output(&allotv1.Output{Attempt: attempt, Offset: piece.Offset, Stderr: piece.Stderr, Data: piece.Data})
		f.flush()
	}
	f.request.Cursor.Offsets[attempt] = out.offset
	f.stdio.modes.Restore() // otherwise allot's last notes could vanish with an alternate screen

	switch cause := duplex.CauseOf(err); {
	case cause == allotv1.HangUpCause_HANG_UP_CAUSE_ENDED:
		time.AfterFunc(term.ShortWait, f.stdio.raw.Close) // in case the server is slow to send the rest
		return nil
	case cause == allotv1.HangUpCause_HANG_UP_CAUSE_TAKEN && rejoins && !f.stdio.linked.Load():
		f.console.Note("%s to job %d's stdin, so this one only follows the output", err, id)
		return nil
	case cause == allotv1.HangUpCause_HANG_UP_CAUSE_UNSPECIFIED:
		<-ctx.Done() // this end has hung up, and the command is about to exit
	}
	return fmt.Errorf("detached from job %d: %w", id, err)
}

// resume makes the watch start at place's cursor, in the middle of place's attempts.
func (f *Follower) resume(place *allotv1.RejoinResponse) {
	f.request.Cursor, f.printer.job = place.Cursor, f.job.Load()
	for _, attempt := range place.Attempts {
		f.printer.resume(attempt, place.Cursor.Offsets[attempt.Id])
	}
}
