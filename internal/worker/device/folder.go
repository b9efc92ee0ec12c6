package device

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/url"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/allot/allot/internal/model/resource"
)

const (
	claimsDirVar = "ALLOT_CLAIMS_DIR"
	// defaultClaimsDir ignores TMPDIR, which differs between users.
	defaultClaimsDir = "/tmp/allot-claims"
	claimSuffix      = ".allot-claim"

	lockWait     = 30 * time.Second
	execWait     = 500 * time.Millisecond
	pollInterval = 5 * time.Millisecond
)

var errFolderBusy = errors.New("another process has kept")

// claimFileName returns the name of a device's file. Every worker on a host
// must agree on it, whatever its release and however it numbers the device.
func claimFileName(device resource.Device) string {
	const longest = 128
	address := url.PathEscape(cmp.Or(device.UUID, strings.TrimSpace(device.Address)))
	if len(address) > longest {
		address = fmt.Sprintf("%x", sha256.Sum256([]byte(address)))
	}
	return string(device.Name) + "." + address + claimSuffix
}

// claimsPlace is where the claims folder is.
type claimsPlace struct {
	path string
	// chosen is set if the user named the path. Otherwise anyone could have put
	// a symbolic link there, and none is followed.
	chosen bool
}

func chooseClaimsPlace(configured string) claimsPlace {
	path := cmp.Or(configured, os.Getenv(claimsDirVar))
	place := claimsPlace{path: filepath.Clean(cmp.Or(path, defaultClaimsDir)), chosen: path != ""}
	// The worker may have left its directory by the time that it releases its claims.
	if absolute, err := filepath.Abs(place.path); err == nil {
		place.path = absolute
	}
	return place
}

// create makes the folder if it is missing, open to all users as /tmp is.
func (p claimsPlace) create() error {
	if err := os.MkdirAll(filepath.Dir(p.path), 0o755); err != nil {
		return err
	}
	err := os.Mkdir(p.path, 0o700)
	if err == nil {
		return os.Chmod(p.path, 0o777|fs.ModeSticky)
	}
	if !errors.Is(err, fs.ErrExist) {
		return err
	}
	// Another user's worker may be between its Mkdir and its Chmod.
	poll(time.Second, func() bool { return !errors.Is(unix.Access(p.path, unix.R_OK), fs.ErrPermission) })
	return nil
}

// claimsFolder is the claims folder, locked. Claim files are made, tried and removed only under that
// lock. The lock is on the folder itself, so that no lock file is left behind.
type claimsFolder struct{ dir *os.File }

func (p claimsPlace) lock(limit time.Duration) (*claimsFolder, error) {
	flags := os.O_RDONLY | unix.O_DIRECTORY
	if !p.chosen {
		flags |= unix.O_NOFOLLOW
	}
	dir, err := os.OpenFile(p.path, flags, 0)
	if err != nil {
		return nil, err
	}
	var locked bool
	poll(limit, func() bool {
		locked, err = tryLock(dir)
		return locked || err != nil
	})
	if !locked {
		_ = dir.Close()
		return nil, cmp.Or(err, fmt.Errorf("%w %s locked for %s", errFolderBusy, p.path, limit))
	}
	return &claimsFolder{dir}, nil
}

func (f *claimsFolder) unlock() { _ = f.dir.Close() }

// open opens a claim file that exists. It leaves O_CREAT out, with which
// fs.protected_regular would refuse another user's file. It refuses links,
// through which writing the holder would damage some other file.
func (f *claimsFolder) open(name string) (*os.File, error) {
	var stat unix.Stat_t
	file, err := f.openAt(name, 0)
	if err == nil {
		err = unix.Fstat(int(file.Fd()), &stat)
		if err == nil && stat.Mode&unix.S_IFMT == unix.S_IFREG && stat.Nlink == 1 {
			return file, nil
		}
		_ = file.Close()
	}
	if err == nil || errors.Is(err, unix.ELOOP) {
		err = fmt.Errorf("%s is a link or a special file, not a claim: remove it", filepath.Join(f.dir.Name(), name))
	}
	return nil, err
}

