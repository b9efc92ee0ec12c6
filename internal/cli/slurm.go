package cli

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/allot/allot/internal/base/textfile"
	"github.com/allot/allot/internal/cli/exit"
	"github.com/allot/allot/internal/cli/slurmcmd"
	"github.com/allot/allot/internal/compat/slurm/allocation"
	"github.com/allot/allot/internal/compat/slurm/option"
	"github.com/allot/allot/internal/model/job"
)

// newSlurmCommands returns Slurm's commands, which read their own options, and `allot slurm`.
func newSlurmCommands() (commands []*cobra.Command) {
	for _, command := range slurmcmd.Commands {
		commands = append(commands, &cobra.Command{
			Use: command.Name, Short: command.Summary, DisableFlagParsing: true,
			Long: command.Summary + ", as Slurm's " + command.Name + " does. `allot " + command.Name + " --help` lists its options.",
			RunE: func(cmd *cobra.Command, args []string) error { return exit.Code(command.Run(cmd.Context(), args)) },
		})
	}
	group := &cobra.Command{Use: "slurm", Short: "Make these commands run under their own names"}
	group.AddCommand(&cobra.Command{
		Use:   "install DIR",
		Short: "Link sbatch, squeue and the rest to allot",
		Long: `Make a link to allot in DIR for each of Slurm's commands. With DIR in PATH, scripts
and tools that were written for Slurm use allot. Nothing that is there is replaced.`,
		Example: "  allot slurm install ~/.local/bin",
		Args:    cobra.ExactArgs(1),
		RunE:    func(cmd *cobra.Command, args []string) error { return installLinks(cmd, args[0]) },
	})
	return append(commands, group)
}

// installLinks makes all the links or none, since tools would fail in odd ways on a mix of two systems.
func installLinks(cmd *cobra.Command, dir string) error {
	binary, err := os.Executable()
	if err != nil {
		return err
	}
	var missing, taken []string
	for _, name := range allocation.Commands {
		if _, err := os.Lstat(filepath.Join(dir, name)); errors.Is(err, fs.ErrNotExist) {
			missing = append(missing, name)
		} else if !isSameFile(filepath.Join(dir, name), binary) {
			taken = append(taken, name)
		}
	}
	if len(taken) > 0 {
		return fmt.Errorf("%s already has %s, so nothing was linked: choose another folder", dir, strings.Join(taken, ", "))
	}
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return err
	}
	for _, name := range missing {
		if err := os.Symlink(binary, filepath.Join(dir, name)); err != nil {
			return err
		}
	}
	note(cmd, "%s now has %s", dir, strings.Join(allocation.Commands, ", "))
	if found, _ := exec.LookPath("sbatch"); !isSameFile(found, binary) {
		note(cmd, "put it first in PATH, for tools to find them")
	}
	return nil
}

func isSameFile(a, b string) bool {
	first, firstErr := os.Stat(a)
	second, secondErr := os.Stat(b)
	return firstErr == nil && secondErr == nil && os.SameFile(first, second)
}

// refuseBatchScripts refuses a job that runs a script with #SBATCH lines, directly or through a shell. It
// would run without the GPUs and the tasks that those ask for.
func refuseBatchScripts(spec *job.Spec) error {
	for _, stage := range spec.Stages {
		for _, role := range stage.AllRoles() {
			path, dir := scriptOf(role.Command), stage.Cwd
			if !filepath.IsAbs(path) && path != "" {
				path = filepath.Join(dir, path)
			}
			if hasDirectives(path) {
				return fmt.Errorf("%s has #SBATCH lines, which `allot run` does not read: submit it with `allot sbatch %[1]s`", path)
			}
		}
	}
	return nil
}

// scriptOf returns the file that a command runs, which for a shell is its first operand.
func scriptOf(command []string) string {
	switch {
	case len(command) == 0:
		return ""
	case slices.Contains([]string{"sh", "bash", "zsh", "dash", "ksh", "csh", "tcsh"}, filepath.Base(command[0])):
		if i := slices.IndexFunc(command[1:], func(arg string) bool { return !strings.HasPrefix(arg, "-") }); i >= 0 {
			return command[1+i]
		}
	case !strings.Contains(command[0], "/"):
		if path, err := exec.LookPath(command[0]); err == nil {
			return path
		}
	}
	return command[0]
}

func hasDirectives(path string) bool {
	const headBytes, elfMagic = 64 << 10, "\x7fELF"
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return false // reading a pipe would use it up
	}
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	contents := bufio.NewReader(file)
	if magic, _ := contents.Peek(len(elfMagic)); string(magic) == elfMagic {
		return false // most commands are compiled programs, and reading one would delay its start
	}
	head, err := textfile.Decode(io.LimitReader(contents, headBytes), path, headBytes)
	return err == nil && option.HasDirectives(string(head))
}
