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

	"github.com/allot/allot/internal/files/tasklog"
)

// ErrDamaged means that an archive's content does not have the digest that names it.
var ErrDamaged = errors.New("the snapshot does not match its digest")

// Store holds a server's archives. Each is a file named by its key, whose modification time is when a
// client last asked for it.
type Store struct {
	Path string

	uploads  locks
	sweeping sync.RWMutex // write-locked to remove any file, and read-locked to keep files from being removed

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
// Once that is the whole size, the archive has been verified and synced to the disk.
func (s *Store) Add(ctx context.Context, u Upload) (have int64, err error) {
	key := KeyOf(u.User, u.Digest)
	unlock, err := s.uploads.lock(ctx, key)
	if err != nil {
		return 0, err
	}
	defer unlock()
	s.sweeping.RLock()
	defer s.sweeping.RUnlock()
	whole, part := key.paths(s.Path)
	if isIntact(whole, u.Digest) {
		return u.Size, touch(whole)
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
		err = commit(file, u.Digest, whole)
	}
	if err != nil {
		_ = os.Remove(part)
	}
	return have, err
}

// isIntact reports whether the file at path has the digest. It removes a file that is damaged, so that
// this upload also repairs the archive for the earlier jobs that use it.
func isIntact(path string, digest Digest) bool {
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	err = verify(file, digest)
	if errors.Is(err, ErrDamaged) {
		_ = os.Remove(path) // if this fails, the upload replaces the file anyway
	}
	return err == nil
}

// commit verifies a complete upload, and gives it its final name durably.
func commit(file *os.File, digest Digest, path string) error {
	if err := verify(file, digest); err != nil {
		return err
	}
	if err := file.Sync(); err != nil {
		return err
	}
	if err := os.Rename(file.Name(), path); err != nil {
		return err
	}
	for range 3 { // sync the store's folder and the two above it, which may have just been made
		path = filepath.Dir(path)
		folder, err := os.Open(path)
		if errors.Is(err, fs.ErrPermission) {
			break // the server cannot have made this folder
		} else if err != nil {
			return err
		}
		if err := errors.Join(folder.Sync(), folder.Close()); err != nil {
			return err
		}
	}
	return nil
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
	hash := sha256.New()
	if _, err := io.Copy(hash, io.NewSectionReader(archive, 0, math.MaxInt64)); err != nil {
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
func (s *Store) Retain(key Key) (release func(), err error) {
	s.sweeping.RLock()
	whole, _ := key.paths(s.Path)
	if err := touch(whole); err != nil {
		s.sweeping.RUnlock()
		return nil, err
	}
	return func() {
		s.endReservation(key) // from now on the job keeps it
		s.sweeping.RUnlock()
	}, nil
}

// Open opens an archive.
func (s *Store) Open(key Key) (*os.File, error) {
	whole, _ := key.paths(s.Path)
	return os.Open(whole)
}

// Sweep removes the archives, complete or not, that no client has asked for since before and that no
// job uses.
func (s *Store) Sweep(before time.Time, used func(Key) (bool, error)) error {
	files, err := list(s.Path)
	for _, file := range files {
		if err == nil && file.ModTime().Before(before) {
			err = s.sweep(file.Name(), before, used)
		}
	}
	return err
}

// sweep applies Sweep's rule to one file. No job uses an incomplete archive.
func (s *Store) sweep(name string, before time.Time, used func(Key) (bool, error)) error {
	wanted := func() (bool, error) {
		if strings.HasSuffix(name, partSuffix) {
			return false, nil
		}
		return used(Key(name))
	}
	if keep, err := wanted(); keep || err != nil { // most files are wanted, and those need no lock
		return err
	}
	_, err := s.removeUnless(name, before, wanted)
	return err
}

// Drop removes an archive at once, unless a job uses it, and returns the bytes that this frees.
func (s *Store) Drop(key Key, used func(Key) (bool, error)) (freed int64, err error) {
	return s.removeUnless(string(key), time.Time{}, func() (bool, error) { return used(key) })
}

// removeUnless removes a file unless it is wanted or, if since is not zero, a client has asked for it
// since then. It checks both under the lock, so that no job can begin to use the file meanwhile.
func (s *Store) removeUnless(name string, since time.Time, wanted func() (bool, error)) (freed int64, err error) {
	s.sweeping.Lock()
	defer s.sweeping.Unlock()
	path := filepath.Join(s.Path, name)
	info, err := os.Stat(path)
	if err != nil || !since.IsZero() && !info.ModTime().Before(since) {
		return 0, unlessGone(err)
	}
	if keep, err := wanted(); keep || err != nil {
		return 0, err
	}
	return info.Size(), unlessGone(os.Remove(path))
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