// createLocked makes a claim file that any user can take over once it is free.
func (f *claimsFolder) createLocked(name string) (*os.File, error) {
	file, err := f.openAt(name, unix.O_CREAT|unix.O_EXCL)
	if err != nil {
		return nil, err
	}
	if err := cmp.Or(unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB), file.Chmod(0o666)); err != nil {
		_ = file.Close()
		return nil, err
	}
	return file, nil
}

func (f *claimsFolder) openAt(name string, flags int) (*os.File, error) {
	path := filepath.Join(f.dir.Name(), name)
	fd, err := unix.Openat(int(f.dir.Fd()), name, flags|unix.O_RDWR|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_CLOEXEC, 0o666)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	return os.NewFile(uintptr(fd), path), nil
}

// sweep removes the claim files that nobody holds. In a sticky folder those of
// other users stay, which does no harm: they are free.
func (f *claimsFolder) sweep() error {
	names, err := f.dir.Readdirnames(0)
	for _, name := range names {
		if strings.HasSuffix(name, claimSuffix) {
			err = errors.Join(err, f.removeIfFree(name))
		}
	}
	return err
}

func (f *claimsFolder) removeIfFree(name string) error {
	file, err := f.open(name)
	if err != nil {
		return nil // a file that cannot be opened is not ours to remove
	}
	defer file.Close()
	if free, err := tryLock(file); !free {
		return err
	}
	if err := unix.Unlinkat(int(f.dir.Fd()), name, 0); err != nil && !errors.Is(err, fs.ErrPermission) {
		return &fs.PathError{Op: "remove", Path: file.Name(), Err: err}
	}
	return nil
}

// tryLock reports whether it got the lock on file.
func tryLock(file *os.File) (bool, error) {
	switch err := unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB); {
	case err == nil:
		return true, nil
	case errors.Is(err, unix.EWOULDBLOCK):
		return false, nil
	default:
		return false, &fs.PathError{Op: "lock", Path: file.Name(), Err: err}
	}
}

// poll calls done until it reports true, or the time has run out.
func poll(limit time.Duration, done func() bool) {
	for deadline := time.Now().Add(limit); !done() && time.Now().Before(deadline); {
		time.Sleep(pollInterval)
	}
}

// holder is the content of a claim file. It is used only for messages and preferences, since any user
// can write the file. The lock decides who holds a device.
type holder struct {
	Node string `json:"node"`
	User string `json:"user"`
	PID  int    `json:"pid"`
	// WhileUsed says that the claim ends with the attempts on the device.
	WhileUsed bool `json:"while_used,omitempty"`
}

func currentHolder(node string) holder {
	me := holder{Node: node, User: strconv.Itoa(os.Getuid()), PID: os.Getpid()}
	if owner, err := user.Current(); err == nil {
		me.User = owner.Username
	}
	return me
}

// readHolder returns the zero holder for a file that names none.
func readHolder(file io.ReaderAt) holder {
	const maxSize = 4096
	var h holder
	if json.NewDecoder(io.NewSectionReader(file, 0, maxSize)).Decode(&h) != nil {
		return holder{}
	}
	return h
}

func (h holder) write(file *os.File) error {
	line, err := json.Marshal(h)
	if err != nil {
		return err
	}
	written, err := file.WriteAt(append(line, '\n'), 0)
	if err != nil {
		return err
	}
	// Truncate afterwards. Emptying the file first would make ext4 write it to disk as it is closed.
	if err := file.Truncate(int64(written)); err != nil {
		return err
	}
	// Cleaners of /tmp go by a file's age, and removing a held file would let its
	// device be claimed twice. Only the file's owner may set its times.
	farOff := unix.NsecToTimeval(time.Now().AddDate(10, 0, 0).UnixNano())
	_ = unix.Futimes(int(file.Fd()), []unix.Timeval{farOff, farOff})
	return nil
}

func (h holder) describe() string {
	switch {
	case h.PID <= 0:
		return "an unknown process"
	case errors.Is(unix.Kill(h.PID, 0), unix.ESRCH):
		return fmt.Sprintf("tasks still running on node %q (user %q), whose worker (pid %d) has ended", h.Node, h.User, h.PID)
	case h.WhileUsed:
		return fmt.Sprintf("the personal cluster of user %q (node %q, pid %d)", h.User, h.Node, h.PID)
	default:
		return fmt.Sprintf("node %q (user %q, pid %d)", h.Node, h.User, h.PID)
	}
}
