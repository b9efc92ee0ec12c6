package image

import (
	"archive/tar"
	"bufio"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"
	"syscall"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/partial"
)

const (
	// blockSize is what an entry counts for beyond its content, so that a size limits their number too.
	blockSize = 4 << 10
	// maxLinks is how many symbolic links a path may pass, as in Linux.
	maxLinks = 40

	whiteoutPrefix = ".wh."
	opaqueMarker   = ".wh..wh..opq"
)

// Owner is the user and the group that own an unpacked image.
type Owner struct{ UID, GID int }

// tree is a folder onto which layers are unpacked. Nobody else may write in it meanwhile.
//
// Paths are read as they would be with the folder as the root, so neither ".." nor a link leads out of
// it. Devices and pipes are left out, and so are owners, set-id bits and extended attributes. The owner
// may read and write everything, as root may in Docker.
type tree struct {
	root  string
	owner *Owner // nil for this process's user
	limit int64  // on size
	size  int64

	added map[string]bool // what the present layer has put there, with the folders above it
	// A layer's entries come folder by folder, so the last folder that was resolved is remembered.
	lastFolder, lastResolved string
	buffer                   []byte
}

func newTree(root string, owner *Owner, limit int64) (*tree, error) {
	t := &tree{root: root, owner: owner, limit: limit, buffer: make([]byte, 256<<10)}
	return t, t.makeFolder(root, 0o755)
}

// compressed lets the library find out how a stream is compressed, for which it calls no other method.
type compressed struct {
	partial.CompressedLayer

	content io.Reader
}

func (c compressed) Compressed() (io.ReadCloser, error) { return io.NopCloser(c.content), nil }

// decompress undoes gzip or zstd, and passes anything else on.
func decompress(content io.Reader) (io.ReadCloser, error) {
	wrapped, err := partial.CompressedToLayer(compressed{content: content})
	if err != nil {
		return nil, err
	}
	return wrapped.Uncompressed()
}

// apply unpacks a layer, and checks it against its digest.
func (t *tree) apply(ctx context.Context, content io.Reader, diffID v1.Hash) error {
	plain, err := decompress(content)
	if err != nil {
		return err
	}
	defer plain.Close()
	hash := sha256.New()
	stream := bufio.NewReaderSize(io.TeeReader(io.LimitReader(interruptible{ctx, plain}, MaxSize), hash), len(t.buffer))
	t.added = map[string]bool{}
	for entries := tar.NewReader(stream); ; {
		header, err := entries.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return err
		}
		size := max(header.Size, 0) // an entry without content, such as a folder, can state any size
		if size > t.limit-t.size-blockSize {
			return tooLarge(t.limit)
		}
		t.size += size + blockSize
		if err := t.add(header, entries); err != nil {
			return fmt.Errorf("%q: %w", header.Name, err)
		}
	}
	if _, err := io.Copy(io.Discard, stream); err != nil { // the padding counts for the digest
		return err
	}
	if hex.EncodeToString(hash.Sum(nil)) != diffID.Hex {
		return fmt.Errorf("it does not match its digest %s", diffID)
	}
	return nil
}

// interruptible is a reader that fails once a context has ended.
type interruptible struct {
	ctx     context.Context
	content io.Reader
}

func (r interruptible) Read(p []byte) (int, error) {
	if err := r.ctx.Err(); err != nil {
		return 0, err
	}
	return r.content.Read(p)
}

