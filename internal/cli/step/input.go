package step

import (
	"errors"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/allot/allot/internal/cli/term"
	"github.com/allot/allot/internal/compat/slurm/allocation"
	"github.com/allot/allot/internal/compat/slurm/filename"
	"github.com/allot/allot/internal/compat/slurm/option"
	"github.com/allot/allot/internal/protocol/duplex"
)

const (
	everyTask = -1
	// foregroundPause is the time between looks at whether srun has been given its terminal.
	foregroundPause = 200 * time.Millisecond
)

// input says what a step's tasks read. By default each gets a copy of srun's stdin.
type input struct {
	source  *os.File // nil if srun sends nothing
	rank    int      // the one task that gets source, or everyTask
	pattern string   // of the files that the tasks' nodes open instead
}

func openInput(o *option.Options, tasks []allocation.Task) (in input, err error) {
	rank, err := strconv.Atoi(o.Input)
	switch isRank := err == nil && rank >= 0 && rank < len(tasks); {
	case o.Input == "" || strings.EqualFold(o.Input, "all"):
		return input{source: os.Stdin, rank: everyTask}, nil
	case isRank:
		return input{source: os.Stdin, rank: rank}, nil
	case strings.EqualFold(o.Input, "none"):
		return input{}, nil
	case filename.PerTask(o.Input):
		return input{pattern: o.Input}, nil
	}
	file, err := os.Open(localPath(o, o.Input, tasks[0]))
	return input{source: file, rank: everyTask}, err
}

func (in input) remoteFile(t allocation.Task) string { return filename.Expand(in.pattern, t.Values()) }

// feed sends the input to the tasks, as fast as the slowest of those that still run takes it.
func (in input) feed(tasks []*task) {
	var readers []*task
	for _, t := range tasks {
		if in.source != nil && (in.rank == everyTask || in.rank == t.Rank) {
			readers = append(readers, t)
		} else {
			t.Finish(0)
		}
	}
	if len(readers) == 0 {
		return
	}
	// In the background, reading the terminal would stop srun. Ignoring that signal makes the read fail.
	typed := in.source == os.Stdin && term.StdinIsTerminal()
	signal.Ignore(syscall.SIGTTIN)
	buffer := make([]byte, duplex.MaxData)
	for {
		n, err := in.source.Read(buffer)
		for _, t := range readers {
			_, _ = t.Write(buffer[:n]) // a task that has ended takes no more
		}
		if typed && errors.Is(err, syscall.EIO) {
			time.Sleep(foregroundPause)
		} else if err != nil {
			break
		}
	}
	for _, t := range readers {
		t.Finish(0)
	}
}
