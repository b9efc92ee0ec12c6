package workdir

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/allot/allot/internal/base/pace"
	"github.com/allot/allot/internal/files/blob"
	"github.com/allot/allot/internal/files/tasklog"
)

// ErrDamaged means that an archive's content does not have the digest that names it.
var ErrDamaged = errors.New("the content does not match its digest")

// Store holds a server's archives, or the contents of tasks' files, each as a blob that is named by its key.
type Store struct {
	Blobs blob.Store
	Path  string // the folder in which uploads are gathered

	uploads  pace.Locks[Key]
	sweeping sync.RWMutex // write-locked to remove any file, and read-locked to keep files from being removed
	asked    sync.Map     // when a client last asked for each key, if that was after its upload

	reserving sync.Mutex // guards reserved, and is locked after sweeping
	reserved  map[Key]reservation
}

// Upload is a piece of an archive.
type Upload struct {
	User         string
	Digest       Digest
	Size, Offset int64
	Data         []byte
}

// Add stores a piece if it is the next one, and returns how many bytes of the archive the store has.
// Once that is the whole size, the archive has been verified and is durable.
func (s *Store) Add(ctx context.Context, u Upload) (have int64, err error) {
	key := KeyOf(u.User, u.Digest)
	unlock, err := s.uploads.Lock(ctx, key)
	if err != nil {
		return 0, err
	}
	defer unlock()
	// Reading or storing a whole archive can take minutes, for which sweeping is not held. A removal that waited
	// for it would hold up every other upload.
	_, part := key.paths(s.Path)
	if _, err := os.Stat(part); err != nil { // no upload has begun
		if intact, err := s.isIntact(ctx, key, u.Digest); err != nil {
			return 0, err
		} else if intact {
			if has, err := s.ask(ctx, key); has || err != nil {
				return u.Size, err
			}
		}
	}
	file, err := openPart(part, 0)
	if err != nil {
		return 0, err
	}
	defer file.Close()
	have, err = file.Seek(0, io.SeekEnd)
	if err == nil && have == u.Offset {
		_, err = file.Write(u.Data)
		have += int64(len(u.Data))
	}
	if err == nil && have >= u.Size {
		err = verify(file, u.Digest)
	}
	if err != nil {
		_ = os.Remove(part)
	} else if have >= u.Size {
		err = s.Blobs.Put(ctx, string(key), part)
	}
	if errors.Is(err, fs.ErrNotExist) { // the upload had lain so long that it has just been swept
		return 0, nil
	}
	return have, err
}

// ask reports whether the store has an archive, once any removal that is under way has ended.
func (s *Store) ask(ctx context.Context, key Key) (has bool, _ error) {
	s.sweeping.RLock()
	defer s.sweeping.RUnlock()
	if _, err := s.Blobs.Stat(ctx, string(key)); err != nil {
		return false, unlessGone(err)
	}
	s.asked.Store(key, time.Now())
	return true, nil
}

// isIntact reports whether the store has an archive with the digest. It removes one that is damaged, so
// that this upload also repairs the archive for the earlier jobs that use it.
func (s *Store) isIntact(ctx context.Context, key Key, digest Digest) (bool, error) {
	archive, err := s.Open(ctx, key, 0)
	if err != nil {
		return false, unlessGone(err)
	}
	defer archive.Close()
	err = verifyStream(archive, digest)
	if errors.Is(err, ErrDamaged) {
		return false, s.Blobs.Remove(ctx, string(key))
	}
	return err == nil, err
}

// openPart opens or creates the file of an unfinished archive, unless the disk is nearly full.
func openPart(path string, flags int) (*os.File, error) {
	folder := filepath.Dir(path)
	if err := errors.Join(os.MkdirAll(folder, 0o700), tasklog.CheckReserve(folder)); err != nil {
		return nil, err
	}
	return os.OpenFile(path, os.O_RDWR|os.O_CREATE|flags, 0o600)
}

// verify returns ErrDamaged unless the whole file has the digest. It leaves the file's offset as it is.
func verify(archive *os.File, digest Digest) error {
	return verifyStream(io.NewSectionReader(archive, 0, math.MaxInt64), digest)
}

func verifyStream(archive io.Reader, digest Digest) error {
	hash := sha256.New()
	if _, err := io.Copy(hash, archive); err != nil {
		return err
	}
	if Digest(hex.EncodeToString(hash.Sum(nil))) != digest {
		return ErrDamaged
	}
	return nil
}

func touch(path string) error { return os.Chtimes(path, time.Time{}, time.Now()) }

