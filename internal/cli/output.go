package cli

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"connectrpc.com/connect"
	"github.com/spf13/cobra"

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
func applyToEach[T any](cmd *cobra.Command, targets []ref, asJSON bool, apply func(ref) (T, error)) (failure error) {
	results := []T{}
	for _, target := range targets {
		switch result, err := apply(target); {
		case connect.CodeOf(err) == connect.CodeUnavailable:
			return err
		case err != nil:
			note(cmd, "%s", describe(err))
			failure = exitCode(1)
		default:
			results = append(results, result)
		}
	}
	if asJSON {
		return cmp.Or(printJSON(cmd, results), failure)
	}
	return failure
}

// note writes allot's own words to stderr.
func note(cmd *cobra.Command, format string, args ...any) {
	fmt.Fprint(cmd.ErrOrStderr(), noteText(format, args...))
}

func noteText(format string, args ...any) string {
	text := strings.ReplaceAll(strings.TrimSpace(fmt.Sprintf(format, args...)), "\t", "  ")
	return "allot: " + report.Lines(text) + "\n"
}

func warn(cmd *cobra.Command, warnings []string) {
	for _, warning := range warnings {
		note(cmd, "warning: %s", warning)
	}
}

// describe returns an error's text without the protocol's name for its code.
func describe(err error) string {
	if failure, ok := errors.AsType[*connect.Error](err); ok {
		return strings.Replace(err.Error(), failure.Error(), failure.Message(), 1)
	}
	return err.Error()
}

// mapped returns f of each item. It is never nil, so JSON shows none as [].
func mapped[From, To any](items []From, f func(From) To) []To {
	results := make([]To, len(items))
	for i, item := range items {
		results[i] = f(item)
	}
	return results
}
