package cli

import (
	"cmp"
	"fmt"

	"connectrpc.com/connect"
	"github.com/spf13/cobra"

	"github.com/allot/allot/internal/cli/client"
	"github.com/allot/allot/internal/cli/exit"
	"github.com/allot/allot/internal/cli/term"
	"github.com/allot/allot/internal/protocol/report"
)

// addJSONFlag gives cmd the flag --json.
func addJSONFlag(cmd *cobra.Command) *bool {
	return cmd.Flags().Bool("json", false, "print JSON")
}

// printJSON writes a command's result to stdout.
func printJSON[T any](cmd *cobra.Command, result T) error {
	return report.JSON(cmd.OutOrStdout(), result)
}

// printResult writes a command's result to stdout: as JSON if that is wanted, and otherwise as the given text.
func printResult[T any](cmd *cobra.Command, asJSON bool, result T, text string) error {
	if asJSON {
		return printJSON(cmd, result)
	}
	_, err := fmt.Fprint(cmd.OutOrStdout(), text)
	return err
}

// applyToEach calls apply for each job or task, and prints the list of its results if JSON is wanted.
// A failure is noted and makes the command exit with 1, but the remaining targets are still tried,
// unless the server is unavailable.
func applyToEach[T any](cmd *cobra.Command, targets []client.Ref, asJSON bool, apply func(client.Ref) (T, error)) (failure error) {
	results := []T{}
	for _, target := range targets {
		switch result, err := apply(target); {
		case connect.CodeOf(err) == connect.CodeUnavailable:
			return err
		case err != nil:
			note(cmd, "%s", client.ErrorText(err))
			failure = exit.Code(1)
		default:
			results = append(results, result)
		}
	}
	if asJSON {
		return cmp.Or(printJSON(cmd, results), failure)
	}
	return failure
}

// note prints a message of allot's own on stderr.
func note(cmd *cobra.Command, format string, args ...any) {
	fmt.Fprint(cmd.ErrOrStderr(), term.FormatNote(format, args...))
}

func warn(cmd *cobra.Command, warnings []string) {
	for _, warning := range warnings {
		note(cmd, "warning: %s", warning)
	}
}
