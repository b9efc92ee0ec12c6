package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/allot/allot/internal/base/lazy"
	"github.com/allot/allot/internal/cli/exit"
	"github.com/allot/allot/internal/cli/local"
	"github.com/allot/allot/internal/config"
	"github.com/allot/allot/internal/files/home"
	"github.com/allot/allot/internal/protocol/auth"
)

func newServerCommand() *cobra.Command {
	cluster := newClusterFlags().server()
	var given serverFlags
	cmd := &cobra.Command{
		Use:   "server",
		Short: "Run a server in the foreground",
		Long: `Run a server on the socket in ALLOT_HOME, until SIGINT or SIGTERM. Tasks go on
while it is away. SIGHUP reads the server file again. With --listen, those who have
a token can also reach it over TLS. Flags take the place of the file's keys.`,
		Example: `  allot server --config server.yaml --listen 0.0.0.0:7420
  allot server --listen 0.0.0.0:7420 --store postgres://allot@db/allot`,
		Args: takesNothing,
	}
	runLogged(cmd, func(log *slog.Logger) error {
		flags, err := cluster.parsed()
		if err != nil {
			return err
		}
		if err := given.parse(log); err != nil {
			return err
		}
		return serve(cmd.Context(), flags, given, log)
	})
	cmd.Flags().AddFlagSet(cluster.set)
	cmd.Flags().StringVar(&given.listen, "listen", "", "also serve over TLS on this `HOST:PORT`")
	cmd.Flags().StringVar(&given.store, "store", "",
		"keep state in the PostgreSQL database at this `URL` (default: "+auth.StoreVariable+", or else SQLite in the home)")
	cmd.AddCommand(newBackupCommand(), newRestoreCommand())
	return cmd
}

// serverFlags take the place of the server file's keys, where they are not empty.
type serverFlags struct{ listen, store string }

func (f *serverFlags) parse(log *slog.Logger) (err error) {
	if f.listen != "" {
		f.listen, err = config.ParseListen(f.listen)
		if err != nil {
			return fmt.Errorf("--listen: %w", err)
		}
	}
	source, argument := "--store", f.store
	f.store = strings.Clone(argument)
	if f.store == "" {
		source, f.store = auth.StoreVariable, auth.Secret(auth.StoreVariable)
	}
	if f.store == "" {
		return nil
	}
	f.store, err = config.ParseStore(strings.TrimSpace(f.store))
	if err != nil {
		return fmt.Errorf("%s: %w", source, err)
	}
	if hasPassword().MatchString(argument) {
		auth.ConcealArgument(argument)
		log.Warn("other users can read a password on a command line: put it in ~/.pgpass or PGPASSWORD, or the URL in " + auth.StoreVariable)
	}
	return nil
}

var hasPassword = lazy.Regexp(`://[^/@]*:.*@|password=`)

func (f serverFlags) over(settings config.Server) config.Server {
	settings.Listen, settings.Store = cmp.Or(f.listen, settings.Listen), cmp.Or(f.store, settings.Store)
	return settings
}

func serve(ctx context.Context, flags local.Flags, given serverFlags, log *slog.Logger) error {
	ctx, stop := exit.UntilStopped(ctx)
	defer stop()
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)

	h, err := home.Default()
	if err != nil {
		return err
	}
	options, err := flags.ServerOptions(h, log)
	if err != nil {
		return err
	}
	options.Settings = given.over(options.Settings)
	if reread := options.Reload; reread != nil {
		options.Reload = func() (config.Server, error) {
			fresh, err := reread()
			return given.over(fresh), err
		}
	}
	if options.Settings.Store != "" || options.Settings.Storage.Bucket != "" { // their passwords may be in the environment
		err = auth.ConcealProcess()
	}
	if err := cmp.Or(err, h.CreateForServer()); err != nil {
		return err
	}
	local.ApplyMemoryLimits()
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
	go local.ReturnMemory(ctx)
	go local.LimitHeapGrowth(ctx)
	return s.Serve(ctx)
}
