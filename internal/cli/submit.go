package cli

import (
	"bufio"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"

	"connectrpc.com/connect"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/cli/client"
	"github.com/allot/allot/internal/cli/exit"
	"github.com/allot/allot/internal/cli/follow"
	"github.com/allot/allot/internal/cli/term"
	"github.com/allot/allot/internal/cli/view"
	"github.com/allot/allot/internal/config/jobfile"
	"github.com/allot/allot/internal/files/home"
	"github.com/allot/allot/internal/files/workdir"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/protocol/convert"
	"github.com/allot/allot/internal/protocol/launch"
)

// submit submits the job and, unless told to detach, follows it to its end.
func (r *runner) submit(ctx context.Context, api *client.Client, spec *job.Spec, signals chan os.Signal) error {
	pinning, pinned := exit.UntilSignal(ctx, signals, 0)
	if err := cmp.Or(client.PinImages(pinning, spec), pinned()); err != nil {
		return err
	}
	if r.dry {
		return r.dryRun(ctx, api, spec, signals)
	}
	archive, err := r.uploadSnapshot(ctx, api, spec, signals)
	if err != nil {
		archive.Close()
		return err
	}
	spec.Stages[0].Piped = r.wantsPipe(spec)
	// After a signal, a submission under way gets time to finish, so that its job can be cancelled.
	submitting, submitted := exit.UntilSignal(ctx, signals, follow.CancelTimeout)
	id, err := r.submitJob(submitting, api, spec, archive)
	archive.Close()
	interrupt := submitted()
	switch {
	case err != nil && interrupt != nil:
		return fmt.Errorf("interrupted with no answer from the server; `allot jobs` shows whether it has the job: %w", err)
	case err != nil:
		return err
	case r.detach:
		return printResult(r.cmd, r.style.JSON, map[string]int64{"id": id}, fmt.Sprintln(id))
	}
	f := follow.New(api, r.console, &allotv1.WatchJobRequest{Job: id, Task: r.watched, Follow: true}, &r.style)
	err = f.Foreground(ctx, spec, r.how, signals, !r.local)
	switch ended := convert.StateFromAPI(f.Job().GetState()).Ended(); {
	case r.local && spec.Snapshot != "":
		r.unrescued = r.rescueFiles(ctx, api, client.Ref{Job: id})
	case !r.local && ended && spec.KeepsFiles():
		noteFiles(ctx, api, r.console, client.Ref{Job: id})
	}
	return err
}

// wantsPipe reports whether the job is one task whose every byte this command is to pass to a file or a
// pipe. Such a task waits for its reader. Output that is only shown on a terminal never makes a task
// wait.
func (r *runner) wantsPipe(spec *job.Spec) bool {
	return !r.detach && !r.how.Wanted() && spec.Tasks() == 1 && !spec.Stages[0].Elastic() && spec.Stages[0].Output == "" && !term.StdoutIsTerminal()
}

func (r *runner) submitJob(ctx context.Context, api *client.Client, spec *job.Spec, archive *workdir.Archive) (int64, error) {
	if err := resolveLast(ctx, api, spec); err != nil {
		return 0, err
	}
	accepted, err := api.Submit(ctx, &allotv1.SubmitJobRequest{Spec: convert.SpecToAPI(spec), IdempotencyKey: rand.Text()}, archive)
	if connect.IsWireError(err) {
		return 0, fmt.Errorf("the job was refused: %w", err)
	}
	for _, warning := range accepted.GetWarnings() {
		note(r.cmd, "warning: %s", warning)
	}
	return accepted.GetJob(), err
}

// resolveLast puts the number of the caller's latest job in place of the word last.
func resolveLast(ctx context.Context, api *client.Client, spec *job.Spec) error {
	for i, id := range spec.AfterJobs {
		if id == jobfile.LastJob {
			last, err := client.LastJob(ctx, api)
			if err != nil {
				return err
			}
			spec.AfterJobs[i] = job.ID(last)
		}
	}
	return nil
}

