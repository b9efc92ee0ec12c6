package supervise

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/allot/allot/internal/worker/proc"
)

// tree is the living processes of a task at one moment. It tells the parts that they play, which decide
// when each is signalled.
type tree struct {
	all      []process // parents before their children
	children map[int][]process
	ends     map[pipeEnd][]int // the processes that have each end open; nil until a pipe is asked about
}

func readTree() *tree {
	t := &tree{children: map[int][]process{}}
	_ = family(isChild, func(p process) { // a lasting failure is reported when SIGKILL is due
		if !p.dead() {
			t.all = append(t.all, p)
			t.children[p.Parent] = append(t.children[p.Parent], p)
		}
	})
	return t
}

func (t *tree) has(pid int) bool {
	return slices.ContainsFunc(t.all, func(p process) bool { return p.PID == pid })
}

// within reports whether pid is top or descends from it.
func (t *tree) within(pid, top int) bool {
	return pid == top || slices.ContainsFunc(t.children[top], func(child process) bool { return t.within(pid, child.PID) })
}

// ranks returns the children of p if p is a launcher that must not get a signal before they do, and
// otherwise nothing. torchrun and timeout pass SIGTERM on to whole process groups, which kills a
// trainer's data loaders while it saves. When the caller of torch.multiprocessing.spawn dies, its ranks
// get SIGINT.
func (t *tree) ranks(p process) []process {
	children := t.children[p.PID]
	switch {
	case len(children) == 0:
		return nil
	case p.Name == "pt_elastic", p.Name == "torchrun", p.Name == "timeout": // the first is torchrun's name since PyTorch 2.4
		return slices.DeleteFunc(slices.Clone(children), func(child process) bool { return child.Ignored.Has(unix.SIGTERM) && child.isHelper() })
	case p.Caught.Has(unix.SIGTERM), p.Ignored.Has(unix.SIGTERM):
		return nil
	}
	return slices.DeleteFunc(slices.Clone(children), func(child process) bool {
		return !child.Caught.Has(unix.SIGTERM) || child.Name == "pt_data_worker" || child.Flags&flagForkNoExec != 0 ||
			!strings.Contains(child.commandLine(), "--multiprocessing-fork")
	})
}

// wrapsLauncher reports whether p has a launcher below it, and is a shell or has only one child.
func (t *tree) wrapsLauncher(p process) bool {
	children := t.children[p.PID]
	if len(children) == 0 || len(children) > 1 && !p.isShell() {
		return false
	}
	return slices.ContainsFunc(children, func(child process) bool { return len(t.ranks(child)) > 0 || t.wrapsLauncher(child) })
}

var shells = []string{"sh", "bash", "dash", "ash", "busybox", "zsh", "ksh", "ksh93", "mksh"}

// isShell reports whether p runs a shell. It checks the executable, since a script's process has the
// script's name.
func (p process) isShell() bool {
	program, _ := os.Readlink(fmt.Sprintf("/proc/%d/exe", p.PID)) // it may have gone
	return slices.Contains(shells, filepath.Base(strings.TrimSuffix(program, " (deleted)")))
}

// inForeground reports whether p's parent, a shell that runs a script, waits for p before it runs any
// trap. POSIX has the shell start background commands with SIGINT and SIGQUIT ignored, which tells them
// apart.
func (p process) inForeground() bool {
	return !p.Ignored.Has(unix.SIGINT) && !p.Ignored.Has(unix.SIGQUIT)
}

// isHelper reports whether p is a part of its parent's program, as a data loader is:
// a copy of it, or a process of Python's multiprocessing.
func (p process) isHelper() bool {
	return p.Flags&flagForkNoExec != 0 || strings.Contains(p.commandLine(), "from multiprocessing.")
}

// commandLine returns p's command line, or nothing if that takes long. The kernel reads it from the
// process's memory, which a hung mount or driver may have locked.
func (p process) commandLine() string {
	read := make(chan string, 1)
	go func() { read <- proc.Read(p.PID, "cmdline") }()
	select {
	case line := <-read:
		return line
	case <-time.After(time.Second):
		return ""
	}
}

func (p process) signal(signal unix.Signal) {
	_ = unix.Kill(p.PID, signal) // it may have gone, and a refusal is reported when SIGKILL is due
}
