package term

import (
	"cmp"
	"fmt"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"github.com/allot/allot/internal/model/job"
)

const (
	barCells = 24
)

// StatusWidth returns the columns that a status line may take, or zero if there
// should be none: off a terminal, in the background, or where stdout is a pipe,
// whose reader may print on the same terminal at any moment.
func StatusWidth() int {
	width, _, err := term.GetSize(unix.Stderr)
	if err != nil || os.Getenv("TERM") == "dumb" || StdoutIsPipe() {
		return 0
	}
	if group, err := unix.IoctlGetInt(unix.Stderr, unix.TIOCGPGRP); err == nil && group != unix.Getpgrp() {
		return 0
	}
	return cmp.Or(width, defaultWidth) - 1 // a full line would wrap
}

// ProgressBar returns a status line of at most width columns.
func ProgressBar(counts job.Counts, elapsed time.Duration, width int) string {
	done, total := counts.Total()-counts.Waiting-counts.Running, counts.Total()
	filled := barCells * done / total
	line := fmt.Sprintf("[%s%s] %d/%d done, %d running", strings.Repeat("=", filled), strings.Repeat(" ", barCells-filled), done, total, counts.Running)
	if counts.Failed > 0 {
		line += fmt.Sprintf(", %d failed", counts.Failed)
	}
	line += ", " + job.FormatDuration(elapsed.Truncate(time.Second))
	return line[:min(len(line), width)]
}
