package server

import (
	"errors"
	"path/filepath"

	"connectrpc.com/connect"

	"github.com/allot/allot/internal/files/blob"
	"github.com/allot/allot/internal/server/rpc"
)

// shelf is where the term keeps one kind of blob.
type shelf struct {
	blob.Store

	// drafts is a local folder, which may not exist yet, in which to gather a file for Put. A draft's name
	// ends in blob.DraftSuffix.
	drafts string
}

// Each shelf lies under the store's id, since a new store knows nothing of an old one's blobs.

func (s *Server) snapshotShelf() shelf { return s.shelf(s.folders.snapshots.path) }

// fileShelf holds the files that tasks have kept. It lies in the snapshots' folder, which standbys share.
func (s *Server) fileShelf() shelf { return s.shelf(filepath.Join(s.folders.snapshots.path, "files")) }

func (s *Server) shelf(folder string) shelf {
	folder = filepath.Join(folder, s.store.ID())
	return shelf{blob.Folder(folder), folder}
}

// storageError gives a shelf's error, if there is one, the code. If the object store is unavailable, it
// tells the caller to try again instead.
func storageError(code connect.Code, err error) error {
	if errors.Is(err, blob.ErrUnavailable) {
		code = connect.CodeUnavailable
	}
	return rpc.WithCode(code, err)
}
