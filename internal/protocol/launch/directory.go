package launch

import (
	"cmp"
	"path/filepath"
	"strings"

	"github.com/allot/allot/internal/files/workdir"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/protocol/taskenv"
	"github.com/allot/allot/internal/protocol/wire"
)

// CwdInCopy returns a stage's cwd relative to a copy of the job's snapshot, or else
// as an absolute path.
func CwdInCopy(spec *job.Spec, cwd string) (dir string, inside bool) {
	dir = workingDir(spec, cwd)
	if relative, inside := workdir.Within(workingDir(spec, ""), dir); inside {
		return relative, true
	}
	return dir, false
}

func workingDir(spec *job.Spec, cwd string) string {
	if filepath.IsAbs(cwd) {
		return filepath.Clean(cwd)
	}
	return filepath.Join(cmp.Or(spec.Dir, "/"), cwd)
}

// chooseDirectory says where a task starts and where its output goes. With a snapshot
// the output file stays where it would be without one, since the copy does not last.
func (a *assembly) chooseDirectory() {
	t, launch := a.task, a.launch
	paths := t.stage.PathPlaceholders(t.attempt.Ordinal, t.attempt.Job, t.attempt.Number)
	cwd := paths.Expand(t.stage.Cwd)
	launch.Dir, launch.Output = workingDir(t.Spec, cwd), paths.Expand(t.stage.Output)
	if t.stage.MakesCwd() {
		launch.DirsToMake = int32(strings.Count(filepath.Clean(cwd), "/") + 1)
	}
	if t.container {
		launch.Dir = cwd
	}
	inCopy, inside := CwdInCopy(t.Spec, cwd)
	if (t.Spec.Snapshot == "" || !inside) && a.followMount() {
		inCopy = launch.Dir
	}
	if t.Spec.Snapshot == "" {
		return
	}
	if launch.Output != "" && !filepath.IsAbs(launch.Output) {
		launch.Output = filepath.Join(launch.Dir, launch.Output)
	}
	launch.Snapshot = &wire.Snapshot{Digest: t.Spec.Snapshot, Cwd: inCopy}
}

// nameDirectories tells a task where it is, and where its job came from.
func (a *assembly) nameDirectories() {
	if filepath.IsAbs(a.launch.Dir) {
		a.env.Set("PWD", a.launch.Dir)
	}
	if !a.task.container {
		a.env.Set(taskenv.SubmitDir, workingDir(a.task.Spec, ""))
	}
}

// enterSnapshot has a task start in its copy of the job's snapshot.
func (a *assembly) enterSnapshot() {
	if a.launch.Snapshot == nil {
		return
	}
	dir := a.launch.Snapshot.Cwd
	if !filepath.IsAbs(dir) {
		dir = filepath.Join(a.worker.SnapshotDir, dir)
	}
	if pwd, _ := a.env.Lookup("PWD"); pwd == a.launch.Dir { // otherwise the job has set its own PWD
		a.env.Set("PWD", dir)
	}
	a.launch.Dir = dir
	a.env.Set(taskenv.SnapshotDir, a.worker.SnapshotDir)
}
