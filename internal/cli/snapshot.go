package cli

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/cli/client"
	"github.com/allot/allot/internal/config/jobfile"
	"github.com/allot/allot/internal/files/home"
	"github.com/allot/allot/internal/files/workdir"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/protocol/launch"
)

// largeSnapshot is the size from which an upload is announced, and preceded by a
// look whether the job would be refused.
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
	ctx, done := untilSignal(ctx, signals, 0)
	defer func() { err = cmp.Or(done(), err) }()
	if err := checkSnapshotSize(ctx, api, r.tree); err != nil {
		return nil, err
	}
	large := r.tree.Size() >= largeSnapshot
	if large {
		if _, err := rehearse(ctx, api, spec); err != nil {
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
			r.console.note("uploading a snapshot of %s", workdir.FormatSize(archive.Size))
		}
	})
	return archive, err
}
