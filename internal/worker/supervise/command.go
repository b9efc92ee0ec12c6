package supervise

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/allot/allot/internal/protocol/launch"
	"github.com/allot/allot/internal/protocol/taskenv"
	"github.com/allot/allot/internal/worker/cgroup"
	"github.com/allot/allot/internal/worker/rlimit"
)

// A shell's exit codes for a failed launch.
const (
	ExitCannotRun = 126
	ExitNotFound  = 127
)

var (
	errNotFound  = errors.New("not found")
	errNoCommand = errors.New("there is no command to run")
)

// command is a program to run, with the environment and directory in which to look for it.
type command struct {
	args, env []string
	dir       string
	user      identity
	cgroup    *cgroup.Group
	rlimits   map[string]uint64 // the submitter's soft limits
	guide     guide             // set if it runs in a container; it then begins as a starter
	binary    string            // allot's path for other users
}

func (c command) start(files stdio) (pid int, err error) {
	if c.guide != nil {
		s, pid, err := c.spawnStarter(files)
		if err == nil {
			go c.guide(s, c)
		}
		return pid, err
	}
	err = c.run(func(path string, args []string) (err error) {
		pid, err = c.fork(path, args, c.attributes(files))
		return err
	})
	return pid, err
}

func (c command) attributes(files stdio) syscall.ProcAttr {
	return syscall.ProcAttr{
		Dir: c.dir, Env: c.env, Files: []uintptr{files.in, files.out, files.err},
		Sys: &syscall.SysProcAttr{Setpgid: !files.terminal, Setsid: files.terminal, Setctty: files.terminal},
	}
}

func (c command) fork(path string, args []string, attr syscall.ProcAttr) (pid int, err error) {
	defer rlimit.Use(c.rlimits)()
	return forkExec(path, args, attr, c.user.credential, c.cgroup)
}

// run finds the program as a shell would, has execute run it, and explains a failure.
func (c command) run(execute func(path string, args []string) error) error {
	if len(c.args) == 0 {
		return errNoCommand
	}
	var path, hint string
	if err := c.user.do(func() (err error) {
		path, err = c.find()
		if err != nil {
			hint = likelyMeant(c.args[0], c.dir)
		}
		return err
	}); err != nil {
		return fmt.Errorf("cannot run %q: %w%s", c.args[0], err, hint)
	}
	err := execute(path, c.args)
	if errors.Is(err, unix.ENOEXEC) {
		err = execute("/bin/sh", append([]string{"sh", "--", path}, c.args[1:]...))
	}
	if errors.Is(err, unix.ENOENT) {
		err = fmt.Errorf("its interpreter was %w; check its #! line, also for a Windows line ending", errNotFound)
	}
	if err != nil {
		return fmt.Errorf("cannot run %q: %w", c.args[0], err)
	}
	return nil
}

// likelyMeant returns a hint for an error message, if a name that is not a program looks like a common
// mistake.
func likelyMeant(name, dir string) string {
	switch extension, how := strings.ToLower(filepath.Ext(name)), launch.HowToRun(name, dir); {
	case how != "":
		return "; " + how
	case strings.ContainsAny(name, " |;"):
		return "; allot uses no shell, so give each argument by itself, or use sh -c"
	case strings.HasPrefix(name, "–"), strings.HasPrefix(name, "—"):
		return "; it begins with a typographic dash, where a flag has --"
	case extension == ".yaml", extension == ".yml":
		return "; for a job file, use `allot run -f`"
	}
	return ""
}

// find returns the program's path, which may be relative to the command's directory.
func (c command) find() (string, error) {
	name := c.args[0]
	if strings.Contains(name, "/") {
		return name, executable(within(c.dir, name))
	}
	search := taskenv.DefaultPath
	if i := slices.IndexFunc(c.env, func(v string) bool { return strings.HasPrefix(v, "PATH=") }); i >= 0 {
		search = strings.TrimPrefix(c.env[i], "PATH=")
	}
	failure := fmt.Errorf("command %w", errNotFound)
	for dir := range strings.SplitSeq(search, ":") {
		path := within(dir, name)
		switch err := executable(within(c.dir, path)); {
		case err == nil:
			return path, nil
		case IsNodeFault(err):
			failure = fmt.Errorf("%s: %w", path, err) // the program may well be there
		case errors.Is(err, errNotExecutable) && !IsNodeFault(failure):
			failure = fmt.Errorf("%s: %w", path, err)
		}
	}
	return "", failure
}

var errNotExecutable = errors.New("permission denied: it is not executable")

func executable(path string) error {
	var stat unix.Stat_t
	switch err := unix.Stat(path, &stat); {
	case errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("file %w", errNotFound)
	case err != nil:
		return err
	case stat.Mode&unix.S_IFMT == unix.S_IFDIR:
		return unix.EISDIR
	}
	err := mayExecute(path)
	if err != nil && !IsNodeFault(err) {
		return errNotExecutable
	}
	return err
}

// mayExecute asks as the effective user; access(2) would ask as the real one.
func mayExecute(path string) error {
	return unix.Faccessat(unix.AT_FDCWD, path, unix.X_OK, unix.AT_EACCESS)
}

func checkDir(dir string) error {
	if err := mayExecute(within(dir, ".")); err != nil {
		return fmt.Errorf("cannot enter the directory %q: %w", dir, err)
	}
	return nil
}

// within joins dir and a relative path without cleaning the result, since only the kernel can resolve
// ".." after a symbolic link.
func within(dir, path string) string {
	if dir == "" || filepath.IsAbs(path) {
		return path
	}
	return strings.TrimSuffix(dir, "/") + "/" + path
}

// openOutput opens a file for a task to append to, making its folder if need be.
func openOutput(path string) (*os.File, error) {
	if dir, _ := filepath.Split(path); dir != "" {
		if err := os.MkdirAll(dir, 0o777); err != nil {
			return nil, err
		}
	}
	// A FIFO with no reader must fail, not hang the supervisor.
	fd, err := unix.Open(path, unix.O_WRONLY|unix.O_CREAT|unix.O_APPEND|unix.O_NOCTTY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0o666)
	if err != nil {
		return nil, err
	}
	_ = unix.SetNonblock(fd, false) // cannot fail on an open file
	return os.NewFile(uintptr(fd), path), nil
}
