package supervise

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"
)

// publicReports is where root puts the report files of other users, who cannot enter a worker's folder.
const publicReports = "/var/cache/allot/reports"

// reportFolders gives each attempt the path of its report file, in a folder that only its user can enter
// and that holds nothing else. A folder serves one attempt after another until one writes there, so most
// attempts need nothing made or removed.
type reportFolders struct {
	own, public string
	ready       map[string]string // by user, the file's path in a folder that is known to exist
}

func newReportFolders(folder Folder, id ID) *reportFolders {
	return &reportFolders{filepath.Join(folder.reports(), id.String()), filepath.Join(publicReports, id.String()), map[string]string{}}
}

// file returns the path for a user's next attempt. There is no file there yet.
func (f *reportFolders) file(user identity) (string, error) {
	if path := f.ready[user.name]; path != "" {
		return path, nil
	}
	dir, err := f.create(user)
	if err != nil {
		return "", err
	}
	f.ready[user.name] = filepath.Join(dir, "report.jsonl")
	return f.ready[user.name], nil
}

func (f *reportFolders) create(user identity) (dir string, _ error) {
	defer unix.Umask(unix.Umask(0o022))
	if user.credential == nil {
		return f.own, os.MkdirAll(f.own, 0o700)
	}
	dir = filepath.Join(f.public, strconv.Itoa(int(user.credential.Uid)))
	if err := errors.Join(os.MkdirAll(f.public, 0o755), os.MkdirAll(dir, 0o700)); err != nil {
		return "", err
	}
	return dir, os.Chown(dir, int(user.credential.Uid), int(user.credential.Gid))
}

func (f Folder) reports() string { return filepath.Join(string(f), "reports") }

// removeReports removes all of a supervisor's folders for reports.
func (f Folder) removeReports(id ID) error {
	all := newReportFolders(f, id)
	err := os.RemoveAll(all.own)
	if _, missing := os.Lstat(all.public); missing == nil {
		err = errors.Join(err, os.RemoveAll(all.public))
	}
	return err
}

// openReports readies the attempt's report file, and returns its path. A node that has no place for one
// still runs the attempt, since most report nothing.
func (s *supervisor) openReports(a *attempt, user identity) string {
	path, err := s.reportFolders.file(user)
	if err != nil {
		a.output.printNote("whatever this task reports is lost, since its node has no place for it: " + err.Error())
		return os.DevNull
	}
	a.reports.watch(path, user, a.output)
	return path
}

// closeReports reads the rest of the attempt's report file, and removes it. Its processes must be gone.
func (s *supervisor) closeReports(a *attempt) {
	written := a.reports.finish()
	if written {
		_ = os.RemoveAll(filepath.Dir(a.reports.path)) // the file goes, even if something else there cannot
	}
	if written || a.result.GetExitCode() != 0 { // it may have failed for want of the folder
		delete(s.reportFolders.ready, a.reports.user.name)
	}
}
