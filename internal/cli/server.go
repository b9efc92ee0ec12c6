package cli

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/allot/allot/internal/home"
	"github.com/allot/allot/internal/local"
)

func newServerCommand() *cobra.Command {
	cluster := newClusterFlags().server()
	cmd := &cobra.Command{
		Use:   "server",
		Short: "Run a server in the foreground",
		Long: `Run a server on the socket in ALLOT_HOME, until SIGINT or SIGTERM. Tasks go on
while it is away. SIGHUP reads the server file again.`,
		Example: "  allot server --config server.yaml",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			flags, err := cluster.parsed()
			if err != nil {
				return err
			}
			return serve(cmd, flags)
		},
	}
	cmd.Flags().AddFlagSet(cluster.set)
	return cmd
}

func serve(cmd *cobra.Command, flags local.Flags) error {
	ctx, stop := untilStopped(cmd.Context())
	defer stop()
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)

	h, err := home.Default()
	if err != nil {
		return err
	}
	options, err := flags.ServerOptions(h, newLog(cmd, slog.LevelInfo))
	if err != nil {
		return err
	}
	s, err := local.OpenServer(ctx, options)
	if err != nil {
		return err
	}
	if err := errors.Join(h.MarkUsedByServer(), local.Forget(h)); err != nil {
		stop()
		return errors.Join(err, s.Serve(ctx))
	}
	go func() {
		for range hangups {
			s.Reload()
		}
	}()
	return s.Serve(ctx)
}

// untilStopped returns a context that SIGINT or SIGTERM ends. A second such signal ends the process.
func untilStopped(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, stop := signal.NotifyContext(ctx, syscall.SIGINT, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)
	return ctx, stop
}
