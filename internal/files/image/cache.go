package image

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/allot/allot/internal/base/pace"
	"github.com/allot/allot/internal/files/workdir"
)

// Cache is a folder of unpacked images, which all the processes of one Unix user may share:
//
//	KEY/files       an image's files
//	KEY/image.json  its Config
//	KEY/users/      a file for each user who has shown that they can read the image's source
//	KEY.draft/      an image that is being pulled, with its layers and its progress
//	ID.scratch/     what a container has changed, or an image that is being removed
//
// Each of these folders is locked while it is in use, so what a killed process leaves can be told apart.
//
// A key stands for a digest in one place. Otherwise a user could earn another's image by showing its
// manifest in a registry of their own.
type Cache struct {
	Path string
	// Budget bounds the bytes of the unpacked images, though those in use always stay.
	Budget int64
}

const (
	draftSuffix, scratchSuffix                   = ".draft", ".scratch"
	filesName, configName, usersName, statusName = "files", "image.json", "users", "progress"

	// pollPause is the time between two looks at a pull that another process is making.
	pollPause = 100 * time.Millisecond
	// draftLife is how long the layers of a pull that was given up are kept for the next.
	draftLife = time.Hour
)

// Request asks for an image on behalf of a user.
type Request struct {
	Access

	Ref  Ref // pinned
	User string
	// Owner, if set, asks for a copy that is theirs alone, in place of the shared one.
	Owner *Owner
	// Progress is told what the request waits for, as often as that changes.
	Progress func(string)
}

func (r Request) key() string {
	return hashed(fmt.Sprintf("%s%s\x00%s\x00%v", r.Ref.Kind, r.Ref.Place, r.Ref.Digest, r.Owner))
}

func hashed(text string) string { return fmt.Sprintf("%.16x", sha256.Sum256([]byte(text))) }

// Config is what is kept of an image beside its files.
type Config struct {
	Env  []string `json:"env"`
	Dir  string   `json:"dir"` // its working directory; may be empty
	Size int64    `json:"size"`
}

// Image is an image in a cache, where it stays until Close.
type Image struct {
	Config

	Files string // the folder of its files, which must not be changed
	lock  *os.File
}

// Close lets the cache remove the image.
func (i *Image) Close() { i.lock.Close() }

// Get returns an image, which it pulls first unless the cache has it. It waits for a registry that is
// down until ctx ends.
func (c Cache) Get(ctx context.Context, want Request) (*Image, error) {
	if !want.Ref.Pinned() {
		return nil, errors.New("it is not pinned to a digest")
	}
	path := filepath.Join(c.Path, want.key())
	for ctx.Err() == nil {
		found, err := openImage(path)
		switch {
		case err == nil:
			if err := admit(ctx, path, want); err != nil {
				found.Close()
				return nil, err
			}
			return found, nil
		case errors.Is(err, fs.ErrNotExist):
			err = c.pullOrWait(ctx, path, want)
		case errors.Is(err, errLocked):
			err = nil
			pace.Sleep(ctx, pollPause)
		}
		if err != nil {
			return nil, err
		}
	}
	return nil, ctx.Err()
}

func openImage(path string) (*Image, error) {
	lock, err := lockFolder(path, unix.LOCK_SH)
	if err != nil {
		return nil, err
	}
	config, err := readConfig(path)
	if err != nil {
		lock.Close()
		return nil, fmt.Errorf("its copy in the cache is damaged, so remove %s: %s", path, err.Error())
	}
	now := time.Now()
	_ = os.Chtimes(path, now, now) // if this fails, the image is merely removed sooner
	return &Image{config, filepath.Join(path, filesName), lock}, nil
}

func readConfig(path string) (config Config, _ error) {
	text, err := os.ReadFile(filepath.Join(path, configName))
	if err != nil {
		return config, err
	}
	err = json.Unmarshal(text, &config)
	return config, err
}

// admit checks, once for each user, that they could have pulled an image themselves.
func admit(ctx context.Context, path string, want Request) error {
	if _, err := os.Stat(passOf(path, want.User)); err == nil {
		return nil
	}
	err := persist(ctx, want.Progress, func() error {
		_, err := Pin(ctx, want.Ref, want.Access)
		return err
	})
	if err != nil {
		return err
	}
	return os.WriteFile(passOf(path, want.User), nil, 0o600)
}

