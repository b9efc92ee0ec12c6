package cli

import (
	"cmp"
	"log/slog"
	"os"

	"github.com/spf13/cobra"

	"github.com/allot/allot/internal/cli/local"
	"github.com/allot/allot/internal/files/home"
	"github.com/allot/allot/internal/protocol/auth"
	"github.com/allot/allot/internal/worker"
	"github.com/allot/allot/internal/worker/logind"
)

func newWorkerCommand() *cobra.Command {
	cluster := newClusterFlags().worker().shared()
	var borrowed *loanFlags
	cmd := &cobra.Command{
		Use:   "worker",
		Short: "Run a worker in the foreground",
		Long: `Offer this host's devices to the server, until SIGINT or SIGTERM. Running tasks
outlast the worker: start it again within the lease, and it takes them back.

As root it runs each task as its submitter. Otherwise it runs only its own user's
tasks and those of --allow-users, all as itself.`,
		Example: `  allot worker
  ALLOT_SERVER=https://head:7420 ALLOT_TOKEN=$(cat token) allot worker
  allot worker --node-name a --declare gpu=0,1 --label disk=ssd`,
		Args: takesNothing,
	}
	runLogged(cmd, func(log *slog.Logger) error {
		flags, err := cluster.parsed()
		if err != nil {
			return err
		} else if borrowed.size != "" {
			return borrowed.run(cmd, flags, log)
		}
		ctx, stop := untilStopped(cmd.Context())
		defer stop()
		api, err := dial()
		if err != nil {
			return err
		}
		if api.Address.Token != nil && os.Geteuid() != 0 {
			if err := auth.ConcealProcess(); err != nil {
				return err
			}
		}
		h := api.Address.Home
		if h == "" {
			h, err = home.Default()
			if err != nil {
				return err
			}
		}
		logWarnings(log, logind.OutliveLogout(ctx))
		settings, err := flags.WorkerConfig(ctx, h, api, log)
		if err := cmp.Or(err, h.Create()); err != nil {
			return err
		}
		logWarnings(log, settings.Inventory.Warnings)
		go local.ReturnMemory(ctx)
		return worker.Run(ctx, settings)
	})
	cmd.Flags().AddFlagSet(cluster.set)
	borrowed = addLoanFlags(cmd)
	return cmd
}
