package kept

import (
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
	"time"

	"github.com/allot/allot/internal/files/workdir"
)

// draftPrefix begins the name of a file that is still being written. It lies beside its final path.
const draftPrefix = ".allot-part-"

// ErrDiffers means that something else is at a file's path, and was left as it is.
var ErrDiffers = errors.New("is there already, and differs")

// Overwrite says what becomes of something else that is at a file's path.
type Overwrite int

// The choices.
const (
	Never    Overwrite = iota // it stays, and Put returns ErrDiffers
	IfOlder                   // a file that was modified earlier is replaced, and anything else stays
	Files                     // a file or a link is replaced, but no folder
	Anything                  // even a folder is replaced
)

// Target is a folder that receives files. Put may be called for different paths at once.
type Target struct {
	Root      *os.Root
	Overwrite Overwrite
	// Read returns the next piece of a content from an offset on, or nothing at its end.
	Read func(ctx context.Context, digest workdir.Digest, offset int64) ([]byte, error)
	// Writer tells this writer's drafts from those of others who write the same paths. A draft that the
	// same writer left behind is resumed.
	Writer string
	// Progress, if set, is told of each gain in the bytes that are in place.
	Progress func(bytes int64)
}

// Put makes a path below the folder dir, which is relative to the root, what file says. A regular file
// appears in one step, once its digest has been verified. Put reports whether it had anything to change.
func (t Target) Put(ctx context.Context, dir string, file File) (changed bool, _ error) {
	if err := file.Validate(); err != nil {
		return false, err
	}
	path := filepath.Join(dir, file.Path)
	if file.Deleted {
		return true, t.Root.RemoveAll(path)
	}
	if err := t.makeFolders(dir, filepath.Dir(file.Path)); err != nil {
		return false, err
	}
	if write, err := t.clear(ctx, path, file); err != nil || !write {
		t.advance(file.Size)
		return false, err
	}
	name := sha256.Sum256(fmt.Appendf(nil, "%q %q %q", t.Writer, filepath.Base(path), file.Digest))
	draft := filepath.Join(filepath.Dir(path), fmt.Sprintf("%s%x", draftPrefix, name[:8]))
	var err error
	if file.Regular() {
		err = t.download(ctx, draft, file)
	} else {
		err = errors.Join(t.Root.RemoveAll(draft), t.Root.Symlink(file.Link, draft))
	}
	if err != nil {
		return false, fmt.Errorf("%s: %w", path, err)
	}
	if _, err := t.Root.Lstat(path); err == nil && t.Overwrite == Never { // it has come during the download
		return false, fmt.Errorf("%s %w", path, ErrDiffers)
	}
	return true, t.Root.Rename(draft, path)
}

// makeFolders makes the folder of a file. No part of it below dir may be a link, from which the ".." of
// another link could climb out.
func (t Target) makeFolders(dir, folder string) error {
	path := filepath.Join(dir, folder)
	if folder == "." {
		return t.Root.MkdirAll(path, 0o777)
	}
	if err := t.makeFolders(dir, filepath.Dir(folder)); err != nil {
		return err
	}
	if err := t.Root.Mkdir(path, 0o777); !errors.Is(err, fs.ErrExist) {
		return err
	}
	switch there, err := t.Root.Lstat(path); {
	case err != nil || there.IsDir():
		return err
	case t.Overwrite != Anything:
		return fmt.Errorf("%s is in the way: it is not a folder", path)
	}
	return errors.Join(t.Root.Remove(path), t.Root.Mkdir(path, 0o777))
}

// clear decides whether a file is to be written, and removes a folder that is in its way.
func (t Target) clear(ctx context.Context, path string, file File) (write bool, _ error) {
	there, err := t.Root.Lstat(path)
	switch {
	case err != nil:
		return true, unlessGone(err)
	case t.Overwrite == Anything:
		return true, t.Root.RemoveAll(path)
	case t.Overwrite == IfOlder:
		return !there.IsDir() && there.ModTime().Before(file.Modified) && !t.has(ctx, path, there, file), nil
	case there.IsDir():
		return false, fmt.Errorf("%s is in the way: it is a folder", path)
	case t.has(ctx, path, there, file):
		return false, nil
	case t.Overwrite == Never:
		return false, fmt.Errorf("%s %w", path, ErrDiffers)
	}
	return true, nil
}

// has reports whether what is at a path is known to be the file.
func (t Target) has(ctx context.Context, path string, there fs.FileInfo, file File) bool {
	if !file.Regular() {
		target, err := t.Root.Readlink(path)
		return err == nil && target == file.Link
	}
	if !there.Mode().IsRegular() || there.Size() != file.Size {
		return false
	}
	digest, _, err := hashFile(ctx, t.Root, path, file.Size)
	return err == nil && digest == file.Digest
}

// download completes a draft. If what an earlier try left of it turns out to be damaged, it begins anew.
func (t Target) download(ctx context.Context, draft string, file File) error {
	out, err := t.Root.OpenFile(draft, os.O_RDWR|os.O_CREATE|syscall.O_NONBLOCK, 0o600)
	if err != nil {
		return err
	}
	defer out.Close()
	hash := sha256.New()
	found, err := io.Copy(hash, cancellable{ctx, out})
	if err != nil {
		return err
	}
	t.advance(found)
	have := found
	for have < file.Size {
		piece, err := t.Read(ctx, file.Digest, have)
		if err != nil {
			return err
		} else if len(piece) == 0 {
			break
		}
		if _, err := io.MultiWriter(out, hash).Write(piece); err != nil {
			return err
		}
		have += int64(len(piece))
		t.advance(int64(len(piece)))
	}
	if workdir.Digest(hex.EncodeToString(hash.Sum(nil))) == file.Digest {
		return errors.Join(out.Chmod(file.Mode), out.Close(), t.Root.Chtimes(draft, time.Time{}, file.Modified))
	}
	t.advance(-have)
	if err := t.Root.Remove(draft); err != nil || found == 0 {
		return errors.Join(errors.New("the server's copy does not match its checksum"), err)
	}
	return t.download(ctx, draft, file)
}

func (t Target) advance(bytes int64) {
	if t.Progress != nil {
		t.Progress(bytes)
	}
}
