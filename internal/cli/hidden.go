package cli

import (
	"log/slog"
	"os"

	"github.com/spf13/cobra"

	"github.com/allot/allot/internal/base/atomicfile"
	"github.com/allot/allot/internal/cli/local"
	"github.com/allot/allot/internal/pool/kubernetes"
)

// newDaemonCommand returns the command of the background process that `up` starts.
func newDaemonCommand() *cobra.Command {
	return &cobra.Command{
		Use:    local.DaemonCommand,
		Hidden: true,
		Args:   takesNothing,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return local.Daemon(cmd.Context(), newLog(cmd, slog.LevelInfo))
		},
	}
}

// newCopySelfCommand returns the command of a pod's init container, whose image has no cp.
func newCopySelfCommand() *cobra.Command {
	return &cobra.Command{
		Use:    kubernetes.CopyCommand + " PATH",
		Short:  "Copy this program to PATH, for every user to run",
		Hidden: true,
		Args:   cobra.ExactArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			self, err := os.Executable()
			if err != nil {
				return err
			}
			return atomicfile.CopyProgram(args[0], self)
		},
	}
}
