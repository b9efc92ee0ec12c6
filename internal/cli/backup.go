package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/allot/allot/internal/cli/client"
	"github.com/allot/allot/internal/files/home"
	"github.com/allot/allot/internal/server/store"
)

func newBackupCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "backup FILE",
		Short: "Copy the server's SQLite database to a new file",
		Long: `Copy the database in ALLOT_HOME as of one moment, whether or not its server runs.
Run it on the server's machine, as the server's user. The copy holds jobs'
environments and the certificate authority's key, but no output or snapshots.`,
		Example: "  allot server backup allot-monday.db",
		Args:    takes("the file to write", 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx, stop := untilStopped(cmd.Context())
			defer stop()
			h, err := home.Default()
			if err != nil {
				return err
			}
			switch err := unix.Access(h.Database(), unix.R_OK); {
			case errors.Is(err, fs.ErrPermission):
				return fmt.Errorf("you may not read %s: run this as the server's user", h.Database())
			case errors.Is(err, fs.ErrNotExist):
				return fmt.Errorf("there is no SQLite database in %s: set %s to the server's home or, if it uses PostgreSQL, run pg_dump", h, home.Variable)
			}
			if _, err := os.Stat(h.Database() + "-wal"); err != nil && client.New(client.InHome(h)).Probe(ctx) == nil {
				note(cmd, "warning: the server in %s does not have this database open; if it uses PostgreSQL, run pg_dump", h)
			}
			return store.Backup(ctx, h.Database(), args[0])
		},
	}
}
