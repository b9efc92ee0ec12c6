package cli

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"

	"connectrpc.com/connect"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/cli/client"
	"github.com/allot/allot/internal/config/jobfile"
	"github.com/allot/allot/internal/files/workdir"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/protocol/convert"
)

// submit hands the job in and, unless told to detach, stays with it.
func (r *runner) submit(ctx context.Context, api *client.Client, spec *job.Spec, signals chan os.Signal) error {
	if r.dry {
		return r.dryRun(ctx, api, spec, signals)
	}
	archive, err := r.uploadSnapshot(ctx, api, spec, signals)
	if err != nil {
		archive.Close()
		return err
	}
	spec.Stages[0].Piped = r.wantsPipe(spec)
	// A submission under way gets time to finish, so that it can be cancelled.
	submitting, submitted := untilSignal(ctx, signals, cancelPatience)
	id, err := submitJob(submitting, api, spec, archive)
	archive.Close()
	interrupt := submitted()
	switch {
	case err != nil && interrupt != nil:
		return fmt.Errorf("interrupted with no answer from the server; `allot jobs` shows whether it has the job: %w", err)
	case err != nil:
		return err
	case r.detach:
		return printResult(r.cmd, r.style.asJSON, map[string]int64{"id": id}, fmt.Sprintln(id))
	}
	f := newFollower(api, r.console, &allotv1.WatchJobRequest{Job: id, Task: r.watched, Follow: true}, &r.style)
	return f.foreground(ctx, spec, r.how, signals, !r.local)
}

// wantsPipe reports whether the job is one task whose every byte this command is to
// pass to a file or a pipe. A terminal only shows output, and holds no task up.
func (r *runner) wantsPipe(spec *job.Spec) bool {
	return !r.detach && !r.how.wanted() && spec.Tasks() == 1 && spec.Stages[0].Output == "" && !stdoutIsTerminal()
}

func submitJob(ctx context.Context, api *client.Client, spec *job.Spec, archive *workdir.Archive) (int64, error) {
	if err := resolveLast(ctx, api, spec); err != nil {
		return 0, err
	}
	accepted, err := api.Submit(ctx, &allotv1.SubmitJobRequest{Spec: convert.SpecToAPI(spec), IdempotencyKey: rand.Text()}, archive)
	if connect.IsWireError(err) {
		return 0, fmt.Errorf("the job was refused: %w", err)
	}
	return accepted.GetJob(), err
}

// resolveLast puts the number of the caller's latest job in place of the word last.
func resolveLast(ctx context.Context, api *client.Client, spec *job.Spec) error {
	for i, id := range spec.AfterJobs {
		if id == jobfile.LastJob {
			last, err := lastJobOf(ctx, api)
			if err != nil {
				return err
			}
			spec.AfterJobs[i] = job.ID(last)
		}
	}
	return nil
}