// Retain keeps an archive from being removed until release is called. By then the caller must have stored
// a live job that uses the archive.
func (s *Store) Retain(ctx context.Context, key Key) (release func(), err error) {
	s.sweeping.RLock()
	if _, err := s.Blobs.Stat(ctx, string(key)); err != nil {
		s.sweeping.RUnlock()
		return nil, err
	}
	s.asked.Store(key, time.Now())
	return func() {
		s.endReservation(key) // from now on the job keeps it
		s.sweeping.RUnlock()
	}, nil
}

// Open streams an archive from offset on.
func (s *Store) Open(ctx context.Context, key Key, offset int64) (io.ReadCloser, error) {
	return s.Blobs.Open(ctx, string(key), offset)
}

// ReadAt fills a buffer from an archive, at offset.
func (s *Store) ReadAt(ctx context.Context, key Key, into []byte, offset int64) error {
	return s.Blobs.ReadAt(ctx, string(key), into, offset)
}

// Sweep removes the archives, complete or not, that no client has asked for since before and that no
// job uses.
func (s *Store) Sweep(ctx context.Context, before time.Time, used func(Key) (bool, error)) error {
	files, err := s.list(ctx)
	for _, file := range files {
		if err == nil && s.lastWanted(file).Before(before) {
			err = s.sweep(ctx, file.Name, before, used)
		}
	}
	return err
}

// sweep applies Sweep's rule to one file. No job uses an incomplete archive.
func (s *Store) sweep(ctx context.Context, name string, before time.Time, used func(Key) (bool, error)) error {
	wanted := func() (bool, error) {
		if strings.HasSuffix(name, partSuffix) {
			return false, nil
		}
		return used(Key(name))
	}
	if keep, err := wanted(); keep || err != nil { // most files are wanted, and those need no lock
		return err
	}
	_, err := s.removeUnless(ctx, name, before, wanted)
	return err
}

// Drop removes an archive at once, unless a job uses it, and returns the bytes that this frees.
func (s *Store) Drop(ctx context.Context, key Key, used func(Key) (bool, error)) (freed int64, err error) {
	return s.removeUnless(ctx, string(key), time.Time{}, func() (bool, error) { return used(key) })
}

// removeUnless removes a file unless it is wanted or, if since is not zero, a client has asked for it
// since then. It checks both under the lock, so that no job can begin to use the file meanwhile.
func (s *Store) removeUnless(ctx context.Context, name string, since time.Time, wanted func() (bool, error)) (freed int64, err error) {
	s.sweeping.Lock()
	defer s.sweeping.Unlock()
	info, err := s.holder(name).Stat(ctx, name)
	if err != nil || !since.IsZero() && !s.lastWanted(info).Before(since) {
		return 0, unlessGone(err)
	}
	if keep, err := wanted(); keep || err != nil {
		return 0, err
	}
	return info.Size, s.remove(ctx, name)
}

func (s *Store) remove(ctx context.Context, name string) error {
	s.asked.Delete(Key(name))
	return s.holder(name).Remove(ctx, name)
}

// holder returns where the archive or the unfinished upload of that name lies.
func (s *Store) holder(name string) blob.Store {
	if strings.HasSuffix(name, partSuffix) {
		return blob.Folder(s.Path)
	}
	return s.Blobs
}

// lastWanted returns when a client last wrote or asked for a file, as far as this process knows.
func (s *Store) lastWanted(file blob.Info) time.Time {
	if asked, ok := s.asked.Load(Key(file.Name)); ok {
		return asked.(time.Time)
	}
	return file.Written
}

// list returns the archives and the unfinished uploads, the least recently wanted first.
func (s *Store) list(ctx context.Context) ([]blob.Info, error) {
	files, err := s.Blobs.List(ctx)
	if err != nil {
		return nil, err
	}
	local, err := list(s.Path)
	for _, file := range local {
		if strings.HasSuffix(file.Name(), partSuffix) {
			files = append(files, blob.Info{Name: file.Name(), Size: file.Size(), Written: file.ModTime()})
		}
	}
	slices.SortStableFunc(files, func(a, b blob.Info) int { return s.lastWanted(a).Compare(s.lastWanted(b)) })
	return files, err
}

func keyOfFile(name string) Key { return Key(strings.TrimSuffix(name, partSuffix)) }

// list returns the files in a folder, which need not exist, the oldest first.
func list(folder string) (files []fs.FileInfo, err error) {
	entries, err := os.ReadDir(folder)
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil {
			files = append(files, info)
		}
	}
	slices.SortStableFunc(files, func(a, b fs.FileInfo) int { return a.ModTime().Compare(b.ModTime()) })
	return files, unlessGone(err)
}

func unlessGone(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
