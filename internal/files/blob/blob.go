// Package blob keeps what is too large for the database: snapshots, tasks' files and ended logs.
//
// A blob is written once, and whole. Its writer gathers it in a local file, which is what lets an upload
// resume, and then hands that file to a [Store]. The default store is a [Folder] in the server's home.
package blob

import (
	"context"
	"errors"
	"io"
	"time"
)

// DraftSuffix ends the name of a file that is still being gathered. Such a file may lie in a [Folder],
// and is no blob.
const DraftSuffix = ".part"

// ErrUnavailable is wrapped by the errors of an object store, other than for a missing blob. The call may
// succeed later.
var ErrUnavailable = errors.New("the object store is unavailable")

// Store holds blobs by name. A name is a relative path with slashes, and never a user's text.
//
// For a blob that is missing, Open, ReadAt and Stat return an error that wraps [io/fs.ErrNotExist]. Every method
// may wait for the network, so none is for the server's loop. All are safe for concurrent use.
type Store interface {
	// Put makes the local file at path a blob, in place of any of that name. Once it returns nil, the blob is
	// durable and the file is gone. After an error the file is still there, for another try. The file must
	// be on the same file system as the store's folder.
	Put(ctx context.Context, name, path string) error
	// Open streams a blob from offset to its end. The reader lives no longer than ctx.
	Open(ctx context.Context, name string, offset int64) (io.ReadCloser, error)
	// ReadAt fills into, which is not empty, from a blob at offset. It is an error if the blob ends sooner.
	ReadAt(ctx context.Context, name string, into []byte, offset int64) error
	// Stat describes a blob.
	Stat(ctx context.Context, name string) (Info, error)
	// List describes all the blobs, in no particular order.
	List(ctx context.Context) ([]Info, error)
	// Remove deletes a blob, if there is one.
	Remove(ctx context.Context, name string) error
}

// Info describes a blob.
type Info struct {
	Name    string
	Size    int64
	Written time.Time
}
