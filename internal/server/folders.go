package server

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/allot/allot/internal/base/atomicfile"
	"github.com/allot/allot/internal/files/home"
)

// Output and snapshots are files, which a store in PostgreSQL does not take along to the
// next leader. So the first server leaves a mark in each folder and records it in the
// store, and no server starts or leads unless it sees the marks. Servers with a
// bucket need share no folder; see bucket.go.

// folders are where a server keeps its files. They are chosen once, in Open.
type folders struct{ logs, snapshots folder }

type folder struct {
	key   string // the setting that names it
	holds string // what is in it, for messages
	path  string
	first *folderRecord // nil unless servers must share it
}

// folderRecord is what a store keeps of the folder that its first server used.
type folderRecord struct {
	Host string `json:"host"`
	Path string `json:"path"`
	Mark string `json:"mark"` // the name of an empty file in it
}

func (s *Server) findFolders(ctx context.Context) error {
	settings := s.settings.Load()
	chosen := s.home.Folders(settings.LogDir, settings.SnapshotDir)
	logs := folder{key: "log_dir", holds: "logs", path: chosen.Logs}
	snapshots := folder{key: "snapshot_dir", holds: "snapshots", path: chosen.Snapshots}
	hasBucket := settings.Storage.Bucket != ""
	if s.db.Shared() {
		err := cmp.Or(s.share(ctx, &logs, settings.LogDir != ""), s.share(ctx, &snapshots, settings.LogDir != "" || settings.SnapshotDir != ""))
		if hasBucket { // each server moves there whatever its own folders hold
			logs.first, snapshots.first = nil, nil
		} else if err != nil {
			return err
		}
	}
	s.folders = folders{logs, snapshots}
	record := s.folders.paths()
	if hasBucket {
		record.Storage = settings.Storage.String()
	}
	return s.home.RecordFolders(record)
}

func (f folders) paths() home.Folders {
	return home.Folders{Logs: f.logs.path, Snapshots: f.snapshots.path}
}

// share makes f the folder of all the store's servers. The first server records its own folder in the
// store. A later one uses that same path if it can reach it, unless its settings have chosen a folder.
func (s *Server) share(ctx context.Context, f *folder, chosen bool) error {
	led, err := s.db.HasLeader(ctx)
	if err != nil {
		return err
	}
	record, err := s.db.Secret(ctx, f.key, func() ([]byte, error) {
		if led && !chosen { // the leader is of a release that left no mark, so nothing says where its files are
			return nil, fmt.Errorf("the server that leads keeps the %s in its own home, so a failover would lose them: "+
				"set %s on every server to a folder that all share, and move that server's there", f.holds, f.key)
		}
		host, _ := os.Hostname() // it only helps a message
		first := folderRecord{Host: host, Path: f.path, Mark: "mark-" + rand.Text()}
		if err := os.MkdirAll(f.path, 0o700); err != nil {
			return nil, err
		}
		if err := atomicfile.WritePrivate(filepath.Join(f.path, first.Mark), nil); err != nil {
			return nil, err
		}
		return json.Marshal(first)
	})
	if err == nil {
		err = json.Unmarshal(record, &f.first)
	}
	if err != nil {
		return fmt.Errorf("finding the %s: %w", f.key, err)
	}
	if !chosen && f.check() != nil {
		theirs := *f
		theirs.path = f.first.Path
		if theirs.check() == nil {
			*f = theirs
			s.log.Info("using the folder of the store's first server", "setting", f.key, "path", f.path)
		}
	}
	return f.check()
}

// check returns an error if a leader with these folders could not serve what earlier leaders have
// stored.
func (f folders) check() error { return cmp.Or(f.logs.check(), f.snapshots.check()) }

func (f folder) check() error {
	if f.first == nil {
		return nil
	}
	mark := filepath.Join(f.path, f.first.Mark)
	_, err := os.Stat(mark)
	if !errors.Is(err, os.ErrNotExist) {
		return err
	}
	return fmt.Errorf("%s does not hold this cluster's %s, which began in %s on %s, so a failover would lose them: "+
		"set %s to a folder on a file system that all servers share, and move the contents of that one there, or set storage. "+
		"If they are gone for good, make the folder and the empty file %s",
		f.path, f.holds, f.first.Path, f.first.Host, f.key, mark)
}
