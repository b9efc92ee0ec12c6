package cli

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/spf13/cobra"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/protocol/numbers"
	"github.com/allot/allot/internal/protocol/taskenv"
)

func newReportCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "report NAME=VALUE...",
		Short: "Inside a task, report numbers for `allot results`",
		Long: `Report numbers or short texts. allot keeps each name's last value, and a thinned
series of its numbers by step. A program can do the same by appending a line such
as {"loss": 0.31, "step": 200} to the file $ALLOT_REPORT. A malformed value is
skipped with a note, so that it does not fail the task.`,
		Example: `  allot report loss=0.31 step=200`,
		// A stray word such as -0.5 is then a malformed value, and no unknown flag that fails the task.
		DisableFlagParsing: true,
		RunE: func(cmd *cobra.Command, pairs []string) error {
			if slices.Contains(pairs, "--help") || slices.Contains(pairs, "-h") {
				return cmd.Help()
			}
			path := os.Getenv(taskenv.Report)
			if path == "" {
				return fmt.Errorf("%s is not set: this command is for a task of `allot run`, on a worker of this release", taskenv.Report)
			}
			var values []*allotv1.Value
			for _, pair := range pairs {
				if value, err := numbers.ParsePair(pair); err != nil {
					note(cmd, "a value was skipped: %v", err)
				} else {
					values = append(values, value)
				}
			}
			if len(pairs) == 0 {
				note(cmd, "nothing was reported: give NAME=VALUE, such as loss=0.31")
			}
			if len(values) == 0 {
				return nil
			}
			if err := appendToFile(path, numbers.Line(values)); err != nil {
				note(cmd, "these values are lost: %v", err) // which is better than losing the task
			}
			return nil
		},
	}
}

// appendToFile appends in one write, so that the lines of several processes do not mingle.
func appendToFile(path string, line []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o666)
	if err != nil {
		return err
	}
	_, err = file.Write(line)
	return errors.Join(err, file.Close())
}
