package cli

import (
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