// dryRun prints the job's tasks and what the server would do with them. If the job would be refused, it
// still prints the tasks, and then fails. signals is nil unless the caller has caught them, to remove a
// throw-away cluster.
func (r *runner) dryRun(ctx context.Context, api *client.Client, spec *job.Spec, signals chan os.Signal) error {
	ctx, done := exit.UntilSignal(ctx, signals, 0)
	defer done() //nolint:errcheck // an interrupted run fails by itself
	v := view.DryRun{Total: spec.Tasks()}
	answer, failure := requestDryRun(ctx, api, spec, true)
	if r.tree != nil {
		v.Snapshot = &view.Snapshot{Files: r.tree.Files(), Bytes: r.tree.Size()}
		if failure == nil {
			failure = checkSnapshotSize(ctx, api, r.tree)
		}
	}
	v.Accepted = failure == nil
	if v.Accepted {
		v.Queue, v.StartNow = answer.GetQueue(), int(answer.GetStartNow())
	} else {
		v.Error, answer = client.ErrorText(failure), nil
	}
	v.Waits = view.Map(answer.GetWaits(), view.NewWait)
	out := bufio.NewWriter(r.cmd.OutOrStdout())
	var err error
	if r.style.JSON {
		err = v.WriteJSON(ctx, out, spec)
	} else {
		err = v.WriteText(out, spec)
	}
	err = errors.Join(err, out.Flush())
	if errors.Is(err, syscall.EPIPE) {
		return failure // the reader has closed the pipe, as head does
	}
	return errors.Join(failure, err)
}

// requestDryRun asks the server what would become of the job if it were submitted now.
func requestDryRun(ctx context.Context, api *client.Client, spec *job.Spec, estimate bool) (*allotv1.RehearseJobResponse, error) {
	if err := resolveLast(ctx, api, spec); err != nil {
		return nil, err
	}
	answer, err := api.RehearseJob(ctx, &allotv1.RehearseJobRequest{Spec: convert.SpecToAPI(spec), Estimate: estimate})
	if connect.IsWireError(err) && connect.CodeOf(err) != connect.CodeUnavailable {
		return nil, fmt.Errorf("the job would be refused: %w", err)
	}
	return answer, err
}

// largeSnapshot is the size from which an upload is announced, and preceded by a dry run, so that a job
// that would be refused costs no upload.
const largeSnapshot = 16 << 20

// scanSnapshot lists what a job's snapshot would hold, or returns nil if it asks for none.
func scanSnapshot(ctx context.Context, spec *job.Spec) (*workdir.Tree, error) {
	if spec.Snapshot != jobfile.TakeSnapshot {
		return nil, nil
	}
	spec.Snapshot = ""
	never := []string{string(home.MachineWide)}
	if h, err := home.Default(); err == nil {
		never = append(never, string(h))
	}
	if login, err := home.LoginFile(); err == nil {
		never = append(never, login)
	}
	tree, err := workdir.Scan(ctx, spec.Dir, never...)
	if err != nil {
		return nil, fmt.Errorf("cannot take the snapshot: %w", err)
	}
	for i := range spec.Stages {
		stage := &spec.Stages[i]
		switch dir, inside := launch.CwdInCopy(spec, stage.Cwd); {
		case inside && !stage.MakesCwd() && !tree.HasFolder(dir):
			return nil, fmt.Errorf("cwd %q is not in the snapshot: there is no such folder, or git ignores it", stage.Cwd)
		case !inside && !filepath.IsAbs(stage.Cwd):
			return nil, fmt.Errorf("cwd %q leads out of the snapshot: submit from a directory that holds it, or give an absolute path to run outside the copy", stage.Cwd)
		}
	}
	return tree, nil
}

func checkSnapshotSize(ctx context.Context, api *client.Client, tree *workdir.Tree) error {
	limit, err := api.GetSnapshotLimit(ctx, new(allotv1.GetSnapshotLimitRequest))
	if err != nil {
		return err
	}
	return tree.CheckSize(limit.GetBytes())
}

// uploadSnapshot sends the job's snapshot, if it has one, and names it in spec. The
// caller closes the archive.
func (r *runner) uploadSnapshot(ctx context.Context, api *client.Client, spec *job.Spec, signals chan os.Signal) (archive *workdir.Archive, err error) {
	if r.tree == nil {
		return nil, nil
	}
	ctx, done := exit.UntilSignal(ctx, signals, 0)
	defer func() { err = cmp.Or(done(), err) }()
	if err := checkSnapshotSize(ctx, api, r.tree); err != nil {
		return nil, err
	}
	large := r.tree.Size() >= largeSnapshot
	if large {
		if _, err := requestDryRun(ctx, api, spec, false); err != nil {
			return nil, err
		}
	}
	archive, err = r.tree.Pack(ctx)
	if err != nil {
		return nil, fmt.Errorf("cannot take the snapshot: %w", err)
	}
	spec.Snapshot = string(archive.Digest)
	err = api.Upload(ctx, archive, func() {
		if large {
			r.console.Note("uploading a snapshot of %s", workdir.FormatSize(archive.Size))
		}
	})
	return archive, err
}
