package local

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"os/signal"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/allot/allot/internal/files/home"
	"github.com/allot/allot/internal/worker/proc"
)

// DaemonCommand is the argument that makes allot call Daemon.
const DaemonCommand = "daemon"

// homeCheck is how often a daemon makes sure that its home is still there.
const homeCheck = time.Second

// A daemon reads its record on stdin, and inherits these file descriptors.
const (
	replyFD = 3 + iota // where it writes its reply
	lockFD             // the home's lock, which it keeps until it has replied
)

// reply is what a daemon tells the process that started it.
type reply struct {
	Startup
	Error string
}

// spawn starts a daemon, and waits until its worker has joined or it has exited.
func (l *lockedHome) spawn(r record) (*Started, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	input, err := json.Marshal(r)
	if err != nil {
		return nil, err
	}
	log, err := home.OpenLogFile(l.home.LogFile())
	if err != nil {
		return nil, err
	}
	defer log.Close()
	replies, replyEnd, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer replies.Close()

	withholdInheritedFiles()
	daemon := exec.Command(self, DaemonCommand)
	daemon.Dir = "/"
	daemon.Env = append(r.environ(), home.Variable+"="+string(l.home))
	daemon.Stdin, daemon.Stdout, daemon.Stderr = bytes.NewReader(input), log, log
	daemon.ExtraFiles = []*os.File{replyEnd, l.lock}
	daemon.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := errors.Join(daemon.Start(), replyEnd.Close()); err != nil {
		return nil, err
	}

	var answer reply
	if err := json.NewDecoder(replies).Decode(&answer); err != nil {
		return nil, fmt.Errorf("the server ended as it started (%w): see %s", cmp.Or(daemon.Wait(), err), l.home.LogFile())
	}
	if answer.Error != "" {
		_ = daemon.Wait()
		return nil, errors.New(answer.Error)
	}
	go func() { _ = daemon.Wait() }() // reap it, should it end before this process
	return &Started{Startup: answer.Startup}, nil
}

// withholdInheritedFiles keeps this process's descriptors from its children. A
// daemon that held a pipe of its starter's shell would keep the reader waiting.
func withholdInheritedFiles() {
	entries, _ := os.ReadDir("/proc/self/fd")
	for _, entry := range entries {
		if fd, _ := strconv.Atoi(entry.Name()); fd > syscall.Stderr {
			syscall.CloseOnExec(fd)
		}
	}
}

// running reports whether a process exists, other than as a zombie.
func running(pid int) bool {
	stat, exists := proc.ReadStat(pid)
	return exists && stat.State != "Z"
}

// Daemon is the background process that Up starts. It runs until `allot down`
// or SIGTERM, or until its home is removed, and reads the server file again on SIGHUP.
func Daemon(ctx context.Context, log *slog.Logger) error {
	withholdInheritedFiles()
	ctx, stop := signal.NotifyContext(ctx, syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)

	var r record
	if err := json.NewDecoder(os.Stdin).Decode(&r); err != nil {
		return fmt.Errorf("`allot up` starts this command: %w", err)
	}
	replies := os.NewFile(replyFD, "replies")
	cluster, err := r.start(ctx, log)
	if err != nil {
		_ = json.NewEncoder(replies).Encode(reply{Error: err.Error()})
		return err
	}
	_ = json.NewEncoder(replies).Encode(reply{Startup: cluster.Startup}) // the starter may have gone
	_ = replies.Close()
	_ = syscall.Close(lockFD)

	go ReturnMemory(ctx)
	h := home.Home(os.Getenv(home.Variable))
	ticker := time.NewTicker(homeCheck)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			// Once the home is gone, nothing can reach the daemon to stop it, and it would keep its devices.
			if _, err := os.Stat(string(h)); errors.Is(err, os.ErrNotExist) {
				return errors.Join(err, cluster.Stop())
			}
			_ = rotateLog(h.LogFile()) // on failure the old file stays in use, and the next tick tries again
		case <-hangups:
			cluster.server.Reload()
		case <-ctx.Done():
			return cluster.Stop()
		case <-cluster.Done():
			return cluster.Stop()
		}
	}
}

// rotateLog gives this process's stdout and stderr a new file, if theirs is full.
func rotateLog(path string) error {
	if !home.LogFileIsFull(path) {
		return nil
	}
	fresh, err := home.OpenLogFile(path)
	if err != nil {
		return err
	}
	return errors.Join(unix.Dup2(int(fresh.Fd()), unix.Stdout), unix.Dup2(int(fresh.Fd()), unix.Stderr), fresh.Close())
}

func (r record) start(ctx context.Context, log *slog.Logger) (*Cluster, error) {
	h, err := home.Default()
	if err != nil {
		return nil, err
	}
	// Discovery needs the folder only for relative paths, and reports any that it cannot find.
	_ = os.Chdir(r.Dir)
	cluster, err := start(ctx, h, r.Flags, false, log)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(os.Chdir("/"), r.save(h)); err != nil {
		return nil, errors.Join(err, cluster.Stop())
	}
	return cluster, nil
}
