package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/allot/allot/internal/cli/client"
	"github.com/allot/allot/internal/cli/exit"
	"github.com/allot/allot/internal/config"
	"github.com/allot/allot/internal/files/home"
	"github.com/allot/allot/internal/server/backup"
	"github.com/allot/allot/internal/server/store"
)

func newBackupCommand() *cobra.Command {
	var all bool
	cmd := &cobra.Command{
		Use:   "backup FILE",
		Short: "Copy the server's SQLite database, or all its state, to a new file",
		Long: `Copy the database in ALLOT_HOME as of one moment, whether or not its server runs.
Run it on the server's machine, as the server's user. The copy holds jobs'
environments and the certificate authority's key. With --all it is a tar archive
that also holds jobs' output, snapshots and files.`,
		Example: `  allot server backup allot-monday.db
  allot server backup --all allot-monday.tar`,
		Args: takes("the file to write", 1),
		RunE: with(home.Default, func(cmd *cobra.Command, h home.Home, args []string) error {
			ctx, stop := exit.UntilStopped(cmd.Context())
			defer stop()
			switch err := unix.Access(h.Database(), unix.R_OK); {
			case errors.Is(err, fs.ErrPermission):
				return fmt.Errorf("you may not read %s: run this as the server's user", h.Database())
			case errors.Is(err, fs.ErrNotExist):
				return fmt.Errorf("there is no SQLite database in %s: set %s to the server's home or, if it uses PostgreSQL, run pg_dump", h, home.Variable)
			}
			if _, err := os.Stat(h.Database() + "-wal"); err != nil && client.New(client.InHome(h)).Probe(ctx) == nil {
				note(cmd, "warning: the server in %s does not have this database open; if it uses PostgreSQL, run pg_dump", h)
			}
			if !all {
				return store.Backup(ctx, h.Database(), args[0])
			}
			folders, err := h.LastFolders()
			if err != nil {
				return err
			}
			if folders.Storage != "" {
				note(cmd, "warning: what has moved to %s is not in the backup; a restored server finds it there", folders.Storage)
			}
			return backup.Write(ctx, h, folders, args[0])
		}),
	}
	cmd.Flags().BoolVar(&all, "all", false, "also copy jobs' output, snapshots and files")
	return cmd
}

func newRestoreCommand() *cobra.Command {
	var serverFile string
	cmd := &cobra.Command{
		Use:   "restore FILE",
		Short: "Bring back a backup",
		Long: `Put a backup in the place of the database in ALLOT_HOME, which is moved aside, and
add its output, snapshots and files to those that are there. Stop the server first,
and run this as the server's user.`,
		Example: "  allot server restore allot-monday.tar",
		Args:    takes("the backup", 1),
		RunE: with(home.Default, func(cmd *cobra.Command, h home.Home, args []string) error {
			folders, err := h.LastFolders()
			if serverFile != "" {
				var settings config.Server
				settings, err = config.LoadServer(serverFile)
				folders = h.Folders(settings.LogDir, settings.SnapshotDir)
			}
			if err != nil {
				return err
			}
			source, err := os.Open(args[0])
			if err != nil {
				return err
			}
			defer source.Close()
			if err := h.CreateForServer(); err != nil {
				return err
			}
			replaced, err := backup.Restore(cmd.Context(), h, folders, source)
			if replaced != "" {
				note(cmd, "the former database is in %s", replaced)
			}
			if errors.Is(err, home.ErrLocked) {
				return fmt.Errorf("%w: stop it first", err)
			}
			return err
		}),
	}
	cmd.Flags().StringVar(&serverFile, "config", "", "take log_dir and snapshot_dir from this server `file` (default: as the home's server last had them)")
	return cmd
}
