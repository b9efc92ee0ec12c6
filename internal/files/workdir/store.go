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

// ErrDamaged means that an archive does not have the digest that it goes by.
var ErrDamaged = errors.New("the snapshot does not match its digest")

// Store is a server's archives. Each is a file named by its key, whose time is
// when a client last asked for it.
type Store struct {
	Path string

	uploads  locks
	sweeping sync.RWMutex // locked to remove anything

	reserving sync.Mutex // for reserved; it is locked after sweeping
	reserved  map[Key]reservation
}

// Upload is a piece of an archive.
type Upload struct {
	User         string
	Digest       Digest
	Size, Offset int64
	Data         []byte
}

// Add stores a piece if it is the next, and returns how much of the archive there
// is. Once that is all of it, it has been checked and synced.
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

// isIntact reports whether path has the archive. It removes one that the disk has
// spoilt, so that this upload mends the earlier jobs too.
func isIntact(path string, digest Digest) bool {
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	err = verify(file, digest)
	if errors.Is(err, ErrDamaged) {
		_ = os.Remove(path) // else the upload replaces it
	}
	return err == nil
}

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
	for range 3 { // the store, and the two folders in which it may just have been made
		path = filepath.Dir(path)
		folder, err := os.Open(path)
		if errors.Is(err, fs.ErrPermission) {
			break // so it is no folder of the server's making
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

// Hold keeps an archive until release, by when a live job that uses it must be stored.
func (s *Store) Hold(key Key) (release func(), err error) {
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

// Sweep removes the uploads, whole or not, for which nobody has asked since
// before, unless a job uses them.
func (s *Store) Sweep(before time.Time, used func(Key) (bool, error)) error {
	files, err := list(s.Path)
	for _, file := range files {
		if err == nil && file.ModTime().Before(before) {
			err = s.sweep(file.Name(), before, used)
		}
	}
	return err
}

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
