package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"connectrpc.com/connect"
	"github.com/spf13/cobra"
)

// addJSONFlag gives cmd the flag --json.
func addJSONFlag(cmd *cobra.Command) *bool {
	return cmd.Flags().Bool("json", false, "print JSON")
}

// printJSON writes a command's result to stdout.
func printJSON[T any](cmd *cobra.Command, result T) error {
	encoder := json.NewEncoder(cmd.OutOrStdout())
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(result)
}

// note writes allot's own words to stderr.
func note(cmd *cobra.Command, format string, args ...any) {
	fmt.Fprint(cmd.ErrOrStderr(), noteText(format, args...))
}

func noteText(format string, args ...any) string {
	return "allot: " + fmt.Sprintf(format, args...) + "\n"
}

// describe returns an error's text without the protocol's name for its code.
func describe(err error) string {
	if failure, ok := errors.AsType[*connect.Error](err); ok {
		return strings.Replace(err.Error(), failure.Error(), failure.Message(), 1)
	}
	return err.Error()
}
