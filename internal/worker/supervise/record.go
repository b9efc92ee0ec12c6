package supervise

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"

	"github.com/allot/allot/internal/model/job"
)

func (f Folder) record(id ID) string { return filepath.Join(f.supervisors(), id.String()+".attempts") }

// Record writes down the attempts that a supervisor has, or is about to be given. If that
// fails there is no record, rather than an old one.
func (f Folder) Record(id ID, attempts []job.AttemptID) error {
	text, err := json.Marshal(attempts)
	if err != nil {
		return err
	}
	// Every task pays for this write, so it overwrites the file in place. Recorded ignores what is left of
	// a longer record.
	file, err := os.OpenFile(f.record(id), os.O_WRONLY|os.O_CREATE, 0o600)
	if err == nil {
		_, err = file.Write(append(text, '\n'))
		err = errors.Join(err, file.Close())
	}
	if err != nil {
		return errors.Join(err, os.RemoveAll(f.record(id)))
	}
	return nil
}

// Recorded returns what Record last wrote, and whether there is a record.
func (f Folder) Recorded(id ID) (attempts []job.AttemptID, recorded bool) {
	file, err := os.Open(f.record(id))
	if err != nil {
		return nil, false
	}
	defer file.Close()
	recorded = json.NewDecoder(file).Decode(&attempts) == nil
	return attempts, recorded
}
