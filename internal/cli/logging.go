package cli

import (
	"fmt"
	"log/slog"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/klog/v2"

	"github.com/allot/allot/internal/base/version"
	"github.com/allot/allot/internal/cli/client"
	"github.com/allot/allot/internal/cli/exit"
)

// newLog returns the log of a server or a worker that has no flags for it.
func newLog(cmd *cobra.Command, level slog.Level) *slog.Logger {
	return slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), &slog.HandlerOptions{Level: level}))
}

// runLogged sets cmd's RunE to call run with a logger, and adds the flags that configure the logger.
// With --log-format json, the error that ends the command is logged as a record too, so that every line
// parses.
func runLogged(cmd *cobra.Command, run func(*slog.Logger) error) {
	formats, levels := []string{"text", "json"}, []string{"debug", "info", "warn", "error"}
	format := cmd.Flags().String("log-format", "text", "the `format` of the log on stderr: text or json")
	least := cmd.Flags().String("log-level", "info", "the least `level` that is logged: debug, info, warn or error")
	_ = cmd.RegisterFlagCompletionFunc("log-format", cobra.FixedCompletions(formats, cobra.ShellCompDirectiveNoFileComp))
	_ = cmd.RegisterFlagCompletionFunc("log-level", cobra.FixedCompletions(levels, cobra.ShellCompDirectiveNoFileComp))
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		var level slog.Level
		if level.UnmarshalText([]byte(strings.TrimSpace(*least))) != nil {
			return fmt.Errorf("--log-level %q: write debug, info, warn or error", *least)
		}
		log, asJSON := newLog(cmd, level), false
		switch strings.ToLower(strings.TrimSpace(*format)) {
		case "text":
		case "json":
			log, asJSON = slog.New(slog.NewJSONHandler(cmd.ErrOrStderr(), &slog.HandlerOptions{Level: level})), true
		default:
			return fmt.Errorf("--log-format %q: write text or json", *format)
		}
		slog.SetDefault(log) // libraries log through the default
		klog.SetSlogLogger(log)
		log.Info("starting", "command", cmd.Name(), "version", version.String())
		err := run(log)
		switch {
		case err == nil:
			log.Info("stopped")
		case asJSON:
			log.Error("exiting", "error", client.ErrorText(err))
			return exit.Code(1)
		}
		return err
	}
}

func logWarnings(log *slog.Logger, warnings []string) {
	for _, warning := range warnings {
		log.Warn("check the settings", "warning", warning)
	}
}
