package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/allot/allot/internal/base/suggest"
	"github.com/allot/allot/internal/cli/client"
	"github.com/allot/allot/internal/cli/view"
)

// takes accepts at least one argument, and no more than most. If there is none, the error asks the user
// to name what.
func takes(what string, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 {
			return usageError(cmd, fmt.Errorf("name %s", what))
		}
		return takesAtMost(most)(cmd, args)
	}
}

func takesJobs(most int) cobra.PositionalArgs { return takes("a job, by its number or as last", most) }

func takesAtMost(most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) > most {
			return usageError(cmd, fmt.Errorf("%q is one argument too many", args[most]))
		}
		return nil
	}
}

// takesNothing accepts no arguments. For a command with subcommands, it reports an argument as an
// unknown subcommand.
func takesNothing(cmd *cobra.Command, args []string) error {
	if len(args) == 0 || !cmd.HasAvailableSubCommands() {
		return takesAtMost(0)(cmd, args)
	}
	names := view.Map(cmd.Commands(), (*cobra.Command).Name)
	return usageError(cmd, fmt.Errorf("unknown command %q: `%s` has %s", args[0], cmd.CommandPath(), strings.Join(names, ", ")))
}

// flagError turns a mistake in the flags into a usage error. For an unknown flag it suggests the one
// that was probably meant.
func flagError(cmd *cobra.Command, err error) error {
	unknown, ok := errors.AsType[*pflag.NotExistError](err)
	if !ok {
		return usageError(cmd, err)
	}
	typed := cmp.Or(unknown.GetSpecifiedShortnames(), unknown.GetSpecifiedName())
	var names []string
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		if !flag.Hidden {
			names = append(names, flag.Name)
		}
	})
	meant := suggest.Closest(typed, names)
	if i := slices.IndexFunc(names, func(name string) bool { return strings.HasPrefix(name, typed) }); meant == "" && len(typed) > 1 && i >= 0 {
		meant = names[i]
	}
	if meant != "" {
		err = fmt.Errorf("%w%s", err, suggest.Question("--"+meant))
	}
	return usageError(cmd, err)
}

func usageError(cmd *cobra.Command, err error) error {
	return fmt.Errorf("%w (see `%s --help`)", err, cmd.CommandPath())
}

// newParentCommand returns a command that only holds subcommands, and prints its help if none is named.
func newParentCommand(name, short string, subcommands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: name, Short: short, Args: takesNothing}
	cmd.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
	cmd.AddCommand(subcommands...)
	return cmd
}

// with turns run into a command's RunE. It first calls find, such as client.Dial, and passes the result on.
func with[T any](find func() (T, error), run func(*cobra.Command, T, []string) error) runFunc {
	return func(cmd *cobra.Command, args []string) error {
		found, err := find()
		if err != nil {
			return err
		}
		return run(cmd, found, args)
	}
}

// withJobs turns run into the RunE of a command whose arguments name jobs or tasks. dial is one of
// client.DialRefs, client.DialRef and client.DialJob.
func withJobs[T any](
	dial func(context.Context, []string) (*client.Client, T, error), run func(*cobra.Command, *client.Client, T) error,
) runFunc {
	return func(cmd *cobra.Command, args []string) error {
		api, named, err := dial(cmd.Context(), args)
		if err != nil {
			return err
		}
		return run(cmd, api, named)
	}
}

type runFunc = func(*cobra.Command, []string) error
