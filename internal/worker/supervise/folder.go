package supervise

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"

	"github.com/allot/allot/internal/base/atomicfile"
	"github.com/allot/allot/internal/files/tasklog"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/protocol/wire"
)

// ID names a supervisor. It is also the mark that the supervisor's descendants carry.
type ID uint64

// newID returns a random id. As a value of RLIMIT_LOCKS it is too large to be a limit that anyone
// meant, and less than "unlimited".
func newID() ID { return 1<<61 | rand.N[ID](1<<61) }

func (id ID) String() string { return strconv.FormatUint(uint64(id), 16) }

func parseID(text string) (ID, error) {
	id, err := strconv.ParseUint(text, 16, 64)
	return ID(id), err
}

// Folder is the absolute path of what a worker shares with its supervisors:
//
//	supervisors/ID.sock     a supervisor's socket
//	supervisors/ID.results  what it left when it exited
//	supervisors/ID.draft    either of those, in the making
//	supervisors/ID.attempts the attempts that its worker has given it
//	supervisors/ID.cgroups  where its attempts' cgroups are
//	supervisors/ID.allocation/ its allocation's script, and Slurm's commands
//	calls.sock              where the worker takes its allocations' calls of the server
//	supervisors.log         their stderr, empty unless one crashes
//	reports/ID/             where its attempt's $ALLOT_REPORT is
//	spool/                  attempts' output
type Folder string

// Spool holds the output of the attempts whose results have not been acknowledged.
func (f Folder) Spool() tasklog.Folder {
	return tasklog.Folder{Path: filepath.Join(string(f), "spool")}
}

func (f Folder) supervisors() string { return filepath.Join(string(f), "supervisors") }

func (f Folder) file(id ID, suffix string) string {
	return filepath.Join(string(f), "supervisors", id.String()+suffix)
}

func (f Folder) socket(id ID) string      { return f.file(id, ".sock") }
func (f Folder) results(id ID) string     { return f.file(id, ".results") }
func (f Folder) draft(id ID) string       { return f.file(id, ".draft") }
func (f Folder) record(id ID) string      { return f.file(id, ".attempts") }
func (f Folder) cgroupsFile(id ID) string { return f.file(id, ".cgroups") }

// List returns the supervisors that run, were killed, or left results.
func (f Folder) List() ([]ID, error) {
	// One reading could miss a supervisor that writes its results and removes its socket meanwhile. The
	// results stay, so a second reading finds it.
	var ids []ID
	for range 2 {
		entries, err := os.ReadDir(f.supervisors())
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		for _, entry := range entries {
			name := entry.Name()
			if id, err := parseID(strings.TrimSuffix(name, filepath.Ext(name))); err == nil {
				ids = append(ids, id)
			}
		}
	}
	slices.Sort(ids)
	return slices.Compact(ids), nil
}

// SavedResults returns the results that a supervisor wrote before it went. If they are not complete, it
// may have begun other attempts, whose processes may still run.
func (f Folder) SavedResults(id ID) (status *wire.Status, complete bool) {
	_, err := os.Lstat(f.socket(id))
	exited := errors.Is(err, fs.ErrNotExist)
	status = new(wire.Status)
	data, err := os.ReadFile(f.results(id))
	if err != nil {
		return status, exited && errors.Is(err, fs.ErrNotExist)
	}
	if proto.Unmarshal(data, status) != nil {
		return new(wire.Status), false
	}
	return status, exited
}

// Forget removes the files and cgroups of a supervisor that has gone.
func (f Folder) Forget(id ID) error {
	return errors.Join(f.destroyCgroups(id), f.removeReports(id), f.removeBatchFolders(id), os.RemoveAll(f.cgroupsFile(id)), os.RemoveAll(f.record(id)),
		os.RemoveAll(f.results(id)), os.RemoveAll(f.draft(id)), os.RemoveAll(f.socket(id)))
}

// Clear removes all that supervisors have left. None may be running.
func (f Folder) Clear() error {
	return errors.Join(os.RemoveAll(f.supervisors()), os.RemoveAll(f.reports()), os.RemoveAll(f.Spool().Path))
}

// saveResults writes a supervisor's results. It need not sync, since a worker begins a new incarnation
// after a reboot.
func (f Folder) saveResults(id ID, ended []*wire.Ended) error {
	data, err := proto.Marshal(&wire.Status{Ended: ended})
	if err != nil {
		return err
	}
	return atomicfile.WriteVia(f.draft(id), f.results(id), data)
}

// Record writes down the attempts that a supervisor has, or is about to be given. If that
// fails there is no record, rather than an old one.
func (f Folder) Record(id ID, attempts []job.AttemptID) error {
	text, err := json.Marshal(attempts)
	if err != nil {
		return err
	}
	// Every task pays for this write, so it overwrites the file in place. Recorded ignores what is left of
	// a longer record.
	path := f.record(id)
	if err := overwrite(path, append(text, '\n')); err != nil {
		return errors.Join(&fs.PathError{Op: "write", Path: path, Err: err}, os.RemoveAll(path))
	}
	return nil
}

// overwrite writes data at the start of a file, in three system calls. An os.File would add five, in trying
// to poll it.
func overwrite(path string, data []byte) error {
	fd, err := unix.Open(path, unix.O_WRONLY|unix.O_CREAT|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return err
	}
	n, err := unix.Write(fd, data)
	if err == nil && n < len(data) {
		err = io.ErrShortWrite
	}
	return errors.Join(err, unix.Close(fd))
}

// Recorded returns what Record last wrote, and whether there is a record.
func (f Folder) Recorded(id ID) (attempts []job.AttemptID, recorded bool) {
	text, _ := os.ReadFile(f.record(id)) // a missing file has no record in it
	recorded = json.NewDecoder(bytes.NewReader(text)).Decode(&attempts) == nil
	return attempts, recorded
}