func passOf(path, user string) string { return filepath.Join(path, usersName, hashed(user)) }

// pullOrWait pulls an image to path. If another process is doing that, it only waits a little.
func (c Cache) pullOrWait(ctx context.Context, path string, want Request) error {
	draft := path + draftSuffix
	lock, err := makeLocked(draft)
	if errors.Is(err, errLocked) {
		if status, _ := os.ReadFile(filepath.Join(draft, statusName)); len(status) > 0 { // there may be none yet
			want.Progress(string(status))
		}
		pace.Sleep(ctx, pollPause)
		return nil
	} else if err != nil {
		return err
	}
	defer lock.Close()
	if _, err := os.Stat(path); err == nil { // the other process has just finished
		return os.RemoveAll(draft)
	}
	err = (&pull{cache: c, want: want, draft: draft}).run(ctx)
	switch {
	case err == nil:
		return os.Rename(draft, path)
	case ctx.Err() != nil:
		return err
	}
	return errors.Join(err, os.RemoveAll(draft))
}

var errLocked = errors.New("the folder is in use")

// lockFolder locks the folder that is at path when it returns.
func lockFolder(path string, how int) (*os.File, error) {
	folder, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	err = unix.Flock(int(folder.Fd()), how|unix.LOCK_NB)
	locked, _ := folder.Stat()
	present, _ := os.Stat(path) // its last holder may have moved it
	if errors.Is(err, unix.EWOULDBLOCK) || !os.SameFile(locked, present) {
		err = errLocked
	}
	if err != nil {
		folder.Close()
		return nil, err
	}
	return folder, nil
}

// makeLocked locks a folder for this process alone, and makes it first if need be.
func makeLocked(path string) (*os.File, error) {
	if err := os.MkdirAll(path, 0o700); err != nil {
		return nil, err
	}
	lock, err := lockFolder(path, unix.LOCK_EX)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, errLocked
	}
	return lock, err
}

// Scratch is an empty folder on the cache's disk.
type Scratch struct {
	Path string
	lock *os.File
}

// NewScratch makes a folder that stays until it is closed. If this process is killed, Trim removes it.
func (c Cache) NewScratch() (*Scratch, error) {
	for {
		path := c.scratchPath()
		if lock, err := makeLocked(path); err == nil {
			return &Scratch{path, lock}, nil
		} else if !errors.Is(err, errLocked) { // Trim can take a folder before it is locked
			return nil, err
		}
	}
}

func (c Cache) scratchPath() string { return filepath.Join(c.Path, rand.Text()+scratchSuffix) }

// Close removes the folder.
func (s *Scratch) Close() {
	_ = workdir.RemoveCopy(s.Path) // Trim tries again
	s.lock.Close()
}

// Trim removes what dead processes have left. It then removes images that are not in use, the least
// recently used first, until the budget has room for so many more bytes.
func (c Cache) Trim(room int64) {
	type stored struct {
		path string
		size int64
		used time.Time
	}
	var images []stored
	entries, _ := os.ReadDir(c.Path) // most nodes have no cache
	for _, entry := range entries {
		path := filepath.Join(c.Path, entry.Name())
		switch info, err := entry.Info(); {
		case err != nil:
		case strings.HasSuffix(path, scratchSuffix), strings.HasSuffix(path, draftSuffix) && time.Since(info.ModTime()) > draftLife:
			c.removeUnused(path)
		default:
			if config, err := readConfig(path); err == nil && !strings.HasSuffix(path, draftSuffix) {
				images, room = append(images, stored{path, config.Size, info.ModTime()}), room+config.Size
			}
		}
	}
	slices.SortFunc(images, func(a, b stored) int { return a.used.Compare(b.used) })
	for _, each := range images {
		if room > c.Budget && c.removeUnused(each.path) {
			room -= each.size
		}
	}
}

// removeUnused removes a folder unless it is in use, and reports whether it did. It renames the folder
// first, so that half an image is never found.
func (c Cache) removeUnused(path string) bool {
	lock, err := lockFolder(path, unix.LOCK_EX)
	if err != nil {
		return false
	}
	removed := Scratch{c.scratchPath(), lock}
	defer removed.Close()
	return os.Rename(path, removed.Path) == nil
}
