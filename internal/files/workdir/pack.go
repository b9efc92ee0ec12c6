package workdir

import (
	"archive/tar"
	"bufio"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

// Archive is a packed tree, in a temporary file that disappears when it is closed.
type Archive struct {
	Digest Digest
	Size   int64

	file *os.File
}

// ReadAt implements io.ReaderAt.
func (a *Archive) ReadAt(p []byte, offset int64) (int, error) { return a.file.ReadAt(p, offset) }

// Close discards the archive. It does nothing if the archive is nil.
func (a *Archive) Close() {
	if a != nil {
		a.file.Close()
	}
}

// Pack makes an archive of the tree's files, with the content that they have now.
func (t *Tree) Pack(ctx context.Context) (*Archive, error) {
	file, err := os.CreateTemp("", "allot-snapshot-")
	if err != nil {
		return nil, err
	}
	hash := sha256.New()
	err = os.Remove(file.Name())
	if err == nil {
		err = t.write(ctx, io.MultiWriter(file, hash))
	}
	size, seekErr := file.Seek(0, io.SeekCurrent)
	if err := errors.Join(err, seekErr); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return &Archive{Digest(hex.EncodeToString(hash.Sum(nil))), size, file}, nil
}

func (t *Tree) write(ctx context.Context, w io.Writer) error {
	out := bufio.NewWriterSize(w, ChunkBytes)
	archive := tar.NewWriter(out)
	for _, e := range t.entries {
		// GNU's format takes names of any length and any bytes.
		header := &tar.Header{Format: tar.FormatGNU, Name: e.name(), Mode: int64(e.mode.Perm())}
		var err error
		switch e.mode.Type() {
		case fs.ModeDir:
			header.Typeflag = tar.TypeDir
			err = archive.WriteHeader(header)
		case fs.ModeSymlink:
			header.Typeflag, header.Linkname, header.Mode = tar.TypeSymlink, e.link, 0o777
			err = archive.WriteHeader(header)
		default:
			err = writeFile(archive, header, filepath.Join(t.dir, e.path))
		}
		if err := errors.Join(err, ctx.Err()); err != nil {
			return err
		}
	}
	return cmp.Or(archive.Close(), out.Flush())
}

// writeFile adds one file to the archive. It leaves out a file that was deleted since the scan. Of a
// file that is growing, it takes as much as there was when it was opened.
func writeFile(archive *tar.Writer, header *tar.Header, path string) error {
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	header.Typeflag, header.Size = tar.TypeReg, info.Size()
	if err := archive.WriteHeader(header); err != nil {
		return err
	}
	_, err = io.CopyN(archive, file, header.Size)
	if errors.Is(err, io.EOF) {
		return fmt.Errorf("%s shrank as it was read: try again", path)
	}
	return err
}
