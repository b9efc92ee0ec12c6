package cli

import (
	"cmp"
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

// takes accepts from one to most arguments. What says what the first is.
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

// takesNothing is also for a command that has commands below it, none of which was named.
func takesNothing(cmd *cobra.Command, args []string) error {
	if len(args) == 0 || !cmd.HasAvailableSubCommands() {
		return takesAtMost(0)(cmd, args)
	}
	names := view.Map(cmd.Commands(), (*cobra.Command).Name)
	return usageError(cmd, fmt.Errorf("unknown command %q: `%s` has %s", args[0], cmd.CommandPath(), strings.Join(names, ", ")))
}

// flagError adds to an unknown flag the one that was likely meant.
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

// withClient turns run into a command's RunE, and passes it a client of the user's server.
func withClient(run func(*cobra.Command, *client.Client, []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		api, err := client.Dial()
		if err != nil {
			return err
		}
		return run(cmd, api, args)
	}
}
