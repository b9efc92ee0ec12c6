package home

import (
	"cmp"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/allot/allot/internal/base/atomicfile"
)

// Folders are where a server keeps what its database does not hold. Within each, a store's share lies under
// the store's id, since a new store numbers its attempts anew.
type Folders struct {
	Logs      string `json:"logs"`
	Snapshots string `json:"snapshots"`
	Storage   string `json:"storage,omitempty"` // the URL of the bucket to which their contents move, if any
}

// Files returns the folder of the files that tasks have kept. It lies in that of the snapshots, which
// standbys share.
func (f Folders) Files() string { return filepath.Join(f.Snapshots, "files") }

// Folders returns the folders that the settings log_dir and snapshot_dir lead to. Either may be empty.
func (h Home) Folders(logDir, snapshotDir string) Folders {
	return Folders{
		Logs:      cmp.Or(logDir, h.Logs()),
		Snapshots: cmp.Or(snapshotDir, filepath.Join(cmp.Or(logDir, string(h)), "snapshots")),
	}
}

// LogDraft returns the path at which a server packs logs for an object store.
func (h Home) LogDraft() string { return h.join("logs.part") }

func (h Home) foldersRecord() string { return h.join("folders.json") }

// RecordFolders notes which folders the home's server uses, for LastFolders.
func (h Home) RecordFolders(f Folders) error {
	if last, err := h.LastFolders(); err == nil && last == f {
		return nil
	}
	text, err := json.Marshal(f)
	if err != nil {
		return err
	}
	return atomicfile.WritePrivate(h.foldersRecord(), text)
}

// LastFolders returns the folders that the home's server last used, or else the default ones.
func (h Home) LastFolders() (f Folders, _ error) {
	text, err := os.ReadFile(h.foldersRecord())
	if errors.Is(err, fs.ErrNotExist) {
		return h.Folders("", ""), nil
	} else if err != nil {
		return f, err
	}
	err = json.Unmarshal(text, &f)
	return f, err
}
