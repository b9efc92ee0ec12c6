package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/worker/supervise"
)

func newBarrierCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "barrier [VALUE]",
		Short: "Inside a gang, wait for every member and share a value",
		Long: `Wait until every member of the gang has called this, then print all their values as
a JSON list in rank order. It can be called again and again. It fails if a member
has exited or the gang has restarted.`,
		Example: `  "$ALLOT_BIN" barrier --timeout 5m "$(hostname)"`,
		Args:    takesAtMost(1),
	}
	timeout := cmd.Flags().String("timeout", "0", "give up after this `time`; 0 waits for ever")
	cmd.Flags().Lookup("timeout").DefValue = ""
	addJSONFlag(cmd)
	cmd.Flags().Lookup("json").Hidden = true // the output is JSON anyway
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		limit, err := job.ParseDuration(*timeout)
		if err != nil {
			return fmt.Errorf("--timeout: %w", err)
		}
		value := strings.Join(args, "")
		if len(value) > state.MaxBarrierValue {
			return fmt.Errorf("a value of %d bytes is more than the limit of %d KiB", len(value), state.MaxBarrierValue>>10)
		}
		ctx := cmd.Context()
		if limit > 0 {
			var stop context.CancelFunc
			ctx, stop = context.WithTimeoutCause(ctx, limit,
				fmt.Errorf("the barrier timed out: not every member came within %s", job.FormatDuration(limit)))
			defer stop()
		}
		values, err := supervise.Barrier(ctx, value)
		if err != nil {
			return err
		}
		encoder := json.NewEncoder(cmd.OutOrStdout()) // on one line, for a shell to read
		encoder.SetEscapeHTML(false)
		return encoder.Encode(values)
	}
	return cmd
}
