package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/allot/allot/internal/base/version"
	"github.com/allot/allot/internal/cli/client"
	"github.com/allot/allot/internal/cli/exit"
	"github.com/allot/allot/internal/cli/local"
	"github.com/allot/allot/internal/files/home"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/protocol/auth"
	"github.com/allot/allot/internal/worker"
	"github.com/allot/allot/internal/worker/device"
	"github.com/allot/allot/internal/worker/logind"
)

func newWorkerCommand() *cobra.Command {
	cluster := newClusterFlags().worker().shared()
	var provisioned *provisionFlags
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
		} else if provisioned.size != "" {
			return provisioned.run(cmd, flags, log)
		}
		ctx, stop := exit.UntilStopped(cmd.Context())
		defer stop()
		api, err := client.Dial()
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
	provisioned = addProvisionFlags(cmd)
	return cmd
}

// provisionFlags are the hidden flags that a pool gives to the workers that it provisions.
type provisionFlags struct {
	size, until string
	settings    worker.Provisioned
}

func addProvisionFlags(cmd *cobra.Command) *provisionFlags {
	f, set := new(provisionFlags), cmd.Flags()
	set.StringVar(&f.size, "borrowed", "", "offer exactly this `size`: cpus=2,memory=4Gi,gpu=1")
	set.BoolVar(&f.settings.AsWorker, "as-worker", false, "run every task as the worker's own user")
	set.BoolVar(&f.settings.Container, "container", false, "give tasks the worker's environment and directory")
	set.StringVar(&f.until, "until", "", "the `time` at which the engine ends the worker")
	set.DurationVar(&f.settings.GiveUpAfter, "give-up-after", 10*time.Minute, "exit after this `time` without word from the server")
	for _, name := range []string{"borrowed", "as-worker", "container", "until", "give-up-after"} {
		set.Lookup(name).Hidden = true
	}
	return f
}

// run runs a provisioned worker, in a temporary folder that it removes when it ends.
func (f *provisionFlags) run(cmd *cobra.Command, flags local.Flags, log *slog.Logger) (err error) {
	// An engine may signal more than once, so a second signal does not end the process. The engine kills
	// it when it has waited enough.
	ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	if err := auth.ConcealProcess(); err != nil {
		return err
	}
	size, err := device.Declared(resource.Request{}, strings.Split(f.size, ","))
	if err != nil {
		return fmt.Errorf("--borrowed: %w", err)
	}
	f.settings.Until, err = parseUntil(f.until, time.Now())
	if err != nil {
		return err
	}
	address, err := client.Find()
	if err != nil {
		return err
	}
	inventory, err := device.DiscoverProvisioned(ctx, flags.Devices, size)
	if err != nil {
		return err
	}
	logWarnings(log, inventory.Warnings)
	dir, err := makeProvisionedFolder()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	go local.ReturnMemory(context.WithoutCancel(ctx))
	api := client.New(address)
	return worker.Run(ctx, worker.Config{
		StateDir: dir, Name: flags.NodeName, Host: flags.Host, Labels: flags.Labels,
		Inventory: inventory, Ephemeral: true, Provisioned: &f.settings,
		Client: api.Worker(), NewTransport: func() worker.Transport { return api.Relay() },
		Files: client.New(address).WorkerFiles(), Release: version.String(), Log: log,
	})
}

func makeProvisionedFolder() (string, error) {
	parent := os.Getenv(home.Variable)
	if parent != "" {
		if err := os.MkdirAll(parent, 0o700); err != nil {
			return "", err
		}
		// Anybody can write to a pod's volume, so without the sticky bit another user's task could swap the
		// folder.
		if info, err := os.Stat(parent); err == nil && info.Mode()&0o002 != 0 {
			_ = os.Chmod(parent, info.Mode()|os.ModeSticky) // this can fail only for a non-root worker, which runs no other user's tasks
		}
	}
	return os.MkdirTemp(parent, "allot-borrowed-")
}

// parseUntil reads a time in RFC 3339, in Unix seconds, or from now.
func parseUntil(text string, now time.Time) (time.Time, error) {
	if text == "" {
		return time.Time{}, nil
	}
	if seconds, err := strconv.ParseInt(text, 10, 64); err == nil {
		return time.Unix(seconds, 0), nil
	}
	if left, err := job.ParseDuration(text); err == nil {
		return now.Add(left), nil
	}
	until, err := time.Parse(time.RFC3339, text)
	if err != nil {
		return until, fmt.Errorf("--until %q: write 2030-01-31T12:00:00Z, Unix seconds, or a time from now such as 2h", text)
	}
	return until, nil
}