func (t *tree) add(header *tar.Header, content io.Reader) error {
	folder, name := path.Split(path.Clean("/" + header.Name))
	if name == "" || header.Typeflag == tar.TypeXGlobalHeader {
		return nil
	}
	parent, err := t.resolve(folder)
	if err != nil {
		return err
	}
	hidden, isWhiteout := strings.CutPrefix(name, whiteoutPrefix)
	switch {
	case name == opaqueMarker:
		t.noteAdded(parent)
		return t.removeLower(parent)
	case isWhiteout && (hidden == "" || hidden == "." || hidden == ".."):
		return errors.New("the whiteout names no file")
	case isWhiteout:
		return t.removeLower(parent + "/" + hidden)
	}
	target := parent + "/" + name
	t.noteAdded(target)
	if info, err := os.Lstat(target); err == nil && (!info.IsDir() || header.Typeflag != tar.TypeDir) {
		if err := t.remove(target); err != nil {
			return err
		}
	}
	mode := header.FileInfo().Mode() & (fs.ModePerm | fs.ModeSticky)
	switch header.Typeflag {
	case tar.TypeDir:
		return t.makeFolder(target, mode)
	case tar.TypeReg, tar.TypeGNUSparse:
		return errors.Join(t.write(target, mode, content), os.Chtimes(target, header.ModTime, header.ModTime)) // Python's caches go by times
	case tar.TypeSymlink:
		return errors.Join(os.Symlink(header.Linkname, target), t.own(target))
	case tar.TypeLink:
		return t.link(header.Linkname, target)
	default:
		return nil
	}
}

func (t *tree) noteAdded(target string) {
	for ; !t.added[target] && len(target) >= len(t.root); target = path.Dir(target) {
		t.added[target] = true
	}
}

// resolve returns where a folder of the image is on the disk, as a path without links. It makes the
// folders that are missing.
func (t *tree) resolve(folder string) (string, error) {
	if folder == t.lastFolder {
		return t.lastResolved, nil
	}
	at, links := t.root, 0
	for rest := folder; rest != ""; {
		var name string
		name, rest, _ = strings.Cut(rest, "/")
		if name == ".." && at == t.root {
			continue
		}
		next := path.Join(at, name)
		target, err := os.Readlink(next)
		switch {
		case errors.Is(err, syscall.EINVAL): // it is no link
			at, err = next, nil
		case errors.Is(err, fs.ErrNotExist) && t.size > t.limit:
			err = tooLarge(t.limit)
		case errors.Is(err, fs.ErrNotExist):
			t.size += blockSize
			at, err = next, t.makeFolder(next, 0o755)
		case err == nil && links == maxLinks:
			err = syscall.ELOOP
		case err == nil:
			rest, links = target+"/"+rest, links+1
			if path.IsAbs(target) {
				at = t.root
			}
		}
		if err != nil {
			return "", err
		}
	}
	t.lastFolder, t.lastResolved = folder, at
	return at, nil
}

func (t *tree) remove(target string) error {
	t.lastFolder = ""
	return os.RemoveAll(target)
}

// removeLower removes what the lower layers have at and below target. A whiteout never applies to its own
// layer, wherever it stands in that.
func (t *tree) removeLower(target string) error {
	if !t.added[target] {
		return t.remove(target)
	}
	if info, err := os.Lstat(target); err != nil || !info.IsDir() {
		return nil //nolint:nilerr // it was a device, which is left out
	}
	entries, err := os.ReadDir(target)
	for _, entry := range entries {
		err = errors.Join(err, t.removeLower(target+"/"+entry.Name()))
	}
	return err
}

// makeFolder makes a folder, or gives one that is there a new mode. target is nothing else.
func (t *tree) makeFolder(target string, mode fs.FileMode) error {
	if err := os.Mkdir(target, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return errors.Join(os.Chmod(target, mode|0o700), t.own(target))
}

func (t *tree) write(target string, mode fs.FileMode, content io.Reader) error {
	file, err := os.OpenFile(target, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.CopyBuffer(struct{ io.Writer }{file}, content, t.buffer) // the file itself would take a new buffer
	return errors.Join(err, file.Chmod(mode|0o600), file.Close(), t.own(target))
}

func (t *tree) link(original, target string) error {
	folder, name := path.Split(path.Clean("/" + original))
	parent, err := t.resolve(folder)
	if err != nil {
		return err
	}
	err = os.Link(parent+"/"+name, target) // Linux does not follow a link here
	if errors.Is(err, fs.ErrNotExist) && t.added[parent+"/"+name] {
		return nil // it is a second name for a device, which is left out
	}
	return err
}

func (t *tree) own(target string) error {
	if t.owner == nil {
		return nil
	}
	return os.Lchown(target, t.owner.UID, t.owner.GID)
}
