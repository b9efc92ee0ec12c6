package cli

import (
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
	"github.com/allot/allot/internal/cli/local"
	"github.com/allot/allot/internal/files/home"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/protocol/auth"
	"github.com/allot/allot/internal/worker"
	"github.com/allot/allot/internal/worker/device"
)

// loanFlags are those that a pool gives to the workers that it borrows. Nobody types them.
type loanFlags struct {
	size, until string
	loan        worker.Loan
}

func addLoanFlags(cmd *cobra.Command) *loanFlags {
	f, set := new(loanFlags), cmd.Flags()
	set.StringVar(&f.size, "borrowed", "", "offer exactly this `size`: cpus=2,memory=4Gi,gpu=1")
	set.BoolVar(&f.loan.AsWorker, "as-worker", false, "run every task as the worker's own user")
	set.BoolVar(&f.loan.Container, "container", false, "give tasks the worker's environment and directory")
	set.StringVar(&f.until, "until", "", "the `time` at which the engine ends the worker")
	set.DurationVar(&f.loan.GiveUpAfter, "give-up-after", 10*time.Minute, "exit after this `time` without word from the server")
	for _, name := range []string{"borrowed", "as-worker", "container", "until", "give-up-after"} {
		set.Lookup(name).Hidden = true
	}
	return f
}

// run is a borrowed worker, whose files are its own and go with it.
func (f *loanFlags) run(cmd *cobra.Command, flags local.Flags, log *slog.Logger) (err error) {
	// An engine may signal more than once, and kills when it has waited enough.
	ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	if err := auth.ConcealProcess(); err != nil {
		return err
	}
	size, err := device.Declared(resource.Request{}, strings.Split(f.size, ","))
	if err != nil {
		return fmt.Errorf("--borrowed: %w", err)
	}
	f.loan.Until, err = parseUntil(f.until, time.Now())
	if err != nil {
		return err
	}
	address, err := client.Find()
	if err != nil {
		return err
	}
	inventory, err := device.DiscoverLoan(ctx, flags.Devices, size)
	if err != nil {
		return err
	}
	logWarnings(log, inventory.Warnings)
	dir, err := makeLoanFolder()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	go local.ReturnMemory(context.WithoutCancel(ctx))
	return worker.Run(ctx, worker.Config{
		StateDir: dir, Name: flags.NodeName, Host: flags.Host, Labels: flags.Labels,
		Inventory: inventory, Ephemeral: true, Loan: &f.loan,
		Client: client.New(address).Worker(), Release: version.String(), Log: log,
	})
}

func makeLoanFolder() (string, error) {
	parent := os.Getenv(home.Variable)
	if parent != "" {
		if err := os.MkdirAll(parent, 0o700); err != nil {
			return "", err
		}
		// A pod's volume is open to all, so a task of another user could swap the folder.
		if info, err := os.Stat(parent); err == nil && info.Mode()&0o002 != 0 {
			_ = os.Chmod(parent, info.Mode()|os.ModeSticky) // one who is not root has no other users' tasks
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
