package cli

import (
	"cmp"
	"io"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/allot/allot/internal/pool/kubernetes"
)

// newCopySelfCommand is a pod's init container, whose image has no cp.
func newCopySelfCommand() *cobra.Command {
	return &cobra.Command{
		Use:    kubernetes.CopyCommand + " PATH",
		Short:  "Copy this program to PATH, for every user to run",
		Hidden: true,
		Args:   cobra.ExactArgs(1),
		RunE:   func(_ *cobra.Command, args []string) error { return copySelf(args[0]) },
	}
}

// copySelf replaces a file at path in one step, since it may be running.
func copySelf(path string) error {
	executable, err := os.Executable()
	if err != nil {
		return err
	}
	self, err := os.Open(executable)
	if err != nil {
		return err
	}
	defer self.Close()
	draft, err := os.CreateTemp(filepath.Dir(path), ".allot-")
	if err != nil {
		return err
	}
	defer os.Remove(draft.Name())
	_, err = io.Copy(draft, self)
	if err := cmp.Or(err, draft.Chmod(0o755), draft.Close()); err != nil {
		return err
	}
	return os.Rename(draft.Name(), path)
}
