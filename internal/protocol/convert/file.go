package convert

import (
	"io/fs"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/files/kept"
	"github.com/allot/allot/internal/files/workdir"
	"github.com/allot/allot/internal/protocol/wire"
)

// FileToAPI returns the message for a file that is not deleted.
func FileToAPI(file kept.File) *allotv1.File {
	return &allotv1.File{
		Path: file.Path, Size: file.Size, Sha256: string(file.Digest), Mode: uint32(file.Mode), ModifyTime: TimeToAPI(file.Modified), Link: file.Link,
	}
}

// FileFromAPI is the inverse of FileToAPI. The result has yet to be validated.
func FileFromAPI(message *allotv1.File) kept.File {
	return kept.File{
		Path: message.GetPath(), Size: message.GetSize(), Digest: workdir.Digest(message.GetSha256()), Mode: fs.FileMode(message.GetMode()),
		Modified: TimeFromAPI(message.GetModifyTime()), Link: message.GetLink(),
	}
}

// ChangeToWire returns the message for a file that may be deleted.
func ChangeToWire(file kept.File) *wire.Change {
	return &wire.Change{File: FileToAPI(file), Deleted: file.Deleted}
}

// ChangeFromWire is the inverse of ChangeToWire. The result has yet to be validated.
func ChangeFromWire(message *wire.Change) kept.File {
	file := FileFromAPI(message.GetFile())
	file.Deleted = message.GetDeleted()
	return file
}
