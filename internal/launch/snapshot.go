package launch

import (
	"path/filepath"

	"github.com/allot/allot/internal/job"
	"github.com/allot/allot/internal/snapshot"
	"github.com/allot/allot/internal/wire"
)

const (
	// SubmitDirVariable holds the directory from which the job was submitted.
	SubmitDirVariable = "ALLOT_SUBMIT_DIR"
	// CopyVariable holds the top of an attempt's copy of its job's snapshot.
	CopyVariable = "ALLOT_SNAPSHOT_DIR"

	// noSnapshots is the directory for a worker that does not know the field, which
	// must fail rather than run the files as they are now.
	noSnapshots = "/this node's allot is too old for snapshots"
)

// CwdInCopy returns a stage's directory relative to a copy of the job's snapshot,
// or else as an absolute path.
func CwdInCopy(spec *job.Spec, stage *job.Stage) (dir string, inside bool) {
	dir = workingDir(spec, stage)
	if relative, inside := snapshot.Within(workingDir(spec, new(job.Stage)), dir); inside {
		return relative, true
	}
	return dir, false
}

// moveIntoCopy has an attempt start in a copy of its job's snapshot. Its output
// file stays where it would be without one, since the copy does not last.
func moveIntoCopy(message *wire.Launch, spec *job.Spec, stage *job.Stage) {
	if message.Output != "" && !filepath.IsAbs(message.Output) {
		message.Output = filepath.Join(message.Dir, message.Output)
	}
	cwd, _ := CwdInCopy(spec, stage)
	message.Dir, message.Snapshot = noSnapshots, &wire.Snapshot{Digest: spec.Snapshot, Cwd: cwd}
}
