package server

import (
	"context"
	"path/filepath"

	"github.com/allot/allot/internal/files/blob"
	"github.com/allot/allot/internal/files/tasklog"
)

// shelf is where the server keeps one kind of blob.
type shelf struct {
	blob.Store

	// drafts is a local folder, which may not exist yet, in which to gather a file for Put. A draft's name
	// ends in blob.DraftSuffix.
	drafts string
}

func (s *Server) snapshotShelf() shelf { return s.shelf("snapshots", s.folders.snapshots.path) }

// fileShelf holds the files that tasks have kept.
func (s *Server) fileShelf() shelf { return s.shelf("files", s.folders.paths().Files()) }

func (s *Server) shelf(kind, folder string) shelf {
	folder = s.inStore(folder)
	if s.bucket == nil {
		return shelf{blob.Folder(folder), folder}
	}
	return shelf{blob.Moving{From: blob.Folder(folder), To: s.bucketFolder(kind)}, folder}
}

// move takes to the bucket the blobs that were stored before there was one.
func (s shelf) move(ctx context.Context) error {
	if moving, ok := s.Store.(blob.Moving); ok {
		return moving.Move(ctx)
	}
	return nil
}

// inStore returns the store's share of a folder; see home.Folders.
func (s *Server) inStore(folder string) string { return filepath.Join(folder, s.db.ID()) }

// defaultBudget returns the budget of a shelf with this folder, if the settings name none.
func (s *Server) defaultBudget(folder string) int64 {
	if s.bucket != nil {
		return usualBudget
	}
	return tasklog.DefaultBudget(folder, usualBudget)
}
