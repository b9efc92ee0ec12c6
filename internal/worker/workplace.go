package worker

import (
	"bytes"
	"encoding/gob"
	"fmt"
	"os"
	"path/filepath"

	"github.com/allot/allot/internal/base/atomicfile"
	"github.com/allot/allot/internal/files/kept"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/protocol/wire"
)

// workplace is a folder from which an attempt keeps files. It is written down before the attempt starts,
// so that any later worker can store the files, even after a reboot. It is stored with gob, since a path
// need not be text.
type workplace struct {
	Store   string // the id of the server's store
	Job     job.ID
	Attempt job.AttemptID
	User    string
	Dir     string
	Query   kept.Query // Disposable says that Dir is a copy of a snapshot

	// Expected are the globs that should each match a file, if the attempt has Succeeded.
	Expected  []string
	Succeeded bool
	// Resumed says that the task has kept files before, which this attempt's replace even if it has none.
	Resumed bool
	// TookOver is the earlier attempt that had left this copy, if any.
	TookOver job.AttemptID
	// Left says that the attempt has ended, and that the copy stays since not all of it was stored.
	Left bool
	// Bytes and Changes measure the files of a left copy, if another try could store them.
	Bytes   int64
	Changes int

	late lateUpload
}

// everything is the query for all that has changed, whatever the globs say.
func (w *workplace) everything() kept.Query {
	query := w.Query
	query.Globs = nil
	return query
}

func (w *workplace) ref() *wire.AttemptRef {
	return &wire.AttemptRef{Job: int64(w.Job), Attempt: int64(w.Attempt)}
}

// workplaces is the folder in which they are written down.
type workplaces string

func (f workplaces) path(w *workplace) string {
	return filepath.Join(string(f), fmt.Sprintf("%d-%s.gob", w.Attempt, w.Store))
}

func (f workplaces) save(w *workplace) error {
	var data bytes.Buffer
	if err := gob.NewEncoder(&data).Encode(w); err != nil {
		return err
	}
	if err := os.MkdirAll(string(f), 0o700); err != nil {
		return err
	}
	return atomicfile.WriteVia(f.path(w)+".draft", f.path(w), data.Bytes())
}

func (f workplaces) remove(w *workplace) error { return os.RemoveAll(f.path(w)) }

// load returns all workplaces. One whose file is damaged, as by a power cut, has only its attempt.
func (f workplaces) load() (all []*workplace) {
	entries, _ := os.ReadDir(string(f)) // most workers have no such folder
	for _, entry := range entries {
		path := filepath.Join(string(f), entry.Name())
		if filepath.Ext(path) != ".gob" {
			_ = os.Remove(path) // a draft
			continue
		}
		w := new(workplace)
		if data, err := os.ReadFile(path); err != nil || gob.NewDecoder(bytes.NewReader(data)).Decode(w) != nil {
			w = &workplace{Attempt: attemptOfName(entry.Name())}
		}
		all = append(all, w)
	}
	return all
}
